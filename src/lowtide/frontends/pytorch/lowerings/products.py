"""Matrix products. Narrow floats are summed in f32, and rounded once after any bias has been added."""

from collections.abc import Sequence
from typing import Any

from lowtide.frontends.pytorch.layouts import NUMBERS
from lowtide.frontends.pytorch.lowerings.elements import compute, reduce
from lowtide.frontends.pytorch.lowerings.function import require
from lowtide.frontends.pytorch.lowerings.pointwise import coefficient
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype
from lowtide.frontends.pytorch.lowerings.tensors import Tensor
from lowtide.rewrite.terms import Term


def contract(axes: Sequence[int], x: Tensor, y: Tensor) -> Tensor:
    """Sums the products of two tensors, which broadcast against each other, along some axes."""
    same_dtype(x, y)
    return reduce("sum", axes, x, y, term=Term.__mul__)


@lowers("mm bmm", gives=NUMBERS)
def matmul(op: Call, x: Tensor, y: Tensor) -> Tensor:
    batch, (rows, columns, depth) = range(x.rank - 2), range(x.rank - 2, x.rank + 1)
    shape = [*x.shape[:-1], y.shape[-1], x.shape[-1]]
    product = contract([depth], x.placed(shape, [*batch, rows, depth]), y.placed(shape, [*batch, depth, columns]))
    return product.reshape(shape[:-1])


@lowers("mv dot vdot", gives=NUMBERS)
def with_vector(op: Call, x: Tensor, y: Tensor) -> Tensor:
    return contract([x.rank - 1], x, y).reshape(x.shape[:-1])


@lowers("addmm baddbmm addmv addbmm", gives=NUMBERS)
def biased(op: Call, bias: Tensor, x: Tensor, y: Tensor, beta: Any, alpha: Any) -> Tensor:
    """With a `beta` of 0, the bias is not read at all."""
    same_dtype(bias, x)
    require(y.rank > 1 or 0 not in x.shape, "PyTorch does not broadcast the bias of an empty product")
    factors = coefficient(op, alpha), coefficient(op, beta)
    product = with_vector(op, x, y) if y.rank == 1 else matmul(op, x, y)
    product = reduce("sum", [0], product) if product.rank > len(op.shape) else product
    if beta == 0:
        return compute(Term.__mul__, product, factors[0])
    if alpha == beta == 1:
        return compute(Term.__add__, product, bias, dtype=op.dtype)
    return compute(lambda x, bias, alpha, beta: x * alpha + bias * beta, product, bias, *factors)
