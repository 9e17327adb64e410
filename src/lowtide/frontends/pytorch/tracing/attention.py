"""The gradient of attention, and PyTorch's fused transformer layers, in simpler ops."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


def wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _for_each_head(query: Any, *shared: Any) -> list[Any]:
    heads = query.shape[1]
    return [each if each.shape[1] == heads else each.repeat_interleave(heads // each.shape[1], 1) for each in shared]


def _scale(query: Any, scale: float | None) -> float:
    return float(query.shape[-1] ** -0.5) if scale is None else scale


def _scores(query: Any, key: Any, is_causal: bool, mask: Any, scale: float | None) -> Any:
    scores = wide(query) @ wide(key).mT * _scale(query, scale)
    if is_causal:
        rows, columns = map(torch.arange, scores.shape[-2:])
        scores = torch.where(rows[:, None] >= columns, scores, -math.inf)
    return scores if mask is None else scores + wide(mask)


def _stored_by_token(x: Any) -> Any:
    return x.transpose(1, 2).contiguous().transpose(1, 2)


def _attention_backward(
    slope: Any,
    query: Any,
    key: Any,
    value: Any,
    result: Any,
    log_total: Any,
    dropout_p: float,
    is_causal: bool,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    if dropout_p:
        return NotImplemented
    keys, values = _for_each_head(query, key, value)
    weights, slope = (_scores(query, keys, is_causal, attn_mask, scale) - log_total[..., None]).exp(), wide(slope)
    scores = weights * (slope @ wide(values).mT - (slope * wide(result)).sum(-1, keepdim=True)) * _scale(query, scale)
    slopes = scores @ wide(keys), scores.mT @ wide(query), weights.mT @ slope
    shared = (each.unflatten(1, (x.shape[1], -1)).sum(2).to(x.dtype) for each, x in zip(slopes, (query, key, value)))
    return tuple(map(_stored_by_token, shared))


def _multi_head_attention(
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    qkv_weight: Any,
    qkv_bias: Any,
    out_weight: Any,
    out_bias: Any,
    mask: Any = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> Any:
    """What `nn.MultiheadAttention` calls for inference. The mask says what to leave out: keys, if its type is 1."""
    if not query.numel():
        return NotImplemented
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts)
    scores = _scores(q, k, is_causal=False, mask=None, scale=None)
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -math.inf)
    weights = scores.softmax(-1).to(q.dtype)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_attn_weights else weights) if need_weights else query.new_empty(0)


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference."""
    if not x.numel():
        return NotImplemented
    attention, (use_gelu, norm_first, eps), norms, linears = rest[:4], rest[4:7], rest[7:11], rest[11:15]
    mask, mask_type = (*rest[15:], None, None)[:2]

    def attend(y: Any) -> Any:
        return _multi_head_attention(y, y, y, width, heads, *attention, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed(y: Any) -> Any:
        return functional.linear(
            (functional.gelu if use_gelu else functional.relu)(functional.linear(y, *linears[:2])), *linears[2:]
        )

    for step, (weight, bias) in ((attend, norms[:2]), (feed, norms[2:])):
        norm = partial(functional.layer_norm, normalized_shape=(width,), weight=weight, bias=bias, eps=eps)
        x = x + step(norm(x)) if norm_first else norm(x + step(x))
    return x


DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: _attention_backward,
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
