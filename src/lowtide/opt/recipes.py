"""Upstream's flags that stand for one of the compiler's passes with some setting, or for two in a row."""

from lowtide.dialects.core import ModuleOp
from lowtide.rewrite.passes import Context
from lowtide.transforms import canonicalize
from lowtide.transforms.narrow_floats.arithmetic import is_bf16, widen_arithmetic
from lowtide.transforms.narrow_floats.storage import store_as_integers


def cse(module: ModuleOp, context: Context) -> None:
    canonicalize.cse(module, context)
    canonicalize.dce(module, context)


def bf16_arithmetic(module: ModuleOp, context: Context) -> None:
    widen_arithmetic(module, context, is_bf16)
    canonicalize.dce(module, context)


def bf16_storage(module: ModuleOp, context: Context) -> None:
    store_as_integers(module, context, is_bf16)
