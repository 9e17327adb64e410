"""Models through `torch.compile`, with fixed and changing shapes, for inference and training."""

import copy
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_tools import assert_close, compiled

pytestmark = pytest.mark.filterwarnings("error:Lowtide leaves")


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
    model = nn.Sequential(nn.Conv2d(16, 24, 3), nn.AdaptiveAvgPool2d(1)).to(memory_format=torch.channels_last)
    x = torch.randn(2, 16, 7, 7).contiguous(memory_format=torch.channels_last)
    assert_close(compiled(model)(x), model(x))
    assert_close(compiled(model[0])(x), model[0](x))


def test_training():
    model, x = nn.Sequential(nn.Linear(12, 40), nn.GELU(), nn.LayerNorm(40), nn.Linear(40, 3)), torch.randn(9, 12)
    got, want = (
        torch.autograd.grad(each(x).square().sum(), [*model.parameters()]) for each in (compiled(model), model)
    )
    assert_close(got, want)


@torch.no_grad()
@pytest.mark.parametrize(
    "build", [lambda: Block(32, 4), lambda: nn.Sequential(nn.Conv2d(3, 20, 3, 2), nn.MaxPool2d(3, 2, 1))]
)
def test_one_compile_serves_every_shape(build, plans):
    function = compiled(model := build(), dynamic=True)
    for batch, length in [(5, 23), (2, 9), (7, 70), *((3, n) for n in range(10, 30))]:
        x = torch.randn((batch, length, 32) if isinstance(model, Block) else (batch, 3, length, 40 - batch))
        assert_close(function(x), model(x))
    assert len(plans) == 1


def test_strides_and_python_numbers_change_without_a_compile(plans):
    def function(x, start, scale):
        return x[:, start:].sum(0) * scale + start

    ours, whole = compiled(function, dynamic=True), torch.randn(40, 50)
    for rows, columns, step, start, scale in [(5, 11, 2, 3, 0.5), (7, 20, 3, 4, -1.25), (4, 9, 5, 2, 1e10)]:
        x = whole[: rows * step : step, :columns]
        assert_close(ours(x, start, scale), function(x, start, scale))
    assert len(plans) == 1


def test_a_python_integer_that_outgrows_64_bits():
    function = compiled(lambda x, k: x * (k * k), dynamic=True)
    assert [function(torch.ones(3), k)[0].item() for k in (2, 3 << 30)] == [4, 9 << 60]


def test_sizes_that_depend_on_the_data():
    def function(x):
        return x[x > 0].exp().softmax(0) * x.gt(1).sum().item()

    with pytest.warns(match="aten.index.Tensor, because a size depends on the data"):
        ours = torch.compile(function, backend="lowtide", fullgraph=True)
        for x in (torch.randn(30), -torch.ones(30), torch.eye(30)[3] * 2):
            assert_close(ours(x), function(x))


def test_threads_call_with_new_shapes():
    function = compiled(model := Block(32, 4).requires_grad_(False), dynamic=True)
    function(torch.randn(7, 9, 32))
    inputs = [torch.randn(2 + n % 5, 9, 32) for n in range(600)]
    with ThreadPoolExecutor(8) as pool:
        assert_close([*pool.map(function, inputs)], [*map(model, inputs)])


@pytest.mark.parametrize("foreach", [False, True])
def test_training_with_dropout_and_adamw_gives_eagers_weights(foreach):
    def train(model, compile):
        torch.manual_seed(3)
        optimizer = torch.optim.AdamW(model.parameters(), 0.01, foreach=foreach)
        forward, step = compile(model), compile(optimizer.step)
        for _ in range(3):
            optimizer.zero_grad()
            functional.cross_entropy(forward(torch.randint(9, (6, 4))), torch.randint(5, (6,))).backward()
            step()
        return [*model.parameters()]

    model = nn.Sequential(nn.Embedding(9, 20), nn.Dropout(0.3), nn.Flatten(), nn.Linear(80, 5))
    assert_close(train(copy.deepcopy(model), compiled), train(model, lambda each: each))


def test_training_a_block_of_mobilenet():
    layers = nn.Conv2d(4, 20, 1), nn.BatchNorm2d(20), nn.ReLU6(), nn.Conv2d(20, 20, 3, 2, 1, groups=20), nn.AvgPool2d(2)
    model, x = (
        nn.Sequential(*layers, nn.Conv2d(20, 6, 3, 1, 1, groups=2)),
        torch.randn(3, 4, 13, 12, requires_grad=True),
    )
    twin = copy.deepcopy(model)
    got, want = (
        torch.autograd.grad(f(x).square().sum(), [x, *m.parameters()])
        for f, m in [(compiled(twin), twin), (model, model)]
    )
    assert_close((got, twin.state_dict()), (want, model.state_dict()))


@torch.no_grad()
def test_large_scatters_scans_and_sorts_on_threads():
    def function(x, rows, places):
        scatters = x.index_add(0, rows, x), x.scatter_reduce(1, places, x, "amax")
        return scatters, x.cumsum(0), x.cummax(1), x.sort(dim=0, stable=True), x.topk(5).values, x.topk(100).values

    arguments = torch.randn(300, 700), torch.randint(300, (300,)), torch.randint(700, (300, 700))
    assert_close(compiled(function, dynamic=True)(*arguments), function(*arguments))
