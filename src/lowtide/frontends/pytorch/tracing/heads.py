"""Brings the arguments of `scaled_dot_product_attention` into the one form that PyTorch traces as a single op.

That form is [batch, heads, tokens, width], with one batch and one width throughout, and with the width contiguous.
PyTorch breaks any other into products and a softmax, which store all of the scores.
"""

import math
from typing import Any

import torch
from torch.nn import functional

from lowtide.frontends.pytorch.layouts import why_not_plain


def _is_usual(operands: list[Any], mask: Any, enable_gqa: bool) -> bool:
    query, key, value = operands
    return (
        all(x.ndim == 4 and x.stride(-1) == 1 for x in operands)
        and all((x.shape[0], x.shape[3]) == (query.shape[0], query.shape[3]) for x in (key, value))
        and key.shape[1] == value.shape[1]
        and (enable_gqa or key.shape[1] == query.shape[1])
        and (mask is None or mask.ndim in (2, 4))
    )


def _can_be_tiled(operands: list[Any], mask: Any, is_causal: bool) -> bool:
    if any(why_not_plain(x) or x.ndim < 2 or 0 in x.shape or not isinstance(x.shape[-1], int) for x in operands):
        return False
    return mask is None or not (is_causal or mask.requires_grad or mask.ndim > max(x.ndim for x in operands))


def attend(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    """Broadcasts and flattens the batches, and pads the narrower of the keys and the values with zeros."""
    given, mask = [query, key, value], attn_mask
    if dropout_p or not _can_be_tiled(given, mask, is_causal) or _is_usual(given, mask, enable_gqa):
        return functional.scaled_dot_product_attention(
            query, key, value, mask, dropout_p, is_causal, scale=scale, enable_gqa=enable_gqa
        )
    rank, width = max(x.ndim for x in given), max(query.shape[-1], value.shape[-1])
    q, k, v = (_with_rank(x, max(rank, 4)) for x in given)
    batch = torch.broadcast_shapes(*(x.shape[:-3] for x in (q, k, v)))
    heads = max(x.shape[-3] for x in (q, k, v))
    shared = k.shape[-3] if k.shape[-3] == v.shape[-3] else heads

    def matrices(x: Any, own_heads: Any) -> Any:
        x = functional.pad(x, (0, width - x.shape[-1])) if x.shape[-1] < width else x
        x = x if x.stride(-1) == 1 else x.clone(memory_format=torch.contiguous_format)
        if x.shape[-3] not in (1, own_heads):
            x = x.repeat_interleave(own_heads // x.shape[-3], -3)
        return x.expand(*batch, own_heads, -1, -1).flatten(0, -4)

    if mask is not None:
        mask = _with_rank(mask, q.ndim)
        mask = (mask if math.prod(mask.shape[:-3]) == 1 else mask.expand(*batch, -1, -1, -1)).flatten(0, -4)
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    result = functional.scaled_dot_product_attention(
        matrices(q, heads), matrices(k, shared), matrices(v, shared), mask, 0.0, is_causal, scale=scale, enable_gqa=True
    )
    shape = [*batch, heads, query.shape[-2], value.shape[-1]]
    return result[..., : shape[-1]].reshape(shape[-rank:]).clone(memory_format=torch.contiguous_format)


def _with_rank(x: Any, rank: int) -> Any:
    return x[(None,) * (rank - x.ndim)]
