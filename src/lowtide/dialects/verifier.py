"""Checks that a module is well formed: types as each op's signature says, and definitions before uses."""

from xdsl.utils.exceptions import VerifyException

from lowtide.dialects import types
from lowtide.dialects.core import Block, Operation, Value, position, walk
from lowtide.dialects.spec import SPECS, operand_groups, split
from lowtide.dialects.syntax import bindings_of
from lowtide.errors import Error, located


def verify(module: Operation) -> None:
    try:
        module.verify()
    except VerifyException as error:
        raise Error(str(error)) from None
    for op in walk(module):
        _check_signature(op)
    _check_dominance(module, set())


def _fail(op: Operation, message: str) -> Error:
    return Error(located(position(op), f"'{op.name}' {message}"))


def _check_signature(op: Operation) -> None:
    spec = SPECS[op.name]
    if not spec.operands and not spec.results:
        return
    groups = [*operand_groups(op).values(), *split(spec.results, op.results)]
    if sum(map(len, groups)) != len(op.operands) + len(op.results):
        raise _fail(op, "has the wrong number of operands or results")
    bindings = bindings_of(op)
    for slot, values in zip(spec.operands + spec.results, groups):
        actual, expected = [value.type for value in values], slot.types(bindings, len(values))
        if actual != expected:
            want, got = (", ".join(map(str, side)) for side in (expected, actual))
            raise _fail(op, f"expects {slot.name or 'its result'} to have type {want}, not {got}")
    shapes = {types.shape(value.type) for value in (*op.operands, *op.results) if types.is_shaped(value.type)}
    if spec.elementwise and len(shapes) > 1:
        raise _fail(op, "mixes shapes")


def _check_dominance(op: Operation, visible: set[Value]) -> None:
    """Exact for structured code. Among the blocks of one region, any may use what another defines."""
    if any(operand not in visible for operand in op.operands):
        raise _fail(op, "uses a value that is not defined before it")
    for region in op.regions:
        defined = {block: _defined_in(block) for block in region.blocks}
        visible.update(*defined.values())
        for block, own in defined.items():
            visible.difference_update(own)
            visible.update(block.args)
            for inner in block.ops:
                _check_dominance(inner, visible)
                visible.update(inner.results)
        visible.difference_update(*defined.values())


def _defined_in(block: Block) -> list[Value]:
    return [*block.args, *(result for op in block.ops for result in op.results)]
