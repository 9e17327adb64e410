"""The passes that users can name: the flags below, and every row of the compiler's pipelines.

Each is the compiler's own, and is imported only when it is asked for.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import partial
from pkgutil import resolve_name
from typing import Any

from lowtide.dialects import control
from lowtide.dialects.core import Block, ModuleOp
from lowtide.dialects.verify.verifier import verify
from lowtide.errors import Error
from lowtide.opt import tables
from lowtide.rewrite.passes import Context, Observer, Pass, run_passes
from lowtide.runtime.abi import ASSUMPTIONS
from lowtide.target import Target


@dataclass(frozen=True)
class Entry:
    summary: str
    function: str | Pass
    """A row of a pipeline, or the function to import, as `module:name` within the package."""
    options: Mapping[str, bool] = field(default_factory=dict)
    """The name of each option, with its default."""


_IN_RANGE = {"assume-in-range": True}
FLAGS = {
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
        dict.fromkeys(("checks", "contract", "disjoint", "in-range", "exclusive"), True) | {"alone": False},
    ),
    "lowtide-compile-tensors": Entry("the same for functions on tensors", "opt.whole:tensors"),
    "lowtide-compile-functions": Entry("the same for functions on memrefs and pointers", "opt.whole:functions"),
    "lowtide-compile-nests": Entry("the same for loop nests as they are imported from C", "opt.whole:nests"),
}
"""The flags that other tools have too, and those that run a whole stage. One of these hides a row of the same name."""


class _Passes(Mapping[str, Entry]):
    """Joins the flags and the pipelines' rows. Looking up a flag imports no pipeline, and listing imports them all."""

    def __getitem__(self, name: str) -> Entry:
        if name in FLAGS:
            return FLAGS[name]
        if (row := tables.find(name)) is None:
            raise KeyError(name)
        return Entry("a pass of the compiler's pipelines", row)

    def __iter__(self) -> Iterator[str]:
        return iter([*FLAGS, *(name for names in row_names().values() for name in names)])

    def __len__(self) -> int:
        return sum(1 for _ in self)


PASSES: Mapping[str, Entry] = _Passes()

_TOKEN = re.compile(r"\s*(?:([\w.-]+)\s*(\(|\{[^{}]*\})?|([,)]))")
_TRUTH = {"true": True, "1": True, "": True, "false": False, "0": False}
_ANY_CPU = Target("x86_64-unknown-linux-gnu", "x86-64", frozenset())


def row_names() -> dict[str, list[str]]:
    """Returns the names that run each owner's rows. A row is called `OWNER.NAME` where its plain name is taken."""
    taken, found = set(FLAGS), dict[str, list[str]]()
    for owner, name in tables.names():
        found.setdefault(owner, []).append(f"{owner}.{name}" if name in taken else name)
        taken.add(name)
    return found


def _run_row(row: Pass, module: ModuleOp, context: Context) -> None:
    """Runs a row with the compiler's default settings. Unlike a flag, it expects the IR of its own stage."""
    from lowtide.runtime import host  # This loads LLVM, which most flags do without.

    settings = replace(context, target=host.target(), checks=True, assumptions=frozenset(ASSUMPTIONS), exporting=False)
    try:
        row.run(module, settings)
    except Error:
        raise
    except Exception as failure:
        raise Error(
            f"{row.name} failed with {failure!r}; it expects the IR that the passes before it leave"
        ) from failure


def make_pass(name: str, options: str = "") -> Pass:
    """Returns the pass of a name, with options that are given as `key=value` pairs between spaces."""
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
    if isinstance(entry.function, Pass):
        return Pass(name, partial(_run_row, entry.function))
    function: Callable[..., Any] = resolve_name(f"lowtide.{entry.function}")
    return Pass(name, partial(function, **{key.replace("-", "_"): value for key, value in values.items()}))


def parse_pipeline(pipeline: str) -> list[Pass]:
    """Parses MLIR's `builtin.module(func.func(a, b{key=value}))`. Every pass runs on the whole module."""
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
    """Runs passes on the module in place, verifies it after each, and returns it."""

    def after(finished: Pass, module: ModuleOp) -> None:
        if observer:
            observer(finished, module)
        verify(module)

    context = Context(_ANY_CPU, checks=False, exporting=True)
    steps = parse_pipeline(passes) if isinstance(passes, str) else passes
    run_passes([replace(each, run=partial(_in_each_module, each)) for each in steps], module, context, after)
    return module
