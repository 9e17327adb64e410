"""Convolutions by Winograd's algorithm: when it is chosen, how exact it is, and what it makes of NaNs."""

import numpy as np
import pytest
from linalg_text import Program
from numpy.lib.stride_tricks import sliding_window_view

from lowtide import opt
from lowtide.dialects import linalg
from lowtide.frontends.tensor.dispatch import jobs, winograd
from lowtide.frontends.tensor.formulas.winograd import ROOTS, Transforms
from lowtide.frontends.tensor.pipeline import TENSORS_TO_FLOW
from lowtide.rewrite.passes import Context, run_passes
from lowtide.target import Target

AVX2 = Target("x86_64-unknown-linux-gnu", "x86-64-v3", frozenset({"avx2"}))


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def convolved(p, x, w, stride=1, dilation=1):
    reach = [(n - 1) * dilation + 1 for n in w.shape[:2]]
    taps = sliding_window_view(x.array.astype(float), reach, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]
    with np.errstate(invalid="ignore"):
        want = np.einsum("nyxcij,ijck->nyxk", taps, w.array.astype(float))
    steps = f"{{strides = dense<{stride}> : tensor<2xi64>, dilations = dense<{dilation}> : tensor<2xi64>}}"
    return p.named(want, "conv_2d_nhwc_hwcf", [x, w], p.fill(0, want.shape, "f32"), steps)


def side_of(p, result):
    module = opt.parse(p.text(result))
    run_passes(TENSORS_TO_FLOW, module, Context(AVX2))
    return max(linalg.marked(op, jobs.WINOGRAD) or 0 for op in opt.walk(module, "linalg.generic"))


def assert_near(got, want):
    assert np.linalg.norm(got - want) < 2e-6 * np.linalg.norm(want)


@pytest.fixture(params=ROOTS)
def side(request, monkeypatch, fresh_caches):
    monkeypatch.setattr(winograd, "choose_side", lambda _: request.param)
    return request.param


@pytest.mark.parametrize("side", ROOTS)
def test_the_transforms_convolve(side):
    t, x, w = Transforms(side), random(side + 2).astype(float), random(3).astype(float)
    np.testing.assert_allclose(np.dot(t.of_totals, np.dot(t.of_patch, x) * np.dot(t.of_filter, w)), np.correlate(x, w))


@pytest.mark.parametrize(
    ("image", "taps", "steps", "want"),
    [
        ((30, 30, 64), (3, 3), (1, 1), 4),
        ((9, 9, 128), (3, 3), (1, 1), 2),
        ((4, 4, 128), (3, 3), (1, 1), 0),
        ((30, 30, 3), (3, 3), (1, 1), 0),
        ((30, 30, 64), (3, 5), (1, 1), 0),
        ((31, 31, 64), (3, 3), (2, 1), 0),
        ((30, 30, 64), (3, 3), (1, 2), 0),
    ],
)
def test_it_is_chosen_for_3x3_taps_one_pixel_apart_that_have_enough_work(image, taps, steps, want):
    p = Program()
    x, w = p.argument(random(1, *image)), p.constant(random(*taps, image[-1], 64))
    assert side_of(p, convolved(p, x, w, *steps)) == want


@pytest.mark.parametrize(
    ("images", "columns", "dynamic"),
    [((1, 10, 14, 32), 128, ()), ((5, 13, 15, 21), 70, ()), ((5, 13, 15, 21), 9, (5, 13, 11))],
)
@pytest.mark.parametrize("path", ["tuned", "x86-64-v3"], indirect=True)
def test_it_agrees_with_the_direct_sum_at_any_edge(path, side, images, columns, dynamic):
    p = Program(dynamic)
    y = convolved(p, p.argument(random(*images)), p.constant(random(3, 3, images[-1], columns)))
    residual = p.argument(random(*y.shape))
    result = p.named(y.array + residual.array, "add", [y, residual], p.empty(y.shape, "f32"))
    assert side_of(p, result) == side
    assert_near(*p.run(result), result.array)


def test_what_is_not_finite_reaches_only_the_results_that_read_it(side):
    p, x, w = Program(), random(2, 13, 12, 16), random(3, 3, 16, 24)
    x[0, 0, 0, 1], x[0, 7, 6, 3], x[1, 12, 11, 15], x[1, 4, 4, 0] = np.nan, np.inf, -np.inf, 3e38
    w[1, 2, 5, 7] = np.inf
    result = convolved(p, p.argument(x), p.argument(w / 8))
    (got,) = p.run(result)
    assert side_of(p, result) == side and np.isfinite(got).mean() > 0.8
    is_finite = np.isfinite(result.array)
    np.testing.assert_array_equal(got[~is_finite], result.array[~is_finite])
    assert_near(got[is_finite].astype(float), result.array[is_finite].astype(float))
    assert_near(got[0][is_finite[0]], result.array[0][is_finite[0]])


def filter_gradient(p, x, slopes):
    with np.errstate(invalid="ignore"):
        want = np.einsum("nyxcij,nyxk->kcij", sliding_window_view(x.astype(float), (3, 3), (1, 2)), slopes)
    inputs = [(p.argument(x), "n, y + i, x + j, c"), (p.argument(slopes), "n, y, x, k")]
    body = "%p = arith.mulf %a, %b : f32 %r = arith.addf %out, %p : f32"
    return p.generic(want, "kcijnyx", inputs, (p.fill(0, want.shape, "f32"), "k, c, i, j"), body)


@pytest.mark.parametrize(
    ("path", "images", "columns", "dynamic", "want"),
    [
        ("tuned", (5, 13, 15, 64), 128, (), 4),
        ("x86-64-v3", (3, 27, 26, 48), 16, (), 4),
        ("tuned", (1, 4, 42, 16), 16, (), 2),
        ("tuned", (5, 13, 15, 16), 64, (5, 11, 13, 15), 4),
        ("tuned", (5, 13, 15, 20), 64, (), 0),
    ],
    indirect=["path"],
)
def test_the_gradient_of_the_filters_agrees_with_the_direct_sum(path, images, columns, dynamic, want):
    p, (n, height, width, _) = Program(dynamic), images
    result = filter_gradient(p, random(*images), random(n, height - 2, width - 2, columns))
    assert side_of(p, result) == want
    assert_near(*p.run(result), result.array)


def test_what_is_not_finite_reaches_only_the_taps_that_read_it():
    p, x, slopes = Program(), random(5, 13, 15, 16), random(5, 11, 13, 64)
    x[0, 0, 0, 1], x[4, 12, 7, 3], slopes[2, 5, 5, 9] = np.nan, np.inf, -np.inf
    result = filter_gradient(p, x, slopes)
    assert side_of(p, result) == 4
    np.testing.assert_allclose(*p.run(result), result.array, atol=1e-3)
