"""Implements libdevice's functions on integers and bits."""

from collections.abc import Callable
from functools import partial, reduce
from operator import or_

from lowtide.dialects import types
from lowtide.rewrite.terms import Term


def high_product(x: Term, y: Term, *, signed: bool = False) -> Term:
    width = types.bits(x.type)
    if width < 64:
        product = x.cast(types.i64, signed=signed) * y.cast(types.i64, signed=signed)
        return (product >> width).cast(types.element(x.type))
    x0, x1, y0, y1 = x & 0xFFFFFFFF, x >> 32, y & 0xFFFFFFFF, y >> 32
    middle = x1 * y0 + (x0 * y0 >> 32)
    high = x1 * y1 + (middle >> 32) + (x0 * y1 + (middle & 0xFFFFFFFF) >> 32)
    return high - (x < 0).choose(y, 0) - (y < 0).choose(x, 0) if signed else high


def _reverse_bits(x: Term) -> Term:
    width, block = types.bits(x.type), 1
    while block < width:
        low_blocks = ((1 << width) - 1) // ((1 << block) + 1)
        x, block = (x & low_blocks) << block | x >> block & low_blocks, block * 2
    return x


def _permute_bytes(x: Term, y: Term, selector: Term) -> Term:
    def byte(choice: Term) -> Term:
        return (choice & 4).equals(0).choose(x, y) >> (choice & 3) * 8 & 0xFF

    return reduce(or_, (byte(selector >> 4 * n) << 8 * n for n in range(4)))


def _low_24(x: Term) -> Term:
    return (x << 8).apply("arith.shrsi", 8)


def _distance_plus(sign: str, x: Term, y: Term, z: Term) -> Term:
    return x.apply(f"arith.max{sign}", y) - x.apply(f"arith.min{sign}", y) + z


def _both_widths(name: str, function: Callable[[Term], Term]) -> dict[str, Callable[..., Term]]:
    return dict.fromkeys((name, name + "ll"), lambda x: function(x).cast(types.i32))


FUNCTIONS: dict[str, Callable[..., Term]] = {
    **_both_widths("clz", lambda x: x.apply("math.ctlz")),
    **_both_widths("popc", lambda x: x.apply("math.ctpop")),
    **_both_widths("ffs", lambda x: x.equals(0).choose(0, x.apply("math.cttz") + 1)),
    **dict.fromkeys(("brev", "brevll"), _reverse_bits),
    **dict.fromkeys(("abs", "llabs"), abs),
    **dict.fromkeys(("mulhi", "mul64hi"), partial(high_product, signed=True)),
    **dict.fromkeys(("umulhi", "umul64hi"), high_product),
    "byte_perm": _permute_bytes,
    "mul24": lambda x, y: _low_24(x) * _low_24(y),
    "umul24": lambda x, y: (x & 0xFFFFFF) * (y & 0xFFFFFF),
    "sad": partial(_distance_plus, "si"),
    "usad": partial(_distance_plus, "ui"),
    "hadd": lambda x, y: (x & y) + (x ^ y).apply("arith.shrsi", 1),
    "uhadd": lambda x, y: (x & y) + ((x ^ y) >> 1),
    "rhadd": lambda x, y: (x | y) - (x ^ y).apply("arith.shrsi", 1),
    "urhadd": lambda x, y: (x | y) - ((x ^ y) >> 1),
    **dict.fromkeys(("float_as_int", "float_as_uint", "double_as_longlong"), Term.bits),
    **dict.fromkeys(("int_as_float", "uint_as_float"), lambda x: x.bitcast(types.f32)),
    "longlong_as_double": lambda x: x.bitcast(types.f64),
    "double2loint": lambda x: x.bits().cast(types.i32),
    "double2hiint": lambda x: (x.bits() >> 32).cast(types.i32),
    "hiloint2double": lambda x, y: (x.cast(types.i64) << 32 | y.cast(types.i64, signed=False)).bitcast(types.f64),
}
