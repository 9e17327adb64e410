"""Dialect conversion, as MLIR has it but without rollback.

A `ConversionTarget` says which ops may remain, and a `TypeConverter` what each type becomes. Where a
value changes type, a cast back to the old type keeps its users valid until their own turn comes;
rules see through those casts with `Conversion.operands`, and the unused ones go at the end.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from lowtide.dialects import control, types
from lowtide.dialects.core import (
    Operation,
    Type,
    Value,
    blocks,
    check_op_names,
    erase,
    operands_of,
    position,
    producer,
    replace_uses,
    retype,
    walk,
)
from lowtide.errors import Error, InternalError, located
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.rules import CHANGED, Changed, Declined, Outcome, Rules

Materialization = Callable[[Builder, Value, Type], Value]
MAX_DEPTH = 16
"""How many times the ops that a rule makes may need converting in their turn."""


class TypeConverter:
    """Converts types by rules, of which later ones win.

    A rule returns None to pass, and a type that none takes stays.
    """

    def __init__(
        self,
        *rules: Callable[[Type], Type | None],
        to_target: Materialization = Builder.unrealized_cast,
        to_source: Materialization = Builder.unrealized_cast,
    ) -> None:
        self._rules, self.to_target, self.to_source = rules, to_target, to_source
        self._known: dict[int, tuple[Type, Type]] = {}

    def __call__(self, type: Type) -> Type:
        if id(type) not in self._known:
            new = next((new for rule in reversed(self._rules) if (new := rule(type)) is not None), type)
            self._known[id(type)] = type, type if types.same(new, type) else new
        return self._known[id(type)][1]

    def changes(self, op: Operation) -> bool:
        """Returns whether any operand, result or region argument of the op has a type to convert."""
        for values in (operands_of(op), op.results, *([block.args for block in blocks(op)] if op.regions else ())):
            for value in values:
                if self(value.type) is not value.type:
                    return True
        return op.name in control.FUNCTIONS and any(self(t) is not t for side in control.signature(op) for t in side)


def elements(convert: Callable[[Type], Type | None]) -> Callable[[Type], Type | None]:
    """Extends a rule for scalar types to the shaped types that hold them."""

    def rule(type: Type) -> Type | None:
        new = convert(types.element(type))
        return None if new is None else types.like(type, new)

    return rule


@dataclass(frozen=True)
class ConversionTarget:
    """Says which ops are legal. An op's own entry wins over its dialect's, and `legal_if` decides the rest."""

    illegal: Collection[str] = ()
    legal: Collection[str] = ()
    legal_if: Callable[[Operation], bool | None] | None = None
    tolerated: Collection[str] = ()
    """Ops that are converted where a rule can, and stay otherwise."""

    def __post_init__(self) -> None:
        check_op_names((*self.illegal, *self.legal, *self.tolerated), or_dialects=True)

    def is_legal(self, op: Operation) -> bool | None:
        """Returns whether an op is legal, or None if the target does not say."""
        if op.name in self.tolerated:
            return None
        for name in (op.name, op.name.partition(".")[0]):
            if name in self.illegal:
                return False
            if name in self.legal:
                return True
        return self.legal_if(op) if self.legal_if else None


@dataclass
class Conversion:
    """Holds the state of one run of a conversion, which its rules are given too."""

    rules: Rules["Conversion"]
    target: ConversionTarget
    convert: TypeConverter = field(default_factory=TypeConverter)
    retypes: Callable[[Operation], bool] = lambda op: False
    """A predicate for the ops without a rule that need only their types changed."""
    _casts: dict[Value, Value] = field(default_factory=dict)
    """Maps each cast back to an old type to the converted value that it stands in for."""

    def run(self, root: Operation, *, full: bool = False) -> None:
        """Converts every illegal op.

        A full conversion also treats an op as illegal if the target does not mention it.
        """
        self._convert_all(walk(root), full, 0)
        for value in self._casts:
            if not value.uses and (cast := producer(value)) and cast.parent:
                erase(cast)

    def operand(self, b: Builder, value: Value) -> Value:
        new = self.convert(value.type)
        if new is value.type:
            return value
        return self._casts.get(value) or self.convert.to_target(b, value, new)

    def operands(self, b: Builder, op: Operation) -> list[Value]:
        return [self.operand(b, value) for value in operands_of(op)]

    def result_type(self, op: Operation) -> Type:
        return self.convert(op.results[0].type)

    def retype(self, b: Builder, op: Operation) -> Outcome:
        """Converts an op that stays the same but for its types, its regions' arguments included."""
        op.operands = self.operands(b, op)
        for value in (*op.results, *(argument for block in blocks(op) for argument in block.args)):
            old, uses = value.type, list(value.uses)
            if (new := self.convert(old)) is not old:
                converted = retype(value, new)
                stand_in = self.stand_in(Builder.after(converted), converted, old)
                for use in uses:
                    use.operation.operands[use.index] = stand_in
        if op.name in control.FUNCTIONS:
            inputs, outputs = ([*map(self.convert, side)] for side in control.signature(op))
            op.properties["function_type"] = types.function(inputs, outputs)
        return CHANGED

    def stand_in(self, b: Builder, value: Value, old: Type) -> Value:
        """Casts a converted value back to its old type, for the users that are not yet converted."""
        if types.same(value.type, old):
            return value
        cast = self.convert.to_source(b, value, old)
        if types.same(value.type, self.convert(old)):
            self._casts[cast] = value
        return cast

    def _convert_all(self, ops: Sequence[Operation], full: bool, depth: int) -> None:
        for op in ops:
            if op.parent is not None and self._casts.keys().isdisjoint(op.results):
                legal = self.target.is_legal(op)
                if legal is False or (legal is None and (full or op.name in self.rules)):
                    self._convert(op, legal is False or full, full, depth)

    def _convert(self, op: Operation, required: bool, full: bool, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise InternalError(located(position(op), f"the conversion of {op.name} does not end"))
        b = Builder.at(op)
        if op.name not in self.rules and self.retypes(op):
            self.retype(b, op)
            return
        outcome = self.rules.apply(b, op, self)
        if isinstance(outcome, Declined):
            if required:
                raise Error(located(position(op), f"cannot compile {op.name}: {outcome.reason}"))
            return
        created = list(b.created)
        if not isinstance(outcome, Changed):
            for old, new in zip(op.results, outcome, strict=True):
                if old.uses:
                    replace_uses(old, self.stand_in(b, new, old.type))
            erase(op)
            self._convert_all(created, full, depth + 1)
