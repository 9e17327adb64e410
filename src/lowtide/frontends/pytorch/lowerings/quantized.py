"""Products of quantized matrices. Each is written as the arithmetic that it means, and `tensor` keeps it narrow."""

import torch

from lowtide.dialects import types
from lowtide.frontends.pytorch.layouts import FLOATS
from lowtide.frontends.pytorch.levels import ZEROS
from lowtide.frontends.pytorch.lowerings.elements import compute, expect_all, full, to, working
from lowtide.frontends.pytorch.lowerings.function import MISFIT, require
from lowtide.frontends.pytorch.lowerings.products import matmul
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, gathered, generic
from lowtide.intervals import Interval
from lowtide.rewrite.terms import Term

_ACTIVATIONS = FLOATS - {torch.float64}
_BLOCKS = {"AVX512": 64, "AVX2": 32}
"""PyTorch packs 4-bit weights in blocks of this many rows, by the kernels that it runs on this CPU."""


def expect_levels(x: Tensor, levels: Interval) -> None:
    problem = "a frozen weight has values beyond those that it was compiled for"
    expect_all(lambda x: ((x >= levels.low) & (x <= levels.high)).cast(types.i32, signed=False), x, problem=problem)


def with_levels(x: Tensor, levels: Interval | None) -> Tensor:
    """Returns a weight as a formula that shows the interval of its values."""
    if levels is None:
        return x
    if levels == ZEROS:
        return full(x.f, x.shape, 0, x.dtype)
    return generic(lambda x, _: [x.apply("arith.maxsi", levels.low).apply("arith.minsi", levels.high)], [x], [x.dtype])[
        0
    ]


@lowers("_int_mm", gives={torch.int32})
def integers(op: Call, x: Tensor, y: Tensor) -> Tensor:
    require(x.dtype in (torch.int8, torch.uint8) and y.dtype is torch.int8, "its arguments are not bytes")
    return matmul(op, to(x, torch.int32), to(y, torch.int32))


@lowers("_weight_int8pack_mm", gives=_ACTIVATIONS)
def with_bytes(op: Call, x: Tensor, weights: Tensor, scales: Tensor) -> Tensor:
    same_dtype(x, scales)
    require(weights.dtype is torch.int8 and scales.shape == weights.shape[:1], MISFIT)
    return compute(Term.__mul__, matmul(op, x, to(weights, x.dtype).permute([1, 0])), scales)


@lowers("_weight_int4pack_mm_for_cpu", gives=_ACTIVATIONS)
def with_nibbles(op: Call, x: Tensor, packed: Tensor, group: int, parameters: Tensor) -> Tensor:
    (rows, depth), block = (op.shape[1], x.shape[1]), _BLOCKS.get(torch.backends.cpu.get_cpu_capability(), 0)
    require(block, "Lowtide does not know how PyTorch packs its weights on this CPU")
    same_dtype(x, parameters)
    static(rows, depth, group)
    require(
        group in (32, 64, 128, 256) and depth % group == 0 and rows % 16 == 0, "PyTorch has no kernel for its sizes"
    )
    require(packed.shape == (rows, depth // 2) and parameters.shape == (depth // group, rows, 2), MISFIT)
    shape = (rows, depth // group, group)

    def parameter(which: int) -> Tensor:
        return gathered(op.f, (*shape[:2], 1), x.dtype, lambda at: parameters.at([at[1], at[0], op.f.index(which)]))

    levels = _unpacked(packed.reshape([rows * depth // 2]), rows, depth, block).reshape(shape)

    def weight(level: Term, scale: Term, offset: Term) -> Term:
        return (level - 8).convert("arith.sitofp", types.f32) * scale + offset

    weights = compute(weight, levels, parameter(0), parameter(1), dtype=torch.float32).reshape([rows, depth])
    return matmul(op, to(x, working(x.dtype)), weights.permute([1, 0]))


def _unpacked(packed: Tensor, rows: int, depth: int, block: int) -> Tensor:
    """A byte holds a row in its low bits, and in its high ones the row half a block on.

    In a last block that is not whole, it holds two neighbouring rows.
    """
    whole = rows - rows % block

    def level(at: list[Term]) -> Term:
        row, step = at
        own = row.apply("arith.remui", block)
        start, half = (row - own) * (depth // 2), own.apply("arith.divui", block // 2)
        byte = start + step * (block // 2) + own.apply("arith.remui", block // 2)
        if whole < rows:
            byte = (row < whole).choose(byte, start + step * ((rows - whole) // 2) + own.apply("arith.divui", 2))
            half = (row < whole).choose(half, own.apply("arith.remui", 2))
        return (packed.at([byte]) >> (half * 4).cast(types.i8)) & 15

    return gathered(packed.f, (rows, depth), torch.int8, level)
