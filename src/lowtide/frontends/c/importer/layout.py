"""Lays out LLVM's types in memory. A class may be packed, and may hold types that no nest computes with."""

import re
from typing import NamedTuple

from lowtide.frontends.c.importer.llvm_text import Module, split
from lowtide.frontends.c.model.model import Unsupported

_SIZES = {"ptr": 8, "half": 2, "bfloat": 2, "float": 4, "double": 8, "x86_fp80": 16, "fp128": 16} | {
    f"i{bits}": bits // 8 for bits in (8, 16, 32, 64, 128)
}
"""Each of these is aligned to its size, on both x86-64 and AArch64."""


class Layout(NamedTuple):
    size: int
    """This is the step between the elements of an array, padding included."""
    alignment: int
    fields: tuple[tuple[int, str], ...] = ()
    """A struct has an offset and a type for each field."""
    element: str = ""
    """An array has this type of element."""


def layout(module: Module, type: str) -> Layout:
    type = module.structs.get(type, type)
    if type in _SIZES:
        return Layout(_SIZES[type], _SIZES[type])
    if array := re.fullmatch(r"\[(\d+) x (.*)\]", type):
        inner = layout(module, array[2])
        return Layout(int(array[1]) * inner.size, inner.alignment, element=array[2])
    if (struct := re.fullmatch(r"(<?)\{(.*)\}>?", type)) is None:
        raise Unsupported(f"it computes with the type {type}")
    end, alignment, fields = 0, 1, []
    for field in split(struct[2]):
        inner = layout(module, field)
        boundary = 1 if struct[1] else inner.alignment
        fields.append((end := end + -end % boundary, field))
        end, alignment = end + inner.size, max(alignment, boundary)
    return Layout(end + -end % alignment, alignment, tuple(fields))
