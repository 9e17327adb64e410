"""Ops at awkward values and types, errors, and results that share memory."""

import math
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_tools import assert_close, asserting, compiled

from lowtide.codegen.memory.places import Places

pytestmark = pytest.mark.filterwarnings("error:Lowtide leaves")

ANY = """
    -x; x.abs(); x.sign(); x.trunc(); x == x; x >= x; x == 200; x < 250; x / 255; x * 0.5; x - 1.5; x % 3; x // 3
    x // y; x % y; x.fmod(y); x**2; x**3; x.maximum(y); x.minimum(y); x.clamp(2, 6); x.clamp(min=y); x.isfinite()
    x.argmax(1); x.argmin(); x.max(1)[1]; x.min(0)[0]; x.roll(len(x) + 1, 1); x.roll(-2); x.bool(); x.double()
    torch.cat([x, y.float()]); torch.where(x > y, x, y.float()); (y.float().nan_to_num(0, 0, 0) % 250).to(torch.uint8)
    x + torch.full_like(x, 3).sign(); x + torch.full_like(x, 3) % 2; x * (torch.full_like(x, 3) < 0)
"""
FLOATS = """
    x // 0.1; x**0.5 if x.itemsize > 2 else x; functional.relu6(x); functional.hardsigmoid(x); x.logaddexp(y)
    x.nan_to_num(); x * torch.tensor(65536.0); functional.normalize(y[:, 5:]); y[:, 5:].norm(dim=1)
    functional.max_pool2d(x[None, None], 2, return_indices=True)[1]
    functional.max_pool2d(y[None, None], (2, 1), return_indices=True)[1]
"""
VALUES = {
    torch.float32: [math.nan, math.inf, -math.inf, 3e9, 0, -0.0, 1, -1, 0.1, -2.5, 7, 300, -400],
    torch.float16: [math.nan, math.inf, -math.inf, 0, -0.0, 1, -1, 0.25, -2.5, 7, 300, -400],
    torch.uint8: [1, 2, 7, 127, 128, 200, 255],
    torch.int64: [1, -1, 2, -7, 200, 2**31 - 1, 2**53 + 1, -(2**62) - 3],
}


@pytest.mark.parametrize("dtype", VALUES, ids=str)
def test_every_pair_of_awkward_values(dtype):
    text = ANY + (FLOATS if dtype.is_floating_point else "x.sum(); x.cumsum(1); ~x; x >> 2")
    expressions = [each.strip() for each in text.replace("\n", ";").split(";") if each.strip()]
    function = eval(f"lambda x, y: [{', '.join(expressions)}]")
    row = torch.tensor(VALUES[dtype], dtype=dtype)
    x, y = torch.stack([row.roll(n) for n in range(len(row))]), row.repeat(len(row), 1)
    for expression, got, want in zip(expressions, compiled(function)(x, y), function(x, y), strict=True):
        torch.testing.assert_close(got, want, equal_nan=True, msg=lambda text: f"{expression}: {text}")  # noqa: B023


def _tensor(*elements, dtype=None):
    return torch.tensor(elements, dtype=dtype)


def _nearest(x):
    return functional.interpolate(x, scale_factor=1.2)


