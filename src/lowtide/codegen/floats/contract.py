"""Lets LLVM fuse the program's own multiplications and additions. Runs before any formula is inlined."""

from lowtide.dialects.core import ModuleOp, walk
from lowtide.dialects.spec import set_prop
from lowtide.rewrite.passes import Context


def allow_contraction(module: ModuleOp, context: Context) -> None:
    for op in walk(module, "arith.addf", "arith.subf", "arith.mulf") if context.contract else ():
        if "fastmath" not in op.properties:  # A formula that depends on each rounding says `none`.
            set_prop(op, "fastmath", ("contract",))
