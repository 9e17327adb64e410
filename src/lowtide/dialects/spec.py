"""The table of ops. `define` adds a row; the other functions read an op through its row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Any

from xdsl.ir import OpTraits
from xdsl.traits import IsTerminator, OpTrait

from lowtide.dialects import types
from lowtide.dialects.core import OP_NAMES, Attribute, Operation, Type, Value, operands_of
from lowtide.dialects.properties import I32_ARRAY, Codec
from lowtide.dialects.signature import Bindings, SignatureSlot, parse_slots

SEGMENTS = "operandSegmentSizes"
Index = int | Value
"""An offset, size or stride: static or dynamic."""


class Effect(IntEnum):
    NONE = 0
    """The op may be merged with an equal one, moved or dropped. That includes division, which never traps."""
    READ = 1
    """The op reads or allocates memory. It may be dropped, but not merged or moved."""
    WRITE = 2
    """The op has any other effect, such as writing memory or stopping the program."""


@dataclass(frozen=True)
class Spec:
    cls: type[Operation]
    operands: tuple[SignatureSlot, ...] = ()
    results: tuple[SignatureSlot, ...] = ()
    syntax: str | None = None
    effect: Effect = Effect.NONE
    """The op's own effect, to which the ops in its regions add theirs."""
    elementwise: bool = False
    """On tensors and vectors, the op does to each element what it does to scalars."""
    properties: dict[str, Codec] = field(default_factory=dict)
    is_terminator: bool = False
    regions: int | None = None
    """The number of regions, or None for one of xDSL's own ops."""
    infer: Callable[[Bindings, Any], Type] | None = None
    """Gives the type `R` from the other variables and the properties. Raises TypeError if they make no sense."""
    complete: Callable[[Operation], None] | None = None
    """Adds to a parsed op what its text leaves out."""
    adapt: Callable[[Operation], None] | None = None
    """Adds to an op that was parsed in its generic form what that form leaves out."""
    positions: Mapping[str, int] = field(default_factory=dict)
    """The index of each named operand whose place is fixed. Those after a variadic one count from the end."""

    @cached_property
    def has_segments(self) -> bool:
        return sum(bool(slot.arity) for slot in self.operands) > 1

    def short_form(self, name: str, attr: Attribute) -> Attribute:
        return self.properties[name].shorten(attr) if name in self.properties else attr


SPECS: dict[str, Spec] = {}
_OPTIONAL_NAMES: set[tuple[str, str]] = set()
"""The dialect and name of every optional operand that an op has."""


class TableOp(Operation):
    """An op whose text and verifier come from its row in the table."""

    def print(self, printer: Any) -> None:
        printer.print_table_op(self)

    @classmethod
    def parse(cls, parser: Any) -> Any:
        return parser.parse_table_op(cls)


def define(
    name: str,
    signature: str,
    syntax: str | None = None,
    /,
    *,
    effect: Effect = Effect.NONE,
    elementwise: bool = False,
    is_terminator: bool = False,
    base: type[Operation] | None = None,
    regions: int | None = None,
    infer: Callable[[Bindings, Any], Type] | None = None,
    complete: Callable[[Operation], None] | None = None,
    adapt: Callable[[Operation], None] | None = None,
    **properties: Codec,
) -> None:
    """Add an op. See `signature.py` and `syntax.py` for the two strings; without a syntax it prints generically."""
    traits: Callable[[], tuple[OpTrait, ...]] = lambda: (IsTerminator(),) if is_terminator else ()  # noqa: E731
    base = base or (Operation if syntax is None else TableOp)
    cls = type(name, (base,), {"name": name, "traits": OpTraits(traits)})
    operands, _, results = signature.partition("->")
    slots = parse_slots(operands), parse_slots(results)
    regions = (syntax or "").split().count("region") if regions is None else regions
    positions = _fixed_positions(slots[0])
    OP_NAMES.add(name)
    _OPTIONAL_NAMES.update((name.partition(".")[0], slot.name) for slot in slots[0] if slot.arity == "?")
    SPECS[name] = Spec(
        cls, *slots, syntax, effect, elementwise, properties, is_terminator, regions, infer, complete, adapt, positions
    )


def _fixed_positions(slots: Sequence[SignatureSlot]) -> dict[str, int]:
    varying = [n for n, slot in enumerate(slots) if slot.arity]
    first, last = min(varying, default=len(slots)), max(varying, default=len(slots))
    return {slot.name: n if n < first else n - len(slots) for n, slot in enumerate(slots) if not first <= n <= last}


