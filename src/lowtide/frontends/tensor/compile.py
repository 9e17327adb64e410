"""Compiles one function of a tensor program, and the function that prepares its constants."""

from collections.abc import Callable, Sequence

import numpy as np

from lowtide import text
from lowtide.backend.machine_code import object_code
from lowtide.dialects import arith, control, types
from lowtide.dialects.core import ModuleOp, Operation, Type, body, position, replace, walk
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.frontends.tensor import pipeline
from lowtide.frontends.tensor.dispatch.constants import CONSTANT
from lowtide.frontends.tensor.dispatch.recipes import recipes
from lowtide.progress import Progress
from lowtide.reproducers import reproducible
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context, Pass, run_passes
from lowtide.runtime import host
from lowtide.runtime.abi import Parameter, Routine, TensorCode
from lowtide.target import Target

Finish = Callable[[ModuleOp, Target], bytes]


def is_tensor_program(module: ModuleOp) -> bool:
    """Returns whether a module uses tensors, or has assertions and uses nothing but scalars."""
    ops = walk(module)
    kinds = {x.type.name for op in ops for x in (*op.operands, *op.results)}
    kinds |= {type.name for each in control.functions(module) for type in control.signature(each)[0]}
    asserts = any(op.name.startswith(("cf.assert", "check.", "util.")) for op in ops)
    return bool(kinds & {"tensor", "unranked_tensor"}) or (
        asserts and not kinds & {"memref", "vector", "ptr.ptr", "llvm.ptr"}
    )


def _parameter(function: Operation, type: Type) -> Parameter:
    shape = tuple(None if size == types.DYNAMIC else size for size in types.shape(type))
    if types.is_float(type):
        name = np.dtype(arith.float_dtype(type)).name
    elif types.is_bool(type):
        name = "bool"
    elif types.bits(type) in (1, 8, 16, 32, 64):
        kind = "uint" if str(types.element(type)).startswith("u") else "int"
        name = f"{kind}{types.bits(type)}"
    else:
        raise Error(located(position(function), f"a value of type {type} cannot be passed in or out"))
    return Parameter(name, shape if types.is_tensor(type) else None)


def parameters_of(function: Operation) -> list[tuple[Parameter, ...]]:
    """Describes a function's inputs, and then its outputs."""
    return [tuple(_parameter(function, type) for type in side) for side in control.signature(function)]


def _with_callees(function: Operation, module: ModuleOp) -> ModuleOp:
    """Returns a new module with copies of a function and of those that it calls."""
    symbols, needed = {prop(op, "sym_name"): op for op in body(module).ops if op.name in control.FUNCTIONS}, [function]
    for each in needed:
        callees = (symbols[prop(call, "callee")] for call in walk(each, "func.call", "util.call", "flow.dispatch"))
        needed += [callee for callee in dict.fromkeys(callees) if callee not in needed]
    b = Builder(body(new := ModuleOp([])))
    for each in filter(control.functions(module).__contains__, needed):
        name, visibility = prop(each, "sym_name"), "public" if each is function else "private"
        properties = {"function_type": each.properties["function_type"], "sym_name": name, "sym_visibility": visibility}
        properties["arg_attrs"] = each.properties.get("arg_attrs")
        with b.located(each):
            copy = b.op("func.func", **properties)
        copy.add_region(each.regions[0].clone())
        copy.attributes = dict(each.attributes)
        for end in walk(copy, "util.return"):
            replace(end, Builder.at(end).op("func.return", [end.operands]).results)
    return new


def _run(passes: Sequence[Pass], module: ModuleOp, context: Context, progress: Progress) -> None:
    for each in passes:
        progress.step(each.name)
        run_passes([each], module, context)


def _routine(function: Operation, module: ModuleOp, context: Context, progress: Progress, finish: Finish) -> Routine:
    inputs, outputs = parameters_of(function)
    _run(pipeline.FLOW_TO_LLVM, own := _with_callees(function, module), context, progress)
    progress.step("machine code")
    return Routine(finish(own, context.target), inputs, outputs, tuple(context.sites), tuple(context.steps))


def compile_function(module: ModuleOp, name: str, target: Target, finish: Finish = object_code) -> TensorCode:
    """Compiles one of a module's functions, and leaves the module as it is."""
    (function,) = (each for each in control.functions(module) if prop(each, "sym_name") == name)
    return compile_alone(lambda: _with_callees(function, module), name, Context(target), finish)


def compile_alone(
    build: Callable[[], ModuleOp], name: str, context: Context, finish: Finish = object_code
) -> TensorCode:
    """Compiles the one public function of a module. The constants are prepared on this machine, whatever the target.

    `build` gives a module to use up. It is called again for a reproducer, if the compiler fails.
    """
    own, steps = build(), len(pipeline.TENSORS_TO_FLOW) + 2 * (len(pipeline.FLOW_TO_LLVM) + 1)
    is_frozen = any(control.marked_arguments(each, CONSTANT) for each in control.functions(own))
    bugs = reproducible("lowtide-compile-tensors", lambda: text.show(build(), locations=True, elide=True))
    with bugs, Progress(f"compiling {name}", steps) as progress:
        _run(pipeline.TENSORS_TO_FLOW, own, context, progress)
        main, *others = control.public_functions(own).values()
        shared = recipes(others[0], own) if others and is_frozen else ()
        prepare = _routine(others[0], own, Context(host.target()), progress, object_code) if others else None
        return TensorCode(_routine(main, own, context, progress, finish), prepare, tuple(context.constants), shared)
