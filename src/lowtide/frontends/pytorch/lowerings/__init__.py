"""The table of lowerings from ATen to linalg. It is an allow-list: PyTorch runs any op that no row takes.

A row is a function from the op's arguments to its results, written with lazy `Tensor`s:

    @lowers("glu", gives=FLOATS)
    def glu(op, x, axis): ...

`table` has the registry, `function` the code under construction, and `tensors`, `elements` and `loops` what rows are
written with. Each other file has the rows for one family of ops. A new row needs a test that reaches it: see
tests/frontends/pytorch/op_db.py.
"""

from lowtide.frontends.pytorch.lowerings import (  # noqa: F401
    attention,
    bags,
    convolutions,
    creation,
    gathers,
    normalization,
    pointwise,
    pooling,
    products,
    quantized,
    reductions,
    scans,
    scatters,
    slices,
    sorting,
    special,
    views,
)
from lowtide.frontends.pytorch.lowerings.function import Function, Unsupported, require
from lowtide.frontends.pytorch.lowerings.table import TABLE, lower
from lowtide.frontends.pytorch.lowerings.tensors import Tensor

__all__ = ["TABLE", "Function", "Tensor", "Unsupported", "lower", "require"]
