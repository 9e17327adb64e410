"""Upstream's flags that stand for one of the compiler's passes with some setting, or for two in a row."""

from lowtide.codegen.floats.narrow_floats.arithmetic import is_bf16, widen_arithmetic
from lowtide.codegen.floats.narrow_floats.storage import store_as_integers
from lowtide.dialects.core import ModuleOp
from lowtide.passes import canonicalize
from lowtide.rewrite.passes import Context


def cse(module: ModuleOp, context: Context) -> None:
    canonicalize.cse(module, context)
    canonicalize.dce(module, context)


def bf16_arithmetic(module: ModuleOp, context: Context) -> None:
    widen_arithmetic(module, context, is_bf16)
    canonicalize.dce(module, context)


def bf16_storage(module: ModuleOp, context: Context) -> None:
    store_as_integers(module, context, is_bf16)
