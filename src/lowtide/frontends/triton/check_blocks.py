"""Refuses a kernel whose blocks are larger than Triton allows."""

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, position, walk
from lowtide.errors import Error, located
from lowtide.rewrite.passes import Context

MAX_BLOCK = 1 << 20


def check_blocks(module: ModuleOp, context: Context) -> None:
    """Applies Triton's own limit, which a kernel that was written as IR has not been checked against."""
    for op in walk(module):
        if any(types.is_tensor(type) and types.least_count(type) > MAX_BLOCK for type in op.result_types):
            raise Error(located(position(op), f"a block has more than {MAX_BLOCK:,} elements"))
