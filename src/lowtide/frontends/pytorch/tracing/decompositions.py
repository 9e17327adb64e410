"""The ops that are traced as simpler ones. Like the table of lowerings, this is an allow-list that tests must cover.

An op that the table lowers by itself is not listed: tracing a decomposition takes longer than lowering it.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from lowtide.frontends.pytorch.layouts import DTYPES, FLOATS, NUMBERS, WIDE_FLOATS, size_of, why_not_plain
from lowtide.frontends.pytorch.private import get_decompositions, overloads, tree_leaves
from lowtide.frontends.pytorch.tracing import attention, composites

_OF_FLOATS = """
    _euclidean_dist _log_softmax_backward_data _prelu_kernel _prelu_kernel_backward _weight_norm_interface
    affine_grid_generator binary_cross_entropy_backward binary_cross_entropy_with_logits celu col2im dist elu
    elu_backward glu glu_backward hardsigmoid hardsigmoid_backward hardswish hardswish_backward
    huber_loss huber_loss_backward im2col leaky_relu leaky_relu_backward linspace log_sigmoid_backward
    log_sigmoid_forward logaddexp logaddexp2 logit_backward logspace max_unpool2d max_unpool3d mish mish_backward
    mse_loss mse_loss_backward native_dropout_backward nll_loss2d_backward nll_loss2d_forward nll_loss_backward
    nll_loss_forward reflection_pad1d_backward reflection_pad2d_backward reflection_pad3d_backward renorm smooth_l1_loss
    smooth_l1_loss_backward soft_margin_loss soft_margin_loss_backward softplus softplus_backward
"""
_OF_NUMBERS = """
    isin.Tensor_Scalar isin.Tensor_Tensor linalg_cross mvlgamma reflection_pad1d reflection_pad2d reflection_pad3d
    replication_pad1d replication_pad2d replication_pad3d threshold trace
"""
_OF_ANY = """
    _chunk_cat _unsafe_masked_index _unsafe_masked_index_put_accumulate addr alias_copy aminmax as_strided_copy
    block_diag channel_shuffle count_nonzero count_nonzero.dim_IntList deg2rad diag_embed diagonal_backward
    diagonal_copy expand_copy eye eye.m heaviside index_fill.int_Scalar index_fill.int_Tensor isneginf isposinf
    ldexp.Tensor logit logsumexp nan_to_num nansum narrow_copy permute_copy pixel_shuffle pixel_unshuffle rad2deg roll
    rot90 select_backward sinc slice_backward special_entr special_xlog1py split_with_sizes_copy squeeze_copy
    squeeze_copy.dim squeeze_copy.dims stack t_copy take transpose_copy.int tril tril_indices triu triu_indices
    unbind_copy.int unfold_backward unfold_copy unsafe_split.Tensor unsafe_split_with_sizes unsqueeze_copy view_copy
    xlogy.Scalar_Other xlogy.Scalar_Self xlogy.Tensor
"""


def _only_for(dtypes: frozenset[Any], decompose: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps the op whole for other dtypes, of its first tensor or its result. PyTorch then runs it, or raises.

    The same goes for an empty input, which many of eager's kernels treat as a special case.
    """

    def guarded(*arguments: Any, **options: Any) -> Any:
        tensors = [each for each in tree_leaves((arguments, options)) if isinstance(each, torch.Tensor)]
        kinds = [*(x.dtype for x in tensors[:1]), options.get("dtype") or torch.float32]
        is_empty = any(0 in map(size_of, x.shape) for x in tensors[:1])
        if any(map(why_not_plain, tensors)) or is_empty or not all(kind in dtypes for kind in kinds):
            return NotImplemented
        return decompose(*arguments, **options)

    return guarded


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    groups = (
        (FLOATS, get_decompositions(overloads(_OF_FLOATS)) | composites.OF_FLOATS | attention.DECOMPOSITIONS),
        (WIDE_FLOATS, get_decompositions(overloads("special_log_ndtr"))),
        (NUMBERS, get_decompositions(overloads(_OF_NUMBERS))),
        (DTYPES, get_decompositions(overloads(_OF_ANY)) | composites.OF_ANY),
    )
    return {op: _only_for(dtypes, decompose) for dtypes, table in groups for op, decompose in table.items()}
