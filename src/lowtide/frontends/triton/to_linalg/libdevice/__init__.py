"""Expands calls to NVIDIA's libdevice into `arith` and `math` ops, which fuse like any others."""

from collections.abc import Callable

from lowtide.codegen.floats import libdevice
from lowtide.frontends.triton.to_linalg.libdevice import integers, rounding
from lowtide.rewrite.terms import Term


def find(symbol: str) -> Callable[..., Term] | None:
    name = symbol.removeprefix("__nv_")
    if name == symbol:
        return None
    generic = name.removeprefix("fast_")  # The accurate version will do for the fast one.
    formula = libdevice.FUNCTIONS.get(generic) or libdevice.FUNCTIONS.get(generic.removesuffix("f"))
    return integers.FUNCTIONS.get(name) or rounding.find(name) or formula
