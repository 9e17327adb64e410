"""Implements PTX's instructions on integers, bits and predicates."""

from collections.abc import Callable
from functools import reduce
from operator import add, and_, or_, sub, xor

from lowtide.frontends.triton.to_linalg.libdevice import integers
from lowtide.frontends.triton.to_linalg.ptx.machine import Instruction, Table, pack, resized, unpack
from lowtide.frontends.triton.to_linalg.ptx.syntax import Unsupported, number
from lowtide.rewrite.terms import Term

_UNSIGNED_RELATIONS = {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}


def _plain(count: int, formula: Callable[..., Term]) -> Callable[[Instruction], None]:
    return lambda i: i.each_lane(count, formula)


def _by_sign(name: str) -> Callable[[Instruction], None]:
    return lambda i: i.each_lane(2, lambda x, y: x.apply(f"arith.{name}{'si' if i.kind.is_signed else 'ui'}", y))


def _sum(combine: Callable[[Term, Term], Term]) -> Callable[[Instruction], None]:
    def saturated(x: Term, y: Term) -> Term:
        exact = combine(resized(x, 64, signed=True), resized(y, 64, signed=True))
        return resized(exact.at_least(-(2**31)).at_most(2**31 - 1), 32)

    return lambda i: i.each_lane(2, saturated if i.kind.element == "s32" and i.take("sat") else combine)


def _multiply(i: Instruction) -> None:
    part, bits, signed = i.require("lo", "hi", "wide"), i.kind.width, i.kind.is_signed
    result_bits = 2 * bits if part == "wide" else bits
    if i.kind.lanes > 1 or result_bits > 64:
        raise i.unsupported()
    x, y, *addend = i.sources(bits, bits, *([result_bits] if i.name == "mad" else []))
    x, y = (resized(each, result_bits, signed=signed) for each in (x, y))
    i.set(reduce(add, addend, integers.high_product(x, y, signed=signed) if part == "hi" else x * y))


def _shifted(x: Term, name: str, amount: Term, bits: int) -> Term:
    """Shifts by a 32-bit amount of any size."""
    result = x.apply(name, resized(amount.apply("arith.minui", bits - 1), bits))
    return result if name == "arith.shrsi" else amount.compare("ult", bits).choose(result, 0)


def _shift(i: Instruction) -> None:
    x, amount = i.sources(i.kind.bits, 32)
    name = "arith.shli" if i.name == "shl" else "arith.shrsi" if i.kind.is_signed else "arith.shrui"
    i.set(_shifted(x, name, amount, i.kind.bits))


def _funnel_shift(i: Instruction) -> None:
    low, high, amount = i.sources(32, 32, 32)
    amount = resized(amount & 31 if i.require("wrap", "clamp") == "wrap" else amount.apply("arith.minui", 32), 64)
    both = pack([low, high])
    i.set(resized(both << amount >> 32 if i.require("l", "r") == "l" else both >> amount, 32))


def _low_ones(like: Term, count: Term, bits: int) -> Term:
    return _shifted(like.constant(-1), "arith.shli", count, bits) ^ -1


def _extract_field(i: Instruction) -> None:
    bits = i.kind.bits
    x, start, length = i.sources(bits, 32, 32)
    start, length = start & 255, length & 255
    mask = _low_ones(x, length, bits)
    field = _shifted(x, "arith.shrsi" if i.kind.is_signed else "arith.shrui", start, bits) & mask
    if i.kind.is_signed:
        sign = _shifted(x, "arith.shrsi", start + length - 1, bits) & 1
        field = length.equals(0).choose(0, field | -sign & (mask ^ -1))
    i.set(field)


def _insert_field(i: Instruction) -> None:
    bits = i.kind.bits
    field, x, start, length = i.sources(bits, bits, 32, 32)
    mask, field = (
        _shifted(each, "arith.shli", start & 255, bits) for each in (_low_ones(x, length & 255, bits), field)
    )
    i.set(x & (mask ^ -1) | field & mask)


def _truth_table(table: int, inputs: list[Term], zero: Term) -> Term:
    """Returns a bitwise function. The first input picks the upper half of its table."""
    if not inputs:
        return zero.constant(-table)
    half = 1 << len(inputs) - 1
    low, high = table % (1 << half), table >> half
    return _truth_table(low, inputs[1:], zero) ^ inputs[0] & _truth_table(low ^ high, inputs[1:], zero)


def _lop3(i: Instruction) -> None:
    *inputs, _ = i.sources(32, 32, 32, 32)
    if not isinstance(table := number(i.operands[-1]), int):
        raise Unsupported("the table of lop3 must be a number")
    i.set(_truth_table(table % 256, inputs, inputs[0].constant(0)))


def _permute(i: Instruction) -> None:
    """The highest bit of a selector asks for the chosen byte's sign."""
    x, y, selector = i.sources(32, 32, 32)
    chosen = unpack(integers.FUNCTIONS["byte_perm"](x, y, selector), 4)
    wants_sign = [(selector & 8 << 4 * n).compare("ne", 0) for n in range(4)]
    i.set(pack([wanted.choose(byte.apply("arith.shrsi", 7), byte) for wanted, byte in zip(wants_sign, chosen)]))


def _dot_of_bytes(i: Instruction) -> None:
    *packed, total = i.sources(32, 32, 32)
    sides = ([resized(byte, 32, signed=kind.is_signed) for byte in unpack(x, 4)] for x, kind in zip(packed, i.types(2)))
    i.set(reduce(add, (x * y for x, y in zip(*sides)), total))


def _count(name: str) -> Callable[[Instruction], None]:
    return lambda i: i.set(resized(i.sources(i.kind.bits)[0].apply(name), 32))


def _compare(i: Instruction) -> None:
    relation = i.require("eq", "ne", "lt", "le", "gt", "ge", *_UNSIGNED_RELATIONS)
    sign = "" if relation in ("eq", "ne") else "s" if i.kind.is_signed and relation not in _UNSIGNED_RELATIONS else "u"
    i.set_predicate(lambda x, y: x.compare(sign + _UNSIGNED_RELATIONS.get(relation, relation), y))


def _trap(i: Instruction) -> None:
    passes = i.guard ^ 1 if i.guard else i.machine.read("0", 1)
    i.machine.b.op("tt.assert", [passes.value], message="the inline assembly reached a trap")


INSTRUCTIONS: Table = {
    "add": _sum(add),
    "sub": _sum(sub),
    **dict.fromkeys(("mul", "mad"), _multiply),
    **{name: _by_sign(name) for name in ("div", "rem", "min", "max")},
    "abs": _plain(1, abs),
    "neg": _plain(1, Term.__neg__),
    "and": _plain(2, and_),
    "or": _plain(2, or_),
    "xor": _plain(2, xor),
    "not": _plain(1, lambda x: x ^ -1),
    "cnot": _plain(1, lambda x: x.equals(0).choose(x.constant(1), 0)),
    **dict.fromkeys(("shl", "shr"), _shift),
    "shf": _funnel_shift,
    "bfe": _extract_field,
    "bfi": _insert_field,
    "lop3": _lop3,
    "prmt": _permute,
    "dp4a": _dot_of_bytes,
    "popc": _count("math.ctpop"),
    "clz": _count("math.ctlz"),
    "brev": _plain(1, integers.FUNCTIONS["brev"]),
    "setp": _compare,
    "trap": _trap,
}
