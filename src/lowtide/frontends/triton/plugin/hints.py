"""Keeps enough of `tl.multiple_of` and its like in TTIR for a checked launch to test them at their own lines."""

import re
from collections.abc import Sequence
from typing import Any

import triton.language as tl
from triton._C.libtriton import ir

from lowtide.frontends.triton.hint_marks import WIDEST_ACCESS, mark_name


def mark(semantic: Any, hint: str, x: Any, numbers: Sequence[int]) -> None:
    """Triton ignores a hint about a scalar that no op makes, so that one becomes an assumption."""
    if not x.shape and hint == "multiple_of" and numbers[0] > 1 and not x.dtype.is_floating():
        divisor = min(numbers[0], WIDEST_ACCESS) if x.dtype.is_ptr() else numbers[0]
        x = semantic.equal(semantic.mod(semantic.cast(x, tl.int64), divisor), 0)
        semantic.assume(x)
    if place := re.search(r":(\d+):(\d+)\)*$", str(semantic.builder.get_loc())):
        x.handle.set_attr(mark_name(hint), ir.make_attr([*map(int, place.groups())], x.handle.get_context()))
