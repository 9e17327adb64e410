"""Writes the sorting network of `tl.sort`, `tl.topk` and `tl.bitonic_merge` as loops.

Triton unrolls the network, on a block with an axis for each bit of the index, so that a GPU can exchange registers. For
4,096 elements that is 78 steps, each of which would become a nest of 12 loops. These functions make the same
comparisons in the same order, and so give the same result for NaNs, signed zeros and ties, from one step's code.
"""

import triton
import triton.language as tl
from triton.language import standard


@triton.jit
def _merge(flat: tl.tensor, stage: tl.tensor, flipped: tl.tensor) -> tl.tensor:
    """Sorts each bitonic run of 2**stage elements. It descends where the index has a bit of `flipped`."""
    index = tl.arange(0, flat.numel)
    for step in range(stage):
        distance = 1 << (stage - 1 - step)
        partner = tl.gather(flat, index ^ distance, 0)
        takes_larger = ((index & distance) != 0) != (((index | flat.numel) & flipped) != 0)
        flat = tl.where((flat > partner) != takes_larger, partner, flat)
    return flat


@triton.jit
def merge_hypercube(x: tl.tensor, stage: tl.constexpr, order: tl.constexpr) -> tl.tensor:
    """Stands in for `_bitonic_merge_hypercube`, whose order is 0 to ascend, 1 to descend and 2 to alternate."""
    flipped: tl.constexpr = 1 << stage if order == 2 else x.numel * order
    return tl.reshape(_merge(tl.reshape(x, [x.numel]), stage, flipped), x.shape)


@triton.jit
def sort_rows(x: tl.tensor, descending: tl.constexpr) -> tl.tensor:
    stages: tl.constexpr = standard._log2(x.shape[-1])
    flat = tl.reshape(x, [x.numel])
    for stage in range(1, stages + 1):
        flat = _merge(flat, stage, tl.where(stage < stages, 1 << stage, x.numel if descending else 0))
    return tl.reshape(flat, x.shape)
