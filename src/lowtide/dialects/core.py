"""xDSL's IR classes under the names that Lowtide uses, and a few moves on them."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches
from typing import cast

from xdsl.dialects.builtin import (
    CallSiteLoc,
    FileLineColLoc,
    FusedLoc,
    IntAttr,
    ModuleOp,
    NameLoc,
    StringAttr,
    UnknownLoc,
)
from xdsl.dialects.builtin import LocationAttr as Location
from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, Region, SSAValue, Use
from xdsl.ir.affine import AffineExpr, AffineMap
from xdsl.rewriter import Rewriter

from lowtide.dialects.links import collect, erase, operands_of, replace_uses
from lowtide.errors import Position

__all__ = [
    "UNKNOWN_LOCATION",
    "AffineExpr",
    "AffineMap",
    "Attribute",
    "Block",
    "BlockArgument",
    "Location",
    "ModuleOp",
    "OpResult",
    "Operation",
    "Region",
    "Type",
    "Use",
    "Value",
    "erase",
    "operands_of",
    "replace_uses",
]

Type = Attribute
Value = SSAValue
UNKNOWN_LOCATION = UnknownLoc()
OP_NAMES: set[str] = set()
"""The name of every op that has been defined, or that the parser has let through as unregistered."""


def check_op_names(names: Iterable[str], *, or_dialects: bool = False) -> None:
    """Raises ValueError for a name that no op has, since a test for it would silently never match."""
    for name in names:
        if name not in OP_NAMES and not (or_dialects and any(each.startswith(f"{name}.") for each in OP_NAMES)):
            close = get_close_matches(name, OP_NAMES, 1)
            raise ValueError(f"'{name}' is not an op" + (f"; did you mean '{close[0]}'?" if close else ""))


def producer(value: Value, *names: str) -> Operation | None:
    """Returns the op that defines `value`, or None if there is none or if names are given and it has none of them."""
    if type(value) is OpResult and (not names or value.op.name in names):
        return value.op
    if not OP_NAMES.issuperset(names):
        check_op_names(names)
    return None


def users(value: Value) -> list[Operation]:
    return [use.operation for use in value.uses]


def terminator(block: Block) -> Operation:
    assert block.last_op is not None
    return block.last_op


def body(op: Operation, region: int = 0) -> Block:
    """Returns the entry block of one of an op's regions."""
    block = op.regions[region].first_block
    assert block is not None
    return block


def blocks(op: Operation) -> list[Block]:
    return [block for region in op.regions for block in region.blocks]


def body_ops(block: Block) -> list[Operation]:
    """Returns the ops of a block without its terminator."""
    return list(block.ops)[:-1]


def walk(root: Operation | Block, *names: str) -> list[Operation]:
    """Returns the ops inside `root`, each before those nested in it. The list is safe to use while rewriting."""
    check_op_names(names)
    found: list[Operation] = []
    for block in [root] if isinstance(root, Block) else blocks(root):
        collect(block, names, found)
    return found


def ancestors(op: Operation) -> Iterator[Operation]:
    parent = op.parent_op()
    while parent is not None:
        yield parent
        parent = parent.parent_op()


def ancestor_beside(op: Operation, sibling: Operation) -> Operation:
    """Returns `op`, or its ancestor, that is in the same block as `sibling`."""
    assert sibling.parent is not None
    found = sibling.parent.find_ancestor_op_in_block(op)
    assert found is not None
    return found


def is_inside(value: Value, op: Operation) -> bool:
    """Returns whether `value` is defined in one of the regions of `op`."""
    block = value.op.parent if type(value) is OpResult else cast(Block, value.owner)
    while block is not None and block.parent is not None:
        if (parent := block.parent.parent) is op:
            return True
        block = parent.parent if parent else None
    return False


def replace(op: Operation, values: Sequence[Value]) -> None:
    for old, new in zip(op.results, values, strict=True):
        replace_uses(old, new)
    erase(op)


def retype(value: Value, type: Type) -> Value:
    return Rewriter.replace_value_with_new_type(value, type)


def call_stack(location: Attribute) -> list[Position]:
    """Returns the source positions in a location, from the innermost call outwards."""
    match location:
        case FileLineColLoc():
            return [Position(location.filename.data, location.line.data, location.column.data)]
        case NameLoc():
            return call_stack(location.location)
        case CallSiteLoc():
            return call_stack(location.callee) + call_stack(location.caller)
        case FusedLoc():
            return next(filter(None, map(call_stack, location.locations)), [])  # type: ignore[call-overload]
    return []


def scope_of(location: Attribute) -> str:
    """Returns the name that a location carries, such as that of a model's layer, or "" if it has none."""
    return location.desc.data if isinstance(location, NameLoc) else ""


def position(op: Operation) -> Position | None:
    """Returns the source position to report for an op: the innermost one in the file of the outermost caller."""
    stack = call_stack(op.location)
    if not stack:
        parent = op.parent_op()
        return position(parent) if parent else None
    return next(place for place in stack if place.file == stack[-1].file)


def location_at(place: Position | None, scope: str = "") -> Location:
    location: Location = UNKNOWN_LOCATION
    if place:
        location = FileLineColLoc(StringAttr(place.file), IntAttr(place.line), IntAttr(place.column))
    return NameLoc(StringAttr(scope), location) if scope else location


def called_from(callee: Location, caller: Location) -> Location:
    return CallSiteLoc(callee, caller)


def free_operands(op: Operation) -> list[Value]:
    """Returns the values that an op, or any inside it, takes from outside it."""
    return [value for inner in (op, *walk(op)) for value in inner.operands if not is_inside(value, op)]
