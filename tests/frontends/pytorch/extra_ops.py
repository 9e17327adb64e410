"""Calls that `op_db` does not make, in its own form, so that every row of the table is reached by the same checks."""

from functools import partial

import torch
from torch import nn
from torch.nn import functional
from torch.testing import make_tensor
from torch.testing._internal.common_dtype import all_types_and, floating_types_and
from torch.testing._internal.opinfo.core import OpInfo, SampleInput
from torch_tools import asserting

aten = torch.ops.aten


def _op(name, function, *shapes, dtypes=None, has_slopes=True):
    def samples(op, device, dtype, requires_grad, **_):
        x, *others = map(partial(make_tensor, dtype=dtype, device=device, low=-4, high=9, exclude_zero=True), shapes)
        yield SampleInput(x, args=tuple(others))

    dtypes = dtypes or all_types_and(torch.bool, torch.bfloat16)
    return OpInfo(f"extra.{name}", op=function, dtypes=dtypes, sample_inputs_func=samples, supports_autograd=has_slopes)


_of_floats = partial(_op, dtypes=floating_types_and(torch.bfloat16))


def _with_numbers(x):
    tests = aten.eq(x, 3), aten.ne(x, 0.1), aten.lt(x, 2), aten.le(x, -1), aten.gt(x, 2.5), aten.ge(x, 1)
    sums = aten.add.Scalar(x, 2), aten.sub.Scalar(x, 2, 3), aten.rsub.Scalar(x, 7), aten.mul.Scalar(x, 0.3)
    quotients = aten.div.Scalar(x, 7), aten.div.Scalar_mode(x, -3, rounding_mode="floor"), aten.true_divide(x, x + 20)
    rests = aten.remainder.Scalar(x, -3), aten.fmod.Scalar(x, 3), aten.remainder.Scalar_Tensor(7, x), 2 ** x.abs()
    bounds = x.clamp_min(1), x.clamp_max(2), x.clamp(0, 3), x.copysign(-1), x**2, x**3, x // 2
    return tests, sums, quotients, rests, bounds, torch.xlogy(2, x), torch.xlogy(x, 2), torch.isin(x, 3)


def _bits(x, y):
    y = y & 7
    shifts = x << y, x >> y, x << 2, x >> 1, x.bitwise_left_shift(3), x.bitwise_right_shift(2)
    shifts += x.bitwise_left_shift(y), x.bitwise_right_shift(y), x.lcm(y), x.gcd(y)
    return shifts, x | 5, x ^ 9, x.to(torch.uint8) >> 1, x.to(torch.uint8) > 130, x.to(torch.int8) // -3


def _rare_overloads(x):
    places = torch.tensor([[0, 2, 0], [1, 1, 2]])
    copies = aten.squeeze_copy.dims(x[None], [0]), aten.unsafe_split_with_sizes(x, [1, 2])
    return copies, (x > -3).all((0, 1)), x.median(), aten.scatter.value_reduce(x, 0, places, 2, reduce="add")


def _paddings(x):
    pad, amounts = functional.pad, (1, 2, 0, 1, 2, 1)
    return [pad(x.flatten(0, 3 - n), amounts[: 2 * n], mode) for n in (1, 2, 3) for mode in ("reflect", "replicate")]


def _bags(table, weights):
    indices, offsets = torch.tensor([4, 0, 0, 2, 1, 3, 1]), torch.tensor([0, 3, 3, 6])
    bag = partial(functional.embedding_bag, indices, table)
    return (
        bag(offsets, mode="sum", per_sample_weights=weights, padding_idx=1),
        bag(offsets, mode="mean", padding_idx=0),
        bag(torch.tensor([0, 2, 7]), mode="sum", include_last_offset=True),
    )


def _attention(q, k, v, **options):
    return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


