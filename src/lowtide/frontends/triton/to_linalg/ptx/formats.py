"""Rounds to any of PTX's float formats in any mode, and reads the formats that have no type in the IR."""

import math
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.frontends.triton.to_linalg.ptx.floats import TYPES, as_float
from lowtide.frontends.triton.to_linalg.ptx.machine import resized
from lowtide.rewrite.terms import Term


def _power_of_two(exponent: Term) -> Term:
    return (exponent + 1023 << 52).bitcast(types.f64)


@dataclass(frozen=True)
class FloatFormat:
    exponent_bits: int
    mantissa_bits: int
    special_codes: int
    """How many of the highest codes stand for infinity or NaN."""

    @property
    def sign(self) -> int:
        return 1 << self.exponent_bits + self.mantissa_bits

    @property
    def largest(self) -> int:
        return self.sign - 1 - self.special_codes

    @property
    def lowest_exponent(self) -> int:
        return 2 - (1 << self.exponent_bits - 1)

    def encode(self, x: Term, mode: str, *, saturates: bool, noise: Term | None = None) -> Term:
        """Returns the code in 64 bits. With the mode `rs`, a noise from 0 to 1 is added below the last place."""
        x = as_float(x, "f64")
        size, is_negative = abs(x).at_most(2.0**200), x.bits() < 0
        exponent = ((size.bits() >> 52 & 0x7FF) - 1023).at_least(self.lowest_exponent)
        steps = size * _power_of_two(self.mantissa_bits - exponent)
        down, overflow = steps.apply("math.floor"), exponent.constant(self.largest + (not saturates))
        if mode in ("rn", "rna"):
            whole = steps.apply("math.roundeven" if mode == "rn" else "math.round")
        elif noise:
            whole = (steps + noise).apply("math.floor")
        else:
            is_outward = is_negative.constant(0) if mode == "rz" else is_negative ^ int(mode == "rp")
            whole = is_outward.choose(steps.apply("math.ceil"), down)
            overflow = (is_outward | abs(x).equals(math.inf)).choose(overflow, self.largest)
        code = (exponent - self.lowest_exponent << self.mantissa_bits) + whole.convert("arith.fptosi", types.i64)
        code = (code > self.largest).choose(overflow, code) | is_negative.choose(code.constant(self.sign), 0)
        return x.is_nan().choose(self.sign - 1, code)

    def decode(self, code: Term) -> Term:
        code = resized(code, 64)
        size = code & self.sign - 1
        above_lowest = ((size >> self.mantissa_bits) - 1).at_least(0)
        steps = (size - (above_lowest << self.mantissa_bits)).convert("arith.sitofp", types.f64)
        x = steps * _power_of_two(above_lowest + (self.lowest_exponent - self.mantissa_bits))
        first_special = math.inf if self.special_codes > 1 else math.nan
        x = (size > self.largest).choose(size.equals(self.largest + 1).choose(x.constant(first_special), math.nan), x)
        return (code & self.sign).equals(0).choose(x, -x)


FORMATS = {
    "f32": FloatFormat(8, 23, 1 << 23),
    "tf32": FloatFormat(8, 10, 1 << 10),
    "f16": FloatFormat(5, 10, 1 << 10),
    "bf16": FloatFormat(8, 7, 1 << 7),
    "e5m2": FloatFormat(5, 2, 4),
    "e4m3": FloatFormat(4, 3, 1),
    "e3m2": FloatFormat(3, 2, 0),
    "e2m3": FloatFormat(2, 3, 0),
    "e2m1": FloatFormat(2, 1, 0),
}


def decode(code: Term, element: str) -> Term:
    """Returns a float of at least 32 bits."""
    if element in TYPES:
        return as_float(code.bitcast(TYPES[element]), "f64" if element == "f64" else "f32")
    if element == "ue8m0":
        return code.equals(255).choose(math.nan, _power_of_two(resized(code, 64) - 127))
    return code.bitcast(types.f32) if element == "tf32" else FORMATS[element].decode(code)


def encode_exponent(x: Term, *, upward: bool, saturates: bool) -> Term:
    """Returns the `ue8m0` code of a float's size."""
    bits = abs(as_float(x, "f64")).bits()
    code = ((bits + ((1 << 52) - 1 if upward else 0) >> 52) - (1023 - 127)).at_least(0).at_most(255 - saturates)
    return x.is_nan().choose(255, code)