_EXACT = {
    "comparisons with a fraction": (lambda x: [x == 0.1, x != 0.1, x < 0.1, x <= 0.1, x > 0.1, x >= 0.1], _tensor(0.1)),
    "uint8": (lambda x: [x >= -1, x.amax(), x // 3], _tensor(200, 3, 130, dtype=torch.uint8)),
    "weighted bags": (
        partial(functional.embedding_bag, mode="sum", per_sample_weights=_tensor([10.0, 100])),
        _tensor([0, 1]),
        _tensor([1.0], [2]),
    ),
    "a sum of bools": (lambda x, i: x.scatter_add(0, i, ~x.expand(2)), _tensor(False), _tensor(0, 0)),
    "a long sum of bf16": (
        lambda x, i: x.scatter_add(0, i, x.new_ones(1000)),
        _tensor(0, dtype=torch.bfloat16),
        torch.zeros(1000, dtype=torch.int64),
    ),
    "logcumsumexp": (lambda x: x.logcumsumexp(0), _tensor(89.0, 1)),
    "softmax without axes": (lambda x: x.softmax(0), torch.tensor(3.0)),
    "nearest by a fraction": (_nearest, torch.arange(196.0).view(1, 1, 14, 14)),
    "no fused multiply-add between ops": (lambda x, y: x * y + x, *torch.randn(2, 999)),
}


@pytest.mark.parametrize("name", _EXACT)
def test_the_result_is_exactly_eagers(name):
    function, *arguments = _EXACT[name]
    assert_close(compiled(lambda *xs: function(*xs))(*arguments), function(*arguments), 0)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_scale_that_eager_may_ignore_is_left_to_it(dynamic):
    x = torch.arange(16.0).view(1, 1, 4, 4)
    with pytest.warns(match="upsample_nearest2d"):
        assert torch.equal(compiled(_nearest, dynamic, strict=False)(x), _nearest(x))


@pytest.mark.parametrize("offset", [0, 5])
@pytest.mark.parametrize("first", [lambda x: x, lambda x: (x * 2)[3:]])
def test_as_strided_sees_the_storage_that_a_scatter_copies(first, offset):
    def function(x):
        return torch.slice_scatter(first(x), torch.ones(2), 0, 1, 3).as_strided((3,), (1,), offset) + 0

    with pytest.warns(match="an `as_strided` reads its storage"):
        for x in (torch.arange(20.0)[4:14], torch.arange(20.0)[2:12]):
            assert torch.equal(compiled(function, strict=False)(x), function(x))


def test_pooling_a_nan_and_going_back():
    x = _tensor([[1, math.nan, 3]]).requires_grad_()
    values, indices = compiled(lambda x: functional.adaptive_max_pool2d(x, (1, 2), True))(x)
    assert indices.flatten().tolist() == [1, 1]
    assert torch.autograd.grad(values.sum(), x)[0].flatten().tolist() == [0, 2, 0]


def test_a_gradient_with_no_memory_is_zeros():
    x = torch.randn(5000, requires_grad=True)
    compiled(lambda x: x.sin())(x).sgn().sum().backward()
    assert not x.grad.any()


def test_saved_tensors_that_come_back_with_other_strides():
    x, w = torch.randn(2, 9, 7).requires_grad_().unbind()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: x.mT.contiguous(), lambda x: x.mT):
        y = compiled(lambda x, w: (x @ w.t()).sin())(x, w)
    assert_close(torch.autograd.grad(y.sum(), x), torch.autograd.grad((x @ w.t()).sin().sum(), x))


def test_argmax_needs_no_temporary_of_the_inputs_size(monkeypatch):
    sizes, take = [], Places.take
    monkeypatch.setattr(Places, "take", lambda self, size, *ops: sizes.append(size) or take(self, size, *ops))
    x = torch.zeros(9_500_000, dtype=torch.int8).index_fill(0, _tensor(7_654_321, 9_000_000), 1)
    assert compiled(lambda x: x.argmax())(x) == 7_654_321
    assert 0 < sum(sizes) < 10_000


def test_an_assertion_is_kept():
    assert compiled(asserting)(_tensor(1.0)) == 2
    with pytest.raises(RuntimeError, match="a negative element"):
        compiled(asserting)(_tensor(-1.0))
    with pytest.raises(RuntimeError, match="single nonzero value"):
        compiled(lambda x: torch._assert_async(x > 0) or x + 1)(_tensor(-1.0))


def test_an_index_out_of_range_is_pytorchs_own_error():
    with pytest.raises(IndexError, match="index out of range in self"):
        compiled(nn.Embedding(5, 4))(_tensor(1, 5))
    with pytest.raises(IndexError):
        compiled(lambda x, at: x[at][0])(torch.ones(3), _tensor(1, 3))


def test_integer_division_by_zero_raises():
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x: x // 0)(_tensor(5, -7))
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        compiled(lambda x, y: x // y)(torch.tensor([1, 2]), torch.tensor([1, 0]))


@pytest.mark.parametrize("wrong", [3, -1])
def test_a_class_out_of_range_raises(wrong):
    function, x = compiled(lambda x: functional.one_hot(x, num_classes=3)), torch.tensor([[2, 0], [1, 1]]).t()
    assert torch.equal(function(x), functional.one_hot(x, 3))
    x[1, 0] = wrong
    with pytest.raises((IndexError, RuntimeError), match="out of"):
        function(x)


def test_views_that_cross_a_graph_break():
    def function(x):
        y = x * 2
        row, heads = y[0], (x + 1)[:, :4].view(3, 2, 2).transpose(0, 1)
        torch._dynamo.graph_break()
        row.add_(100)
        return y, heads.transpose(0, 1).view(3, 4)

    x = torch.randn(3, 12)
    torch.testing.assert_close(compiled(function)(x), function(x))
