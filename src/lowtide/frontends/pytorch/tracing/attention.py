"""PyTorch's fused transformer layers, in simpler ops."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch.nn import functional

aten = torch.ops.aten


def wide(x: Any) -> Any:
    return x.to(torch.promote_types(x.dtype, torch.float32))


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
    if mask is None and not need_weights:  # A row that a mask leaves empty is NaN here, and zeros in that op.
        mixed = aten._scaled_dot_product_flash_attention_for_cpu(q, k, v)[0]
    else:
        scores = wide(q) @ wide(k).mT * float(q.shape[-1] ** -0.5)
        if mask is not None:
            scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -math.inf)
        weights = scores.softmax(-1).to(q.dtype)
        mixed = weights @ v
    result = functional.linear(mixed.transpose(1, 2).flatten(2), out_weight, out_bias)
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
    aten._native_multi_head_attention.default: _multi_head_attention,
    aten._transformer_encoder_layer_fwd.default: _encoder_layer,
}
