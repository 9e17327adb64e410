"""Implements PTX's arithmetic on floats. An `.approx` function gives Lowtide's usual, more accurate result."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from lowtide.dialects import types
from lowtide.frontends.triton.to_linalg.libdevice import rounding
from lowtide.frontends.triton.to_linalg.ptx.machine import Instruction, Table
from lowtide.rewrite.terms import Term

TYPES = {"f16": types.f16, "bf16": types.bf16, "f32": types.f32, "f64": types.f64}
MODES = {"rn": "n", "rz": "z", "rm": "d", "rp": "u"}
"""Maps PTX's roundings to libdevice's."""
_SMALLEST_NORMAL = {"f16": 2.0**-14, "bf16": 2.0**-126, "f32": 2.0**-126, "f64": 2.0**-1022}
_RELATIONS = ("eq", "ne", "lt", "le", "gt", "ge")
_PREDICATES = {"num": "ord", "nan": "uno"} | {r: f"o{r}" for r in _RELATIONS} | {f"{r}u": f"u{r}" for r in _RELATIONS}


def as_float(x: Term, to: str) -> Term:
    return Term(x.b, x.b.resize(x.value, TYPES[to]))


def flushed(x: Term, element: str) -> Term:
    return (abs(x) < _SMALLEST_NORMAL[element]).choose(x.constant(0.0).apply("math.copysign", x), x)


def saturated(x: Term) -> Term:
    return (x > 0.0).choose(x.at_most(1.0), 0.0)


def rectified(x: Term) -> Term:
    return (x <= 0.0).choose(0.0, x)


@dataclass(frozen=True)
class _Floats:
    """Converts between registers and the floats that an instruction computes on, which have at least 32 bits."""

    element: str
    flushes: bool

    @staticmethod
    def of(i: Instruction) -> "_Floats":
        if i.kind.element not in TYPES:
            raise i.unsupported()
        return _Floats(i.kind.element, bool(i.take("ftz")))

    def read(self, bits: Term) -> Term:
        x = as_float(bits.bitcast(TYPES[self.element]), "f64" if self.element == "f64" else "f32")
        return flushed(x, self.element) if self.flushes else x

    def write(self, x: Term) -> Term:
        bits = as_float(x, self.element).bits()
        return as_float(self.read(bits), self.element).bits() if self.flushes else bits


def _compute(i: Instruction, count: int, formula: Callable[..., Term]) -> None:
    floats, clamp = _Floats.of(i), i.take("sat", "relu")

    def lane(*operands: Term) -> Term:
        x = formula(*map(floats.read, operands))
        return floats.write(saturated(x) if clamp == "sat" else rectified(x) if clamp else x)

    i.each_lane(count, lane)


def _rounded(operation: str, mode: str) -> Callable[..., Term]:
    formula = rounding.find(f"{'' if operation == 'fma' else 'f'}{operation}_r{mode}")
    assert formula is not None
    return formula


def _narrow_fma(*operands: Term) -> Term:
    """The product is exact in f64, and a sum that is rounded to odd there can safely be rounded again."""
    x, y, z = (as_float(each, "f64") for each in operands)
    down, up = (_rounded("add", mode)(_rounded("mul", "n")(x, y), z) for mode in "du")
    return (down.bits() & 1).equals(1).choose(down, up)


def _arithmetic(operation: str, count: int, *inexact: str) -> Callable[[Instruction], None]:
    def run(i: Instruction) -> None:
        is_narrow = i.kind.width < 32
        mode = MODES.get((i.take("rn") if is_narrow else i.take(*MODES, *inexact)) or "", "n")
        _compute(i, count, _narrow_fma if is_narrow and operation == "fma" else _rounded(operation, mode))

    return run


def _approximation(name: str) -> Callable[[Instruction], None]:
    def run(i: Instruction) -> None:
        i.require("approx")
        _compute(i, 1, lambda x: x.apply(name))

    return run


def _extreme(i: Instruction) -> None:
    keeps_nan, by_size = i.take("NaN"), i.take("xorsign") and i.require("abs")

    def ordered(x: Term, y: Term) -> Term:
        result = x.apply(f"arith.{i.name}imumf", y)  # This puts -0 below 0.
        return result if keeps_nan else x.is_nan().choose(y, y.is_nan().choose(x, result))

    def with_both_signs(x: Term, y: Term) -> Term:
        return ordered(abs(x), abs(y)).apply("math.copysign", (x.bits() ^ y.bits()).bitcast(types.element(x.type)))

    _compute(i, 2, with_both_signs if by_size else ordered)


def _compare(i: Instruction) -> None:
    floats, predicate = _Floats.of(i), _PREDICATES[i.require(*_PREDICATES)]
    i.set_predicate(lambda x, y: floats.read(x).compare(predicate, floats.read(y)))


def _classify(i: Instruction) -> None:
    size = abs(_Floats.of(i).read(i.sources(i.kind.width)[0]))
    is_subnormal = (size > 0.0) & (size < _SMALLEST_NORMAL[i.kind.element])
    tests = {
        "finite": size < math.inf,
        "infinite": size.equals(math.inf),
        "number": size.equals(size),
        "notanumber": size.is_nan(),
        "normal": (size < math.inf) & (is_subnormal ^ 1),
        "subnormal": is_subnormal,
    }
    i.set(tests[i.require(*tests)])


INSTRUCTIONS: Table = {
    **{name: _arithmetic(name, 2) for name in ("add", "sub", "mul")},
    **dict.fromkeys(("fma", "mad"), _arithmetic("fma", 3)),
    "div": _arithmetic("div", 2, "approx", "full"),
    **{name: _arithmetic(name, 1, "approx") for name in ("rcp", "sqrt")},
    **{name: _approximation(f"math.{name}") for name in ("rsqrt", "sin", "cos", "tanh")},
    "ex2": _approximation("math.exp2"),
    "lg2": _approximation("math.log2"),
    **dict.fromkeys(("min", "max"), _extreme),
    "abs": lambda i: _compute(i, 1, abs),
    "neg": lambda i: _compute(i, 1, Term.__neg__),
    "copysign": lambda i: _compute(i, 2, lambda sign, x: x.apply("math.copysign", sign)),
    "setp": _compare,
    "testp": _classify,
}
