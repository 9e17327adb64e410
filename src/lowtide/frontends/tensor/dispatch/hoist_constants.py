"""Moves what depends only on constants into a function that runs once, at compile time.

    func @main(%x) {                    func @prepare(%w) { return pack(%w) }
      %w = arith.constant ..     ->
      return matmul(%x, pack(%w)) }     func @main(%x, %packed) { return matmul(%x, %packed) }

The bytes of a constant never pass through the IR: it becomes an argument first.
"""

from lowtide.dialects import control, types
from lowtide.dialects.arith import constant, raw_bytes
from lowtide.dialects.core import Block, ModuleOp, Operation, Value, ancestors, body, erase, replace, walk
from lowtide.dialects.resources import Resource
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.tensor.dispatch.constants import CONSTANT, constants
from lowtide.frontends.tensor.dispatch.lifetimes import origin
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context

PREPARE = "lowtide.prepare"


def constants_to_arguments(module: ModuleOp, context: Context) -> None:
    (function,) = control.functions(module)
    block, arguments = body(function), dict[object, Value]()
    for op in walk(function, "arith.constant"):
        if constant(result := op.results[0]) is None and types.is_tensor(result.type):
            value = prop(op, "value")
            content = value.data.name if isinstance(value, Resource) else raw_bytes(value)
            if (content, result.type) not in arguments:
                arguments[content, result.type] = block.insert_arg(result.type, len(block.args))
                context.constants.append(content)
            replace(op, [arguments[content, result.type]])
    control.update_function_type(function)
    control.mark_arguments(function, range(len(block.args) - len(arguments), len(block.args)), CONSTANT)


def hoist_constants(module: ModuleOp, context: Context) -> None:
    """Moves the constant arguments to `prepare`, whose results become the main function's last arguments."""
    function = control.functions(module)[0]
    block, known = body(function), constants(function)
    given = [argument for argument in block.args if argument in known]
    ops = [
        op
        for op in walk(function)
        if (op.results and op.results[0] in known)
        or (op.name == "cf.assert" and op.parent is block and operand(op, "condition") in known)
    ]
    b = Builder(once := Block(arg_types=[argument.type for argument in given]), None, function.location)
    copies = dict[Value, Value](zip(given, once.args))
    for op in ops:
        b.insert(op.clone(copies))
    stored = [x for x in known if types.is_tensor(x.type) and origin(x) is x and not shape_analysis.is_uniform(x)]
    needed = _needed(ops, stored)
    for value in needed:
        value.replace_all_uses_with(block.insert_arg(value.type, len(block.args)))
    for op in reversed(ops):
        if op.results and not any(result.uses for result in op.results):
            erase(op)
    for argument in given:
        block.erase_arg(argument)
    function.properties.pop("arg_attrs", None)
    control.update_function_type(function)
    if needed:
        b.op("func.return", [[copies[value] for value in needed]])
        add_function(Builder(body(module), None, function.location), PREPARE, once)


def _needed(ops: list[Operation], stored: list[Value]) -> list[Value]:
    """Returns the constant tensors that the main function still uses, directly or through reshapes and scalars."""
    candidates, movable, leaving = set(stored), {op for op in ops if op.results}, set[Operation]()

    def stays(value: Value) -> bool:
        return any(leaving.isdisjoint((use.operation, *ancestors(use.operation))) for use in value.uses)

    for op in reversed(ops):
        if op in movable and not any(stays(result) for result in op.results if result not in candidates):
            leaving.add(op)
    return [*filter(stays, stored)]
