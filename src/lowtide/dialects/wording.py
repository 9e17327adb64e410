"""Names ops as a kernel's author wrote them, for remarks."""

from lowtide.dialects.core import Operation

_SPELLINGS = {
    "`+`": ("arith.addi", "arith.addf"),
    "`-`": ("arith.subi", "arith.subf"),
    "`*`": ("arith.muli", "arith.mulf"),
    "`//`": ("arith.divsi", "arith.divui"),
    "`%`": ("arith.remsi", "arith.remui", "arith.remf"),
    "`&`": ("arith.andi",),
    "`|`": ("arith.ori",),
    "`^` or `~`": ("arith.xori",),
    "`<<`": ("arith.shli",),
    "`>>`": ("arith.shrsi", "arith.shrui"),
    "`tl.minimum`": ("arith.minsi", "arith.minui"),
    "`tl.maximum`": ("arith.maxsi", "arith.maxui"),
    "`tl.where`": ("arith.select",),
    "`tl.abs`": ("math.absi",),
    "`tl.umulhi`": ("tt.mulhiui",),
    "a comparison of floats": ("arith.cmpf",),
    "a cast from a float": ("arith.fptosi", "arith.fptoui"),
    "a cast from an unsigned integer": ("arith.extui",),
    "a cast to a narrower integer": ("arith.trunci",),
    "a bitcast": ("arith.bitcast", "tt.bitcast"),
    "a cast between pointers and integers": ("tt.int_to_ptr", "tt.ptr_to_int"),
    "a reduction": ("tt.reduce", "simd.reduce"),
    "a scan, such as `tl.cumsum`": ("tt.scan",),
    "an atomic": ("tt.atomic_rmw", "tt.atomic_cas", "rt.atomic_rmw", "llvm.atomicrmw", "rt.compare_exchange"),
    "a volatile load": ("ptr.load",),
    "a loop": ("scf.for", "scf.while", "simd.map"),
    "an `if`": ("scf.if",),
    "a print": ("rt.print",),
    "a call to a library": ("llvm.call", "tt.extern_elementwise"),
}
_BY_NAME = {name: words for words, names in _SPELLINGS.items() for name in names}


def in_source_words(op: Operation) -> str:
    """Returns a phrase for an op that stands in the way of a fast path. Most of Triton's have their function's name."""
    dialect, _, name = op.name.partition(".")
    return _BY_NAME.get(op.name) or (f"`tl.{name}`" if dialect in ("tt", "math") else f"the operation `{name}`")
