"""Holds PTX's registers, each as a block of integers, and gives an instruction its operands."""

from collections import ChainMap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from lowtide.dialects import types
from lowtide.dialects.core import Type
from lowtide.frontends.triton.to_linalg.ptx.syntax import Kind, Scope, Statement, Unsupported, kind_named, number
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.terms import Term


def resized(x: Term, bits: int, *, signed: bool = False) -> Term:
    return x.cast(types.integer(bits), signed=signed)


def pack(parts: Sequence[Term], width: int | None = None) -> Term:
    """Joins integers into one, with the first in the lowest bits."""
    width = width or types.bits(parts[0].type)
    return reduce(or_, (resized(part, width * len(parts)) << width * n for n, part in enumerate(parts)))


def unpack(x: Term, count: int) -> list[Term]:
    """Cuts an integer into parts, the lowest first. Parts of 4 bits come in bytes."""
    width = types.bits(x.type) // count
    if width == 4:
        return [resized(x >> 4 * n, 8) & 15 for n in range(count)]
    return [resized(x >> width * n, width) for n in range(count)]


def members(operand: str) -> list[str]:
    """Returns the registers of a vector such as `{a,b}`, or the operand alone."""
    return operand.strip("{}").split(",")


@dataclass
class _Register:
    bits: int
    value: Term | None = None


class Machine:
    def __init__(self, b: Builder, lanes: Type) -> None:
        self.b, self._lanes = b, lanes
        self._registers = ChainMap[str, _Register]()

    def constant(self, value: int | float, type: Type) -> Term:
        return Term(self.b, self.b.constant(value, types.like(self._lanes, type)))

    def change_scope(self, scope: Scope) -> None:
        if scope is Scope.CLOSE and len(self._registers.maps) == 1:
            raise Unsupported("a '}' closes nothing")
        self._registers = self._registers.new_child() if scope is Scope.OPEN else self._registers.parents

    def declare(self, name: str, bits: int) -> None:
        self._registers[name] = _Register(bits)

    def alias(self, name: str, other: str) -> None:
        self._registers[name] = self._register(other)

    def _register(self, name: str) -> _Register:
        if name not in self._registers:
            raise Unsupported(f"'{name}' is not an operand, a number or a register that was declared")
        return self._registers[name]

    def read(self, operand: str, bits: int) -> Term:
        """Returns the low bits of an operand. A register that has not been written holds 0."""
        if operand.startswith("!"):
            return self.read(operand[1:], 1) ^ 1
        if len(parts := members(operand)) > 1:
            return pack([self.read(part, _part_bits(bits, parts)) for part in parts])
        literal = number(parts[0])
        if isinstance(literal, float):
            if bits < 32:
                raise Unsupported(f"a float cannot be an operand of {bits} bits")
            return self.constant(literal, types.f32 if bits == 32 else types.f64).bits()
        if literal is not None:
            return self.constant(literal % (1 << bits), types.integer(bits))
        return resized(self._register(parts[0]).value or self.constant(0, types.i64), bits)

    def write(self, operand: str, value: Term, guard: Term | None = None, *, signed: bool = False) -> None:
        if len(parts := members(operand)) > 1:
            _part_bits(types.bits(value.type), parts)
            for name, part in zip(parts, unpack(value, len(parts))):
                self.write(name, part, guard)
        elif parts != ["_"]:
            register = self._register(parts[0])
            value = resized(value, register.bits, signed=signed)
            register.value = guard.choose(value, self.read(parts[0], register.bits)) if guard else value


def _part_bits(bits: int, parts: Sequence[str]) -> int:
    if len(parts) not in (2, 4) or bits < 8 * len(parts):
        raise Unsupported(f"{bits} bits cannot be {len(parts)} registers")
    return bits // len(parts)


class Instruction:
    """Hands out a statement's modifiers and operands. Any modifier that is not asked for is an error."""

    def __init__(self, machine: Machine, statement: Statement) -> None:
        self.machine, self.opcode, self.operands = machine, statement.opcode, statement.operands
        self.name, *words = statement.opcode.split(".")
        self.kinds = [kind for word in words if (kind := kind_named(word))]
        self._modifiers = [word for word in words if not kind_named(word)]
        self.guard = machine.read(statement.guard, 1) if statement.guard else None

    def types(self, count: int) -> Sequence[Kind]:
        if len(self.kinds) != count:
            raise self.unsupported()
        return self.kinds

    @property
    def kind(self) -> Kind:
        return self.types(1)[0]

    def unsupported(self) -> Unsupported:
        return Unsupported(f"the instruction {self.opcode} is not supported")

    def take(self, *choices: str) -> str | None:
        """Returns the first modifier that is one of some choices."""
        found = next((word for word in self._modifiers if word in choices), None)
        if found:
            self._modifiers.remove(found)
        return found

    def require(self, *choices: str) -> str:
        if (found := self.take(*choices)) is None:
            raise self.unsupported()
        return found

    def finish(self) -> None:
        if self._modifiers:
            raise Unsupported(f"the modifier .{self._modifiers[0]} of {self.opcode} is not supported")

    def sources(self, *widths: int) -> list[Term]:
        if len(self.operands) != 1 + len(widths):
            raise Unsupported(f"{self.opcode} takes {1 + len(widths)} operands")
        return [self.machine.read(operand, bits) for operand, bits in zip(self.operands[1:], widths)]

    def set(self, value: Term, *, signed: bool = False) -> None:
        self.machine.write(self.operands[0], value, self.guard, signed=signed)

    def each_lane(self, count: int, formula: Callable[..., Term]) -> None:
        """Sets the destination to a formula of `count` operands, for each half of a packed type."""
        columns = [unpack(each, self.kind.lanes) for each in self.sources(*[self.kind.bits] * count)]
        self.set(pack([formula(*lane) for lane in zip(*columns)]))

    def set_predicate(self, compare: Callable[[Term, Term], Term]) -> None:
        """Carries out a `setp`, which may combine its result with a predicate, and set a second to its opposite."""
        combine = self.take("and", "or", "xor")
        x, y, *other = self.sources(self.kind.bits, self.kind.bits, *([1] if combine else []))
        results = [compare(*lane) for lane in zip(unpack(x, self.kind.lanes), unpack(y, self.kind.lanes))]
        for name, result in zip(self.operands[0].split("|"), [*results, results[0] ^ 1]):
            self.machine.write(name, result.apply(f"arith.{combine}i", *other) if combine else result, self.guard)


Table = dict[str, Callable[[Instruction], None]]
