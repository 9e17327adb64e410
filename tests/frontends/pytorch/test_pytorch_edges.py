"""Ops at the values and types where torch-mlir's own lowering differs from PyTorch, and results that share memory."""

import math

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_tools import compiled, fresh  # noqa: F401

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


def test_what_cannot_be_widened_is_left_to_pytorch():
    x = torch.tensor([[200, 3], [1, 130]], dtype=torch.uint8)
    for function in (lambda x: x >= -1, lambda x: functional.max_pool2d(x[None], 2)):
        with pytest.warns(match="uint8 of .* for signed"):
            assert torch.equal(compiled(function)(x), function(x))


def test_integer_division_by_zero_raises():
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


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("count", torch.zeros(2))

    def forward(self, x):
        self.count.add_(1)
        torch._dynamo.graph_break()
        return x + self.count


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_buffer_that_another_graph_changes_does_not_stay_frozen(mode):
    with mode():
        model = compiled(Counter(), freezing=True)
        assert [model(torch.ones(2))[0].item() for _ in range(3)] == [2, 3, 4]


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.ones(9, 9).tril(-1) > 0, "scale": 0.3}])
def test_the_gradients_of_attention(options):
    def attend(q, k, v):
        return functional.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)

    inputs = [torch.randn(2, heads, 9, 16, requires_grad=True) for heads in (4, 2, 2)]
    slope = torch.randn(2, 4, 9, 16)
    got, want = (torch.autograd.grad(each(*inputs), inputs, slope) for each in (compiled(attend), attend))
    torch.testing.assert_close(got, want)
