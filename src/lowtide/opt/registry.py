"""The passes that users can name. Each is the compiler's own, and is imported only when it is asked for."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pkgutil import resolve_name
from typing import Any

from lowtide.dialects import control
from lowtide.dialects.core import Block, ModuleOp
from lowtide.dialects.verify.verifier import verify
from lowtide.errors import Error
from lowtide.rewrite.passes import Context, Observer, Pass, run_passes
from lowtide.target import Target


@dataclass(frozen=True)
class Entry:
    summary: str
    function: str
    """Where it is, within the package."""
    options: Mapping[str, bool] = field(default_factory=dict)
    """Each with its default."""


_IN_RANGE = {"assume-in-range": True}
PASSES = {
    "canonicalize": Entry("fold ops, Polygeist's included", "passes.pointer_folds:canonicalize_pointers"),
    "cse": Entry("merge equal ops and drop dead ones", "opt.recipes:cse"),
    "reconcile-unrealized-casts": Entry("remove casts that cancel", "passes.canonicalize:reconcile_casts"),
    "lower-affine": Entry("affine to arith, memref and scf", "passes.affine_to_scf:lower_affine"),
    "triton-to-structured": Entry("find strided blocks of pointers", "opt.triton:to_structured", _IN_RANGE),
    "structured-to-memref": Entry(
        "tts to memref", "frontends.triton.addresses.structured_to_memref:structured_to_memref"
    ),
    "triton-to-linalg-experimental": Entry("tt to upstream's dialects", "opt.triton:to_linalg", _IN_RANGE),
    "iree-flow-convert-linalg-tensor-ops": Entry(
        "reshapes, or fills and splats, to flow",
        "frontends.tensor.normalize.tensor_to_flow:convert_linalg_tensor_ops",
        {"run-before-dispatch-region-formation": True},
    ),
    "iree-flow-convert-to-flow": Entry(
        "tensor ops that move data to flow", "frontends.tensor.normalize.tensor_to_flow:convert_to_flow"
    ),
    "iree-convert-bf16-arith-to-f32": Entry("compute bf16 in f32", "opt.recipes:bf16_arithmetic"),
    "iree-convert-bf16-to-uint16-buffers": Entry("store bf16 as i16", "opt.recipes:bf16_storage"),
    "narrow-float-arith-to-f32": Entry(
        "compute bf16, f16 and fp8 in f32", "codegen.floats.narrow_floats:widen_arithmetic"
    ),
    "narrow-float-buffers-to-integers": Entry(
        "store bf16, f16 and fp8 as integers", "codegen.floats.narrow_floats:store_as_integers"
    ),
    "convert-ptr-to-llvm": Entry("ptr to llvm", "codegen.to_llvm.ptr_to_llvm:ptr_to_llvm"),
    "convert-to-llvm": Entry("ptr, memref, arith, math, cf and func to llvm", "frontends.memref.to_llvm:to_llvm"),
    "lowtide-form-dispatches": Entry("fuse linalg on tensors into dispatches", "opt.whole:form_dispatches"),
    "lowtide-compile-kernel": Entry(
        "compile a Triton kernel, and drop the code",
        "opt.whole:kernel",
        dict.fromkeys(("checks", "contract", "disjoint", "in-range"), True),
    ),
    "lowtide-compile-tensors": Entry("the same for functions on tensors", "opt.whole:tensors"),
    "lowtide-compile-functions": Entry("the same for functions on memrefs and pointers", "opt.whole:functions"),
    "lowtide-compile-nests": Entry("the same for loop nests as they are imported from C", "opt.whole:nests"),
}

_TOKEN = re.compile(r"\s*(?:([\w.-]+)\s*(\(|\{[^{}]*\})?|([,)]))")
_TRUTH = {"true": True, "1": True, "": True, "false": False, "0": False}
_ANY_CPU = Target("x86_64-unknown-linux-gnu", "x86-64", frozenset())


def make_pass(name: str, options: str = "") -> Pass:
    """`options` is `key=value` pairs with spaces between."""
    if name not in PASSES:
        close = get_close_matches(name, PASSES, 1)
        raise Error(f"'{name}' is not a pass" + (f"; did you mean '{close[0]}'?" if close else "; --help lists them"))
    entry = PASSES[name]
    values = dict(entry.options)
    for key, _, value in (pair.partition("=") for pair in options.split()):
        if key not in values:
            raise Error(f"{name} has no option '{key}'; it has {', '.join(values) or 'none'}")
        if value.lower() not in _TRUTH:
            raise Error(f"the option {key} of {name} must be true or false, not '{value}'")
        values[key] = _TRUTH[value.lower()]
    function: Callable[..., Any] = resolve_name(f"lowtide.{entry.function}")
    return Pass(name, partial(function, **{key.replace("-", "_"): value for key, value in values.items()}))


def parse_pipeline(pipeline: str) -> list[Pass]:
    """MLIR's `builtin.module(func.func(a, b{key=value}))`. Every pass runs on the whole module."""
    passes, depth, at = [], 0, 0
    while (match := _TOKEN.match(pipeline, at)) and depth >= 0:
        (name, after, punctuation), at = match.groups(), match.end()
        depth += (after == "(") - (punctuation == ")")
        if name and after != "(":
            passes.append(make_pass(name, (after or "")[1:-1]))
    if depth or pipeline[at:].strip():
        raise Error(f"the pass pipeline '{pipeline}' has unbalanced brackets or a stray character at column {at + 1}")
    return passes


def _in_each_module(step: Pass, module: ModuleOp, context: Context) -> None:
    """Runs a pass on each module by itself, since each has symbols of its own. To the pass, nested ones look empty."""
    nested = control.nested_modules(module)
    for inner in nested:
        _in_each_module(step, inner, context)
    contents = [inner.body.detach_block(0) for inner in nested]
    for inner in nested:
        inner.body.add_block(Block())
    try:
        step.run(module, context)
    finally:
        for inner, block in zip(nested, contents):
            inner.body.detach_block(0)
            inner.body.add_block(block)


def run(module: ModuleOp, passes: str | Sequence[Pass], observer: Observer | None = None) -> ModuleOp:
    """Changes the module in place, verifies it after each pass, and gives it back."""

    def after(finished: Pass, module: ModuleOp) -> None:
        if observer:
            observer(finished, module)
        verify(module)

    context = Context(_ANY_CPU, checks=False, exporting=True)
    steps = parse_pipeline(passes) if isinstance(passes, str) else passes
    run_passes([replace(each, run=partial(_in_each_module, each)) for each in steps], module, context, after)
    return module
