"""Scaled dot-product attention, which stays one op for the passes that follow."""

from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import constant_attribute
from lowtide.frontends.pytorch.layouts import FLOATS
from lowtide.frontends.pytorch.lowerings.elements import working
from lowtide.frontends.pytorch.lowerings.function import TYPES, require
from lowtide.frontends.pytorch.lowerings.table import Call, lowers, same_dtype, static
from lowtide.frontends.pytorch.lowerings.tensors import Tensor, moving, quotient
from lowtide.rewrite.dynamic_tensors import empty, reshaped, tensor_type


@lowers("_scaled_dot_product_flash_attention_for_cpu", gives=FLOATS)
def attention(
    op: Call, query: Tensor, key: Tensor, value: Tensor, dropout: float, is_causal: bool, mask: Any, scale: Any
) -> list[Tensor]:
    """Heads that share their keys become an axis of their own, along which the keys are broadcast."""
    same_dtype(query, key, value)
    static(dropout, scale or 0)
    require(not dropout and 0 not in (*query.shape, *key.shape), "it has dropout, or no elements")
    require(not mask or mask.dtype in (query.dtype, working(query.dtype)), "its mask is of another dtype")
    f, (batch, heads, rows, _), (_, shared, columns, _) = op.f, query.shape, key.shape
    outer = batch, shared, quotient(heads, shared)

    def matrices(shape: Any, dtype: Any) -> tuple[Any, Any]:
        sizes = [*(f.size(outer[axis]) for axis in moving(outer)), *map(f.size, shape)]
        return tensor_type(sizes, TYPES[dtype]), sizes

    def operand(x: Tensor) -> Any:
        """Unlike other tensors of the IR, it keeps its last two axes even if they have size 1."""
        stored, (type, sizes) = x.stored(), matrices(x.shape[3:], x.dtype)
        return stored if stored.type == type else reshaped(f.b, stored, type, sizes)

    inputs = [query.reshape([*outer, *query.shape[2:]])]
    inputs += [x.placed([*outer, *x.shape[2:]], [0, 1, 3, 4]) for x in (key, value)]
    if mask:
        mask = mask.reshape([*[1] * (4 - mask.rank), *mask.shape])
        mask = mask.reshape([mask.shape[0], *(outer[1:] if mask.shape[1] != 1 else (1, 1)), *mask.shape[2:]])
        inputs.append(mask.expand((*outer, rows, columns)))
    results = [((rows, value.shape[3]), op.dtype), ((rows,), working(op.dtype))]
    outputs = [empty(f.b, *matrices(*each)) for each in results]
    stated = None if scale is None else constant_attribute(scale, types.f64)
    groups, kinds = [[*map(operand, inputs)], outputs], [each.type for each in outputs]
    values = f.b.op("linalg_ext.attention", groups, kinds, scale=stated, causal=is_causal or None).results
    shapes = [((batch, heads, *shape), dtype) for shape, dtype in results]
    return [Tensor.of(f, reshaped(f.b, x, *f.type_of(*each)), each[1], each[0]) for x, each in zip(values, shapes)]
