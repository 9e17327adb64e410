"""ATen ops in terms of simpler ones. Those written here compute as PyTorch's CPU kernels do: narrow floats in f32,
rounded once. torch-mlir's own would round each step, or take a variance in f64.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch.nn import functional
from torch_mlir.extras.fx_decomp_util import get_decomposition_table

aten = torch.ops.aten
_NARROW = (torch.bfloat16, torch.float16)


def _wide(x: Any) -> Any:
    return x.float() if isinstance(x, torch.Tensor) and x.dtype in _NARROW else x


def _in_f32(op: Any, x: Any, *others: Any, **options: Any) -> Any:
    """A Python number is not rounded to the narrow type first."""
    tensors = [each for each in (x, *others) if isinstance(each, torch.Tensor)]
    if (
        tensors[0].dtype not in _NARROW
        or any(each.dtype != tensors[0].dtype for each in tensors)
        or options.get("dtype")
    ):
        return NotImplemented
    return op(*map(_wide, (x, *others)), **options).to(tensors[0].dtype)


def _var_mean(
    x: Any, dim: Sequence[int] | None = None, *, correction: float | None = None, keepdim: bool = False
) -> Any:
    axes = list(dim or range(x.dim()))
    if not x.dim():
        return NotImplemented
    count, mean = math.prod(x.shape[axis] for axis in axes), _wide(x).mean(axes, keepdim=True)
    deviation = _wide(x) - mean
    variance = (deviation * deviation).sum(axes, keepdim) / max(count - (1 if correction is None else correction), 0)
    return variance.to(x.dtype), mean.reshape(variance.shape).to(x.dtype)


def _powers(x: Any, axis: int, *, masked: bool = False) -> tuple[Any, Any, Any]:
    """Of a softmax: its numerators, its denominator, and what was subtracted."""
    top = x.amax(axis, keepdim=True)
    top = torch.where(top == -math.inf, 0.0, top) if masked else top
    powers = (x - top).exp()
    total = powers.sum(axis, keepdim=True)
    return powers, torch.where(total == 0, 1.0, total) if masked else total, top


def _softmax(x: Any, axis: int, half_to_float: bool) -> Any:
    if not x.numel() or not x.dim():
        return NotImplemented
    powers, total, _ = _powers(_wide(x), axis)
    return (powers * (torch.ones_like(total) / total)).to(torch.float32 if half_to_float else x.dtype).contiguous()


def _attention(
    query: Any,
    key: Any,
    value: Any,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    attn_mask: Any = None,
    scale: float | None = None,
) -> Any:
    """The results lie in memory as the kernel's do, since a view of them may follow."""
    if dropout_p:
        return NotImplemented
    key, value = (
        each.repeat_interleave(query.shape[1] // each.shape[1], 1) if each.shape[1] != query.shape[1] else each
        for each in (key, value)
    )
    scores = _wide(query) @ _wide(key).mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = torch.where(
            torch.arange(scores.shape[-2])[:, None] >= torch.arange(scores.shape[-1]), scores, -math.inf
        )
    scores = scores if attn_mask is None else scores + _wide(attn_mask)
    powers, total, top = _powers(scores, -1, masked=attn_mask is not None)
    share = torch.ones_like(total) / total
    result = (_wide(powers.to(value.dtype)) @ _wide(value) * share).to(value.dtype)
    order = sorted(range(4), key=lambda axis: -query.stride(axis))
    result = result.permute(order).contiguous().permute([order.index(axis) for axis in range(4)])
    return result, (top + total.log()).squeeze(-1).transpose(1, 2).contiguous().transpose(1, 2)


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
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3))
    q, k, v = (functional.linear(*each).unflatten(-1, (heads, -1)).transpose(1, 2) for each in parts)
    scores = _wide(q) @ _wide(k).mT * (width // heads) ** -0.5
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == 1 else mask).bool(), -math.inf)
    weights = scores.softmax(-1).to(q.dtype)
    result = functional.linear((weights @ v).transpose(1, 2).flatten(2), out_weight, out_bias)
    return result, (weights.mean(1) if average_attn_weights else weights) if need_weights else query.new_empty(0)


def _encoder_layer(x: Any, width: int, heads: int, *rest: Any) -> Any:
    """What `nn.TransformerEncoderLayer` calls for inference."""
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


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    arithmetic = [getattr(op, kind) for op in (aten.add, aten.sub, aten.mul, aten.div) for kind in ("Tensor", "Scalar")]
    others = [
        aten.pow.Tensor_Scalar,
        aten.rsub.Scalar,
        aten.sigmoid.default,
        aten.mean.dim,
        aten.avg_pool2d.default,
        aten.cumsum.default,
    ]
    return {
        **get_decomposition_table(),
        **get_decompositions([aten.gelu, aten.silu]),
        **{op: partial(_in_f32, op) for op in (*arithmetic, *others)},
        aten.var_mean.correction: _var_mean,
        aten.var.correction: lambda *given, **options: (
            both if (both := _var_mean(*given, **options)) is NotImplemented else both[0]
        ),
        aten._native_multi_head_attention.default: _multi_head_attention,
        aten._transformer_encoder_layer_fwd.default: _encoder_layer,
        aten.reciprocal.default: lambda x: torch.ones_like(x) / x,  # torch-mlir's stops at a zero.
        aten._softmax.default: _softmax,
        aten._scaled_dot_product_flash_attention_for_cpu.default: _attention,
    }
