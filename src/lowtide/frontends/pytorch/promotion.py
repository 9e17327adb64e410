"""Spells out the types that ops compute in. torch-mlir would take unsigned integers for signed ones, and would round a
narrow float after each of the steps that it makes of an op.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import disable_proxy_modes_tracing
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

from lowtide.frontends.pytorch.lowering import Unsupported

aten = torch.ops.aten
_NARROW = (torch.bfloat16, torch.float16)
_UNSIGNED = {torch.uint8: torch.int32, torch.uint16: torch.int32, torch.uint32: torch.int64}
"""With a signed type that holds every value."""
_ALSO_COMPUTING = (aten.cumsum, aten.cumprod, aten.avg_pool2d, aten.avg_pool3d, aten.floor_divide, aten.cat)
_NEVER_ROUNDING = (
    aten.where,
    aten.masked_fill,
    aten.relu,
    aten.neg,
    aten.abs,
    aten.amax,
    aten.amin,
    aten.cat,
    aten.nan_to_num,
)
_MOVING = (
    aten._to_copy,
    torch.ops.prims.convert_element_type,
    aten.full_like,
    aten.clone,
    aten._unsafe_view,
    aten.flip,
    aten.gather,
    aten.index_select,
    aten.repeat,
)
_MOVING_THE_FIRST = (aten.index, aten.embedding, aten.slice_scatter, aten.constant_pad_nd)


def wide(x: Any) -> Any:
    return x.float() if isinstance(x, torch.Tensor) and x.dtype in _NARROW else x


def _widened(op: Any, otherwise: Callable[..., Any] | None, *arguments: Any, **options: Any) -> Any:
    dtypes = {x.dtype for x in tree_leaves(arguments) if isinstance(x, torch.Tensor)}
    rounds = op.overloadpacket not in _NEVER_ROUNDING and "dtype" not in options and not dtypes.isdisjoint(_NARROW)
    numbers = (x for x in arguments if type(x) is int and torch.Tag.pointwise in op.tags)
    wraps = any(not 0 <= x <= torch.iinfo(each).max for x in numbers for each in dtypes & _UNSIGNED.keys())
    if not wraps and (rounds or not dtypes.isdisjoint(_UNSIGNED)):
        with disable_proxy_modes_tracing():
            models = op(*arguments, **options)
        rounds = rounds and tree_leaves(models)[0].is_floating_point()  # A comparison rounds its number instead.
        wider = _UNSIGNED | dict.fromkeys(_NARROW * rounds, torch.float32)
        if not dtypes.isdisjoint(wider):
            results = op(
                *tree_map_only(torch.Tensor, lambda x: x.to(wider.get(x.dtype, x.dtype)), arguments), **options
            )
            return tree_map(lambda result, model: result.to(model.dtype), results, models)
    return otherwise(*arguments, **options) if otherwise else NotImplemented


def _cast(x: Any, dtype: Any) -> Any:
    return x.to(_UNSIGNED[dtype]).to(dtype) if x.is_floating_point() and dtype in _UNSIGNED else NotImplemented


def promoting(table: Mapping[Any, Callable[..., Any]]) -> dict[Any, Callable[..., Any]]:
    """The decompositions, behind one that widens the operands of any op that computes."""
    names = (name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    ops = (getattr(getattr(aten, packet), overload or "default") for packet, _, overload in names)
    computing = (
        op
        for op in ops
        if op.overloadpacket in _ALSO_COMPUTING or {torch.Tag.pointwise, torch.Tag.reduction} & {*op.tags}
        if not op._schema.is_mutable and op.overloadpacket not in _MOVING
    )
    widening = {op: partial(_widened, op, table.get(op)) for op in computing}
    return {**table, **widening, torch.ops.prims.convert_element_type.default: _cast}


def check_signs(node: Any) -> None:
    """What is still unsigned after `promoting` may only be moved or cast."""
    packet = getattr(node.target, "overloadpacket", None)
    if packet is not None and not node.target.is_view and packet not in _MOVING:
        for each in node.all_input_nodes[packet in _MOVING_THE_FIRST :]:
            if (dtype := getattr(each.meta.get("val"), "dtype", None)) in (*_UNSIGNED, torch.uint64):
                raise Unsupported(f"torch-mlir would take the {dtype} of {node.target} for signed")