def _optimizer_steps(x, y):
    xs, ys, sizes = [x, x[0]], [y, y[1]], [y.abs() + 1, y[0].abs() + 1]
    on = lambda name, *given, **options: getattr(torch, f"_foreach_{name}")(*given, **options)  # noqa: E731
    return [
        *(on(name, xs, ys) for name in ("add", "sub", "mul", "div", "maximum")),
        *(on(name, xs, 0.3) for name in ("add", "sub", "mul", "div")),
        *(on(name, sizes) for name in ("neg", "sqrt", "reciprocal", "norm")),
        *(on(name, xs, ys, sizes, 0.3) for name in ("addcmul", "addcdiv")),
        on("addcdiv", xs, ys, sizes, [0.3, 2]),
        *(on(name, xs, [3, 4]) for name in ("mul", "div")),
        *(on(name, xs, y[0, 0], **options) for name, options in (("mul", {}), ("add", {"alpha": 2}))),
        on("pow", xs, 2),
        on("pow", 0.9, xs),
        on("lerp", xs, ys, 0.1),
        x.clone().addcdiv_(y, sizes[0], value=y[0, 0]),
    ]


def _packed_products(x, w, scales):
    levels, each = (w.float() * 14).to(torch.int8), scales[0, :, 0].contiguous()
    return (
        torch._int_mm(levels[:5], levels.t()),
        aten._weight_int8pack_mm(x.contiguous(), levels.contiguous(), each),
        aten._weight_int4pack_mm_for_cpu(x.contiguous(), _NIBBLES, 32, scales.contiguous()),
    )


torch.manual_seed(0)
_LAYER = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True).eval().requires_grad_(False)
_NIBBLES = aten._convert_weight_to_int4pack_for_cpu(torch.randint(16, (80, 64), dtype=torch.int32), 1)
_MASK = torch.ones(5, 7).tril(-1) > 0
_HEADS = (2, 4, 5, 8), (2, 2, 7, 8), (2, 2, 7, 8)


def _fused_layers(x):
    attention = _LAYER.self_attn
    weights = attention.in_proj_weight, attention.in_proj_bias, *attention.out_proj.parameters()
    rest = [each for part in (_LAYER.norm1, _LAYER.norm2, _LAYER.linear1, _LAYER.linear2) for each in part.parameters()]
    return (
        aten._native_multi_head_attention(x, x, x, 8, 2, *weights, _MASK[3:, :5], True, True, 1),
        aten._transformer_encoder_layer_fwd(x, 8, 2, *weights, True, False, 1e-5, *rest),
    )


EXTRA_OPS = [
    _op("numbers", _with_numbers, (3, 19)),
    _op("bits", _bits, (3, 19), (19,), has_slopes=False),
    _op("assert", lambda x: asserting(x.abs()), (3, 4)),
    _op("bitcast", lambda x: x.view({2: torch.int16, 4: torch.int32, 8: torch.float64}[x.itemsize]) > 0, (3, 4)),
    _op("fill", lambda x, y: (x.clone().fill_(y), x.new_tensor([1, 0]) + y, x.clone().copy_(y)), (3, 4), ()),
    _op("rare_overloads", _rare_overloads, (3, 5), has_slopes=False),
    _of_floats("paddings", _paddings, (2, 3, 4, 5)),
    _of_floats("grid", lambda x: functional.affine_grid(x, [2, 3, 4, 5], align_corners=False), (2, 2, 3)),
    _op("distances", torch.cdist, (30, 4), (27, 4), dtypes=floating_types_and(), has_slopes=False),
    _of_floats("bags", _bags, (5, 19), (7,)),
    _of_floats("causal", partial(_attention, is_causal=True), *_HEADS),
    _of_floats("masked", partial(_attention, attn_mask=_MASK, scale=0.3), *_HEADS),
    _of_floats("dropout", lambda x: functional.dropout(x.t(), 0.3), (5, 19)),
    _of_floats("weight_norm", lambda x, y: torch._weight_norm(x, y, 0), (3, 4), (3, 1), has_slopes=False),
    _of_floats("optimizers", _optimizer_steps, (3, 19), (3, 19), has_slopes=False),
    _of_floats("packed_products", _packed_products, (3, 64), (80, 64), (2, 80, 2), has_slopes=False),
    _op("fused_layers", _fused_layers, (2, 5, 8), dtypes=floating_types_and(), has_slopes=False),
]
