"""Scaled dot-product attention and its gradients, each of which stays one op for the passes that follow."""

from collections.abc import Sequence
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import constant_attribute
from lowtide.dialects.core import Value
from lowtide.frontends.pytorch.layouts import FLOATS, Shape
from lowtide.frontends.pytorch.lowerings.elements import working
from lowtide.frontends.pytorch.lowerings.function import TYPES, require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, moving, quotient
from lowtide.rewrite.dynamic_tensors import empty, reshaped, tensor_type


@lowers("_scaled_dot_product_flash_attention_for_cpu", gives=FLOATS)
def attention(
    op: Call, query: Tensor, key: Tensor, value: Tensor, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Tensor]:
    results = [((*query.shape[:3], value.shape[3]), op.dtype), (query.shape[:3], working(op.dtype))]
    return _attention(op, [query, key, value], results, dropout, is_causal, mask, scale)


@lowers("_scaled_dot_product_flash_attention_for_cpu_backward", gives=FLOATS)
def attention_backward(
    op: Call, gradient: Tensor, query: Tensor, key: Tensor, value: Tensor, result: Tensor, logarithm: Tensor, *rest: Any
) -> list[Tensor]:
    results = [(query.shape, op.dtype), *((x.shape, working(op.dtype)) for x in (key, value))]
    return _attention(op, [query, key, value, result, logarithm, gradient], results, *rest)


def _attention(
    op: Call,
    inputs: Sequence[Tensor],
    results: Sequence[tuple[Shape, Any]],
    dropout: float,
    is_causal: bool,
    mask: Tensor | None,
    scale: Any,
) -> list[Tensor]:
    """Heads that share their keys become an axis of their own, along which the keys have size 1."""
    f, (query, key, value, *saved) = op.f, inputs
    same_dtype(query, key, value)
    static(dropout, scale or 0)
    require(not dropout and 0 not in (*query.shape, *key.shape), "it has dropout, or no elements")
    require(not mask or mask.dtype in (query.dtype, working(query.dtype)), "its mask is of another dtype")
    (batch, heads, *_), shared = query.shape, key.shape[1]
    outer = batch, shared, quotient(heads, shared)

    def matrices(shape: Shape, dtype: Any) -> tuple[Any, Any]:
        """Unlike other tensors of the IR, they keep their last axes even if those have size 1."""
        own = shape[0], *((shape[1], 1) if shape[1] in (1, shared) else outer[1:])
        sizes = [*(f.size(own[axis]) for axis in moving(outer)), *map(f.size, shape[2:])]
        return tensor_type(sizes, TYPES[dtype]), sizes

    def operand(x: Tensor) -> Value:
        stored, (type, sizes) = x.stored(), matrices(x.shape, x.dtype)
        return stored if stored.type == type else reshaped(f.b, stored, type, sizes)

    masks = [mask.reshape([*[1] * (4 - mask.rank), *mask.shape])] if mask else []
    groups = [[*map(operand, (*inputs, *masks))], outputs := [empty(f.b, *matrices(*each)) for each in results]]
    stated = None if scale is None else constant_attribute(scale, types.f64)
    flags = {"causal": is_causal or None, "backward": bool(saved) or None}
    values = f.b.op("linalg_ext.attention", groups, [each.type for each in outputs], scale=stated, **flags).results
    return [Tensor.of(f, reshaped(f.b, x, *f.type_of(*each)), each[1], each[0]) for x, each in zip(values, results)]
