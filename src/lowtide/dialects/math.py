"""The `math` dialect."""

from lowtide.dialects.arith import FASTMATH
from lowtide.dialects.spec import define

_EXACT = "absf absi ceil ctlz ctpop cttz floor round roundeven rsqrt sqrt trunc"
_UNARY = "acos acosh asin asinh atan atanh cbrt cos cosh erf erfc exp exp2 expm1 log log10 log1p log2 sin sinh tan tanh"
_BINARY = "atan2 powf"
TRANSCENDENTAL = tuple(f"math.{name}" for name in f"{_UNARY} {_BINARY}".split())

for _names, _operands in ((f"{_EXACT} {_UNARY}", "x"), (f"{_BINARY} copysign", "xy"), ("fma", "xyz")):
    for _name in _names.split():
        define(
            f"math.{_name}",
            ", ".join(f"{operand}: T" for operand in _operands) + " -> T",
            " , ".join(f"${operand}" for operand in _operands) + " { fastmath @fastmath } attrs : T",
            elementwise=True,
            fastmath=FASTMATH,
        )

_OTHERS = {
    "fpowi": ("x: T, y: I -> T", "$x , $y", "T , I"),
    "ipowi": ("x: T, y: T -> T", "$x , $y", "T"),
    "sincos": ("x: T -> T, T", "$x", "T"),
    "clampf": ("x: T, low: T, high: T -> T", "$x to _ [ $low , $high ]", "T"),
    **dict.fromkeys(("isfinite", "isinf", "isnan", "isnormal"), ("x: T -> bool(T)", "$x", "T")),
}
for _name, (_signature, _head, _types) in _OTHERS.items():
    _syntax = f"{_head} {{ fastmath @fastmath }} attrs : {_types}"
    define(f"math.{_name}", _signature, _syntax, elementwise=True, fastmath=FASTMATH)
