"""`torch.compile(model, backend="lowtide")`"""

import copy
import warnings

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_mlir import fx
from torch_tools import compiled, fresh  # noqa: F401

import lowtide
from lowtide.frontends.pytorch import backend

pytestmark = pytest.mark.filterwarnings("error:Lowtide leaves")


def assert_close(got, want, tolerance=2e-5):
    torch.testing.assert_close(got, want, rtol=tolerance, atol=tolerance, equal_nan=True, check_stride=True)


class Block(nn.Module):
    def __init__(self, width=512, heads=8):
        super().__init__()
        self.heads, self.norm, self.qkv = heads, nn.LayerNorm(width), nn.Linear(width, 3 * width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x):
        q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + ((q @ k.mT / 8).softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + self.mlp(
            x + functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
        )


def convolutions():
    norm = nn.BatchNorm2d(32)
    norm.running_mean.normal_()
    layers = nn.Conv2d(3, 32, 5, 2, 2), norm, nn.ReLU(), nn.MaxPool2d(3, 2, 1), nn.Conv2d(32, 80, 3, padding=1)
    others = nn.Conv2d(80, 80, 3, padding=1, groups=80), nn.GroupNorm(4, 80), nn.Conv2d(80, 40, 3, 2, 1, groups=2)
    return nn.Sequential(*layers, *others).eval()


@torch.no_grad()
def test_a_transformer_block_as_torch_mlir_exports_it():
    model, x = Block(), torch.randn(2, 19, 512)
    text = str(fx.export_and_import(model, x, output_type="linalg-on-tensors"))
    assert_close(lowtide.compile(text).main(x), model(x))


@pytest.mark.parametrize("options", [{"is_causal": True}, {"attn_mask": torch.ones(2, 3, 9, 9).tril(-1) > 0}])
def test_attention_as_one_op(options):
    class Attention(nn.Module):
        def forward(self, q, k, v):
            return functional.scaled_dot_product_attention(q, k, v, **options)

    arguments = torch.randn(3, 2, 3, 9, 16).unbind()
    text = str(fx.export_and_import(Attention(), *arguments, output_type="linalg-on-tensors", decomposition_table={}))
    assert "tm_tensor.attention" in text
    assert_close(lowtide.compile(text).main(*arguments), Attention()(*arguments))


@torch.no_grad()
@pytest.mark.parametrize(
    ("build", "shape", "dtype", "freezing"),
    [
        (lambda: Block(128, 4), (2, 18, 128), torch.float32, False),
        (lambda: Block(128, 4), (2, 18, 128), torch.bfloat16, True),
        (convolutions, (2, 3, 37, 33), torch.float32, True),
        (convolutions, (2, 3, 37, 33), torch.bfloat16, False),
    ],
)
def test_models_are_as_close_to_f64_as_eager_is(build, shape, dtype, freezing):
    model, x = build().to(dtype), torch.randn(shape).to(dtype)
    exact = copy.deepcopy(model).double()(x.double())
    ours, theirs = ((each(x) - exact).norm() for each in (compiled(model, freezing=freezing), model))
    assert ours < 2 * theirs


def several_ops(x, at):
    odd = torch.tensor([1, torch.nan, torch.inf, 0])
    indexing = x.cumsum(1), x.argmax(1), x.index_put((at,), x[:2], True), x[at].flip(1).roll(1, 1), x.std(0), x.t() + 1
    return indexing, odd.relu(), odd.max(), odd.reciprocal(), odd.softmax(0), at // -2, x.bfloat16() * 0.3


@torch.no_grad()
def test_assorted_ops():
    arguments = torch.randn(5, 30), torch.tensor([3, 3])
    assert_close(compiled(several_ops)(*arguments), several_ops(*arguments))


@torch.no_grad()
def test_pytorchs_own_encoder_layer():
    model, x, mask = (
        nn.TransformerEncoderLayer(32, 4, 64, batch_first=True).eval(),
        torch.randn(2, 7, 32),
        torch.eye(2, 7) > 0,
    )
    assert_close(compiled(model)(x, src_key_padding_mask=mask), model(x, src_key_padding_mask=mask))


@torch.no_grad()
def test_channels_last_stays_so():
    model = nn.Conv2d(16, 24, 3).to(memory_format=torch.channels_last)
    x = torch.randn(2, 16, 7, 7).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(model)(x), model(x))


@torch.no_grad()
@pytest.mark.parametrize("freezing", [False, True])
def test_a_change_to_the_weights_counts_unless_they_are_frozen(freezing):
    model, other, x = nn.Linear(8, 40), nn.Linear(8, 40), torch.randn(9, 8)
    before = (function := compiled(model, freezing=freezing))(x)
    model.weight.data.mul_(2)
    model.bias.data.add_(1)
    assert_close(function(x), before if freezing else model(x))
    assert_close(compiled(other, freezing=freezing)(x), other(x))


@torch.no_grad()
def test_buffers_that_the_model_changes_are_not_frozen():
    model, x = nn.BatchNorm1d(6), torch.randn(9, 6)
    twin, function = copy.deepcopy(model), compiled(model, freezing=True)
    for _ in range(2):
        assert_close(function(x), twin(x))
    assert_close(model.running_mean, twin.running_mean)


def test_training():
    model, x = nn.Sequential(nn.Linear(12, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 3)), torch.randn(9, 12)
    got, want = (
        torch.autograd.grad(each(x).square().sum(), [*model.parameters()]) for each in (compiled(model), model)
    )
    assert_close(got, want)


@torch.no_grad()
def test_shapes_that_change(monkeypatch):
    monkeypatch.setitem(backend.__globals__, "MAX_SHAPES", 2)
    function = compiled(model := nn.Linear(4, 6))
    for rows in (2, 3, 4, 3):
        assert_close(function(x := torch.randn(rows, 4)), model(x))
    with pytest.warns(match="compiled for 2 other shapes"):
        assert_close(function(x := torch.randn(5, 4)), model(x))


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda x: torch.fft.rfft(x).abs(), "cannot lower aten._fft_r2c"),
        (lambda x: x + 0 * torch.rand(8), "random numbers"),
    ],
)
def test_a_graph_that_is_left_to_pytorch_warns_once(function, reason):
    ours, x = compiled(function), torch.randn(8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            assert_close(ours(x), function(x))
    (message,) = (str(each.message) for each in caught if "Lowtide" in str(each.message))
    assert reason in message


@torch.no_grad()
def test_an_index_out_of_range_is_pytorchs_own_error():
    with pytest.raises(IndexError):
        compiled(nn.Embedding(5, 4))(torch.tensor([1, 5]))


def test_an_unknown_option():
    with pytest.raises(Exception, match="has no option freeze"):
        compiled(torch.sin, freeze=True)(torch.zeros(1))