def adopt(cls: type[Operation], effect: Effect = Effect.NONE, leading: str = "", /, **properties: Codec) -> None:
    """Add one of xDSL's own ops, with its text and verifier. `leading` names its first operands, for `operand`."""
    positions, ends = {name: n for n, name in enumerate(leading.split())}, cls.has_trait(IsTerminator)
    OP_NAMES.add(cls.name)
    SPECS[cls.name] = Spec(cls, effect=effect, properties=properties, is_terminator=ends, positions=positions)


def prop(op: Operation, name: str, default: Any = None) -> Any:
    attr = op.properties.get(name)
    return default if attr is None else SPECS[op.name].properties[name].decode(attr)


def set_prop(op: Operation, name: str, value: Any) -> None:
    op.properties[name] = SPECS[op.name].properties[name].encode(value)


def split(
    slots: Sequence[SignatureSlot], values: Sequence[Any], sizes: Sequence[int] | None = None
) -> list[Sequence[Any]]:
    """Divides an op's operands or results among the slots of its signature."""
    if sizes is None:
        spare = len(values) - len(slots) + 1
        sizes = [spare if slot.arity else 1 for slot in slots]
    groups, start = [], 0
    for size in sizes:
        groups.append(values[start : start + size])
        start += size
    return groups


def operand_groups(op: Operation) -> dict[str, Sequence[Value]]:
    slots, segments = SPECS[op.name].operands, op.properties.get(SEGMENTS)
    groups = split(slots, tuple(operands_of(op)), None if segments is None else I32_ARRAY.decode(segments))
    return {slot.name: group for slot, group in zip(slots, groups)}


def operand(op: Operation, name: str) -> Value:
    """Returns the one operand that has a name in the op's signature."""
    position = SPECS[op.name].positions.get(name)
    if position is not None:
        return operands_of(op)[position]
    (value,) = variadic(op, name)
    return value


def variadic(op: Operation, name: str) -> Sequence[Value]:
    """Returns the operands that share a name in the op's signature, such as `indices*`."""
    groups = operand_groups(op)
    if name not in groups:
        raise _no_operand(op, name)
    return groups[name]


def _no_operand(op: Operation, name: str) -> ValueError:
    names = ", ".join(operand_groups(op) or SPECS[op.name].positions) or "none"
    return ValueError(f"{op.name} has no operand '{name}'; it has {names}")


def optional(op: Operation, name: str) -> Value | None:
    """Returns an operand such as `mask?`, or None if it is absent.

    An op may be asked for one that only another op of its dialect has, so that one rule can serve both. A name that the
    whole dialect lacks is misspelt, and raises ValueError.
    """
    groups = operand_groups(op)
    if name in groups:
        return next(iter(groups[name]), None)
    if (op.name.partition(".")[0], name) not in _OPTIONAL_NAMES:
        raise _no_operand(op, name)
    return None


def mixed(op: Operation, name: str) -> list[Index]:
    """Returns a list of static and dynamic entries, which the op keeps in `static_<name>` and in the operands
    `<name>`.
    """
    dynamic = iter(variadic(op, name))
    return [next(dynamic) if entry == types.DYNAMIC else entry for entry in prop(op, f"static_{name}")]


_PLAIN = (None, False, "not_atomic")


def own_effect(op: Operation) -> Effect:
    spec = SPECS.get(op.name)
    if spec is None:
        return Effect.WRITE
    if op.name.startswith("linalg.") and op.operands and types.is_memref(op.operands[-1].type):
        return Effect.WRITE  # Its output is a memref.
    if spec.effect == Effect.READ:
        for name in op.properties:
            if name in ("volatile_", "isVolatile", "ordering") and prop(op, name) not in _PLAIN:
                return Effect.WRITE
    return spec.effect


def effect(op: Operation) -> Effect:
    """Returns the strongest effect of an op and of those inside it."""
    strongest = own_effect(op)
    for region in op.regions:
        for block in region.blocks:
            inner = block.last_op  # Stores come last, and the first one found settles it.
            while inner is not None and strongest != Effect.WRITE:
                strongest, inner = max(strongest, effect(inner)), inner.prev_op
    return strongest


def is_elementwise(op: Operation) -> bool:
    return op.name in SPECS and SPECS[op.name].elementwise


def is_terminator(op: Operation) -> bool:
    return op.name in SPECS and SPECS[op.name].is_terminator
