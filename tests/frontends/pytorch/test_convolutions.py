"""Convolutional networks: Winograd's algorithm in a model, and the layout of what training saves."""

import copy

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch_tools import assert_close, compiled

import lowtide
from lowtide.frontends.tensor.dispatch import winograd


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        layers = nn.Conv2d(48, 48, 3, padding=1), nn.BatchNorm2d(48), nn.ReLU()
        self.layers = nn.Sequential(*layers, nn.Conv2d(48, 48, 3, padding=1, padding_mode="reflect"))

    def forward(self, x):
        return (x + self.layers(x)).relu()


@pytest.fixture
def sides(monkeypatch, fresh_caches):
    found, choose = [], winograd.choose_side
    monkeypatch.setattr(winograd, "choose_side", lambda each: found.append(choose(each)) or found[-1])
    return found


def error(got, want):
    return (got - want).norm() / want.norm()


@torch.no_grad()
@pytest.mark.parametrize("way", ["static", "dynamic", "exported"])
def test_winograds_error_is_small_on_images_with_a_large_mean_and_uneven_channels(way, sides, tmp_path):
    model, x = Residual().eval(), (torch.randn(2, 48, 23, 26).relu() + 3) * torch.randn(48, 1, 1).exp()
    if way == "exported":
        lowtide.export(model, (x,), tmp_path / "model.so")
        function = lowtide.load(tmp_path / "model.so").forward
    else:
        function = compiled(model, dynamic=way == "dynamic", freezing=True)
    for each in (x, x[:, :, :3, :5].contiguous()) if way == "dynamic" else (x,):
        assert error(function(each), copy.deepcopy(model).double()(each.double())) < 2e-6
    assert set(sides) == {4}


def test_training_saves_images_with_their_channels_last(sides):
    layers = nn.Conv2d(3, 48, 3, 2), nn.MaxPool2d(3, 2, 1), Residual(), nn.Conv2d(48, 8, 3, 2), nn.Upsample(None, 2)
    model, x, shapes = nn.Sequential(*layers), torch.randn(4, 3, 65, 61), []
    twin = copy.deepcopy(model).double()
    with torch.autograd.graph.saved_tensors_hooks(lambda x: shapes.append(x.shape) or x, lambda x: x):
        y = compiled(model)(x)
    assert (4, 16, 15, 48) in shapes and (4, 48, 16, 15) not in shapes and y.is_contiguous()
    got, want = (
        torch.cat([each.flatten() for each in torch.autograd.grad(result.square().sum(), [*m.parameters()])])
        for result, m in [(y, model), (twin(x.double()), twin)]
    )
    assert error(got, want) < 1e-5 and 4 in sides


@pytest.mark.parametrize("dynamic", [False, True])
def test_an_image_may_be_both_saved_and_returned_or_be_computed_again(dynamic):
    first, second = nn.Conv1d(4, 6, 3), nn.Conv1d(6, 6, 3)

    def function(x):
        y = first(x).tanh()
        return y, checkpoint(lambda y: second(y).sigmoid(), y * 2, use_reentrant=False).flatten(1).sin()

    x = torch.randn(2, 4, 9, requires_grad=True)
    got, want = (
        (results := each(x), torch.autograd.grad(sum(map(torch.sum, results)), [x, first.weight, second.weight]))
        for each in (compiled(function, dynamic), function)
    )
    assert_close(got, want)


@pytest.mark.parametrize("dynamic", [False, True])
def test_transposed_windows_of_any_stride_reach_every_element(dynamic):
    """The taps may be more or fewer than the stride, and need not be a multiple of it."""
    geometries = [(16, 8, 4, 0, 1), (5, 3, 1, 2, 1), (2, 3, 0, 1, 1), (3, 2, 3, 1, 2), (3, 2, 5, 0, 1)]
    layers = [nn.ConvTranspose1d(6, 5, *rest, dilation=dilation) for *rest, dilation in geometries]

    def function(x):
        return [layer(x) for layer in layers]

    x = torch.randn(2, 6, 21)
    assert_close(compiled(function, dynamic)(x), function(x))


@pytest.mark.parametrize("mode", ["bilinear", "nearest", "bicubic"])
def test_sampling_outside_an_image_does_not_spread_its_first_pixel(mode):
    def function(x, grid):
        settings = ("zeros", False), ("border", True), ("reflection", False), ("reflection", True)
        return [nn.functional.grid_sample(x, grid, mode, *each) for each in settings]

    x, grid = torch.randn(2, 3, 9, 11), torch.randn(2, 5, 23, 2) * 1.5
    x[:, :, 0, 0], grid[0, 0, 0, 0], grid[0, 1, 1, 1] = torch.nan, torch.nan, torch.inf
    assert_close(compiled(function)(x, grid), function(x, grid))


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_weight_that_is_not_finite_reaches_only_what_a_transposed_window_touches(dynamic):
    def function(x, w):
        transposed = nn.functional.conv_transpose2d(x, w, dilation=(1, 2)).relu()
        depthwise = nn.functional.conv_transpose2d(x, w[:, :1], groups=5)
        return transposed, depthwise, nn.grad.conv2d_input((2, 4, 6, 7), w, x, padding=1)

    run, x, w = compiled(function, dynamic), torch.randn(2, 5, 6, 7), torch.randn(5, 4, 3, 3)
    assert_close(run(x, w), function(x, w))
    w[0, 0, 0, 0], w[1, 2, 2, 1] = torch.inf, torch.nan
    x[0, 0, 3, 3] = -0.0
    with torch.backends.mkldnn.flags(enabled=False, allow_tf32=None):  # Some of oneDNN's kernels multiply padding.
        wanted = function(x, w)
    assert_close(run(x, w), wanted)


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.filterwarnings("ignore:.*upsample.*deprecated")
def test_interpolating_masked_logits_keeps_them_infinite(dynamic):
    def function(x):
        return (
            nn.functional.interpolate(x, scale_factor=2, mode="bilinear"),
            nn.functional.interpolate(x, (6, 12), mode="bilinear", align_corners=True),
            nn.functional.interpolate(x[0], 5, mode="linear"),
            nn.functional.upsample(x, scale_factor=4, mode="bilinear"),
            nn.functional.upsample_bilinear(x, (11, 13)),
        )

    x = torch.randn(2, 3, 6, 7)
    x[:, 1, 2:5, 3:] = -torch.inf
    assert_close(compiled(function, dynamic)(x), function(x))
