"""Depthwise convolutions, whose neighbouring results share their loads."""

import numpy as np
import pytest
from linalg_text import Program, small
from numpy.lib.stride_tricks import sliding_window_view

from lowtide import opt
from lowtide.dialects import control, types
from lowtide.dialects.core import erase
from lowtide.frontends.tensor.dispatch.hoist_constants import PREPARE
from lowtide.frontends.tensor.formulas.indices import divide, place, substitute
from lowtide.frontends.tensor.formulas.nodes import FlatBuffer, index, load, loop
from lowtide.frontends.tensor.formulas.stages import Stage
from lowtide.frontends.tensor.pipeline import FLOW_TO_LLVM, TENSORS_TO_FLOW
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host


def depthwise(p, shape, taps, stride, fill=0, element="f32", layout="nyxc"):
    """The shape and the layout are the image's. The weights have their channels first, as PyTorch's do."""
    random, channels = np.random.default_rng(shape), shape[layout.index("c")]
    x, w = p.argument(small(random, shape, element)), p.constant(small(random, (channels, taps, taps), element))
    widths, outside = [taps // 2 * (axis in "yx") for axis in layout], p.scalar(fill, element)
    region = f"{{ ^bb0(%i: index, %j: index, %k: index, %l: index): tensor.yield {outside} : {element} }}"
    padded = p.op(
        np.pad(x.array, [(n, n) for n in widths], constant_values=fill),
        f"tensor.pad {x.name} low{widths} high{widths} {region} : {x.type} to {{}}",
    )
    windows = sliding_window_view(np.einsum(f"{layout}->nyxc", padded.array), (taps, taps), (1, 2))
    want = np.einsum(f"nyxcij,cij->{layout}", windows[:, ::stride, ::stride].astype(float), w.array.astype(float))
    subscripts = {"y": f"y * {stride} + i", "x": f"x * {stride} + j"}
    inputs = [(padded, ", ".join(subscripts.get(axis, axis) for axis in layout)), (w, "c, i, j")]
    body = f"%p = arith.mulf %a, %b : {element} %r = arith.addf %out, %p : {element}"
    return p.generic(want, f"{layout}ij", inputs, (p.fill(0, want.shape, element), ", ".join(layout)), body)


@pytest.mark.parametrize("path", ["tuned", "x86-64-v3"], indirect=True)
@pytest.mark.parametrize(
    ("shape", "taps", "stride", "more", "dynamic"),
    [
        ((2, 6, 16, 32), 3, 1, {}, ()),
        ((1, 9, 21, 37), 3, 2, {}, ()),
        ((1, 4, 2, 336), 7, 1, {}, ()),
        ((2, 6, 11, 20), 5, 1, {}, (2, 6, 10, 11, 15)),
        ((1, 6, 11, 20), 3, 1, {"fill": 1}, ()),
        ((1, 6, 11, 20), 3, 1, {"element": "bf16"}, ()),
        ((3, 12, 19, 24), 9, 2, {}, ()),
        ((2, 6, 11, 20), 7, 1, {}, (2, 6, 11, 12, 17)),
        ((1, 9, 21, 3), 5, 1, {}, ()),
        ((2, 20, 9, 21), 3, 2, {"layout": "ncyx"}, ()),
        ((2, 20, 11, 37), 7, 1, {"layout": "ncyx", "fill": 1}, ()),
        ((2, 3, 9, 150), 7, 1, {"layout": "ncyx"}, (2, 9, 15, 150, 156)),
    ],
)
def test_strips_of_any_length_are_exact(path, shape, taps, stride, more, dynamic):
    p = Program(dynamic)
    p.check(depthwise(p, shape, taps, stride, **more))


@pytest.mark.parametrize(
    ("shape", "taps", "layout"),
    [((1, 8, 8, 32), 5, "nyxc"), ((1, 8, 8, 32), 9, "nyxc"), ((1, 32, 8, 32), 9, "ncyx")],
)
def test_a_strip_shares_its_loads_and_gathers_nothing(shape, taps, layout):
    p = Program()
    module, context = opt.parse(p.text(depthwise(p, shape, taps, 1, layout=layout))), Context(host.target())
    vectorized = [each.name for each in FLOW_TO_LLVM].index("parallel-to-llvm")
    run_passes(TENSORS_TO_FLOW, module, context)
    erase(control.public_functions(module)[PREPARE])
    run_passes(FLOW_TO_LLVM[:vectorized], module, context)
    main = max(opt.walk(module, "rt.parallel"), key=lambda op: len(opt.walk(op, "arith.mulf")))
    assert not opt.walk(main, "ptr.gather")
    assert len(opt.walk(main, "ptr.load")) <= 0.7 * len(opt.walk(main, "arith.mulf"))


def test_an_upsampled_image_keeps_its_channels_last():
    c, y, x = map(loop, (8, 6, 10))
    address = (divide(y, 2)[0] * 5 + divide(x, 2)[0]) * 8 + c
    stage, origins = Stage((c, y, x), (load(FlatBuffer(types.f32, index(120)), address),)).refined()
    assert substitute([place(stage.in_memory_order().rejoined(origins).loops)], origins) == [place([y, x, c])]


def test_a_resampled_image_keeps_its_layout():
    n, y, x = map(loop, (8, 6, 10))
    places = FlatBuffer(types.index, index(10))
    for address, order in [
        (n * 15 + load(places, y) * 5 + load(places, x), (n, y, x)),
        (n + load(places, y) * 40 + load(places, x) * 8, (y, x, n)),
    ]:
        assert Stage((n, y, x), (load(FlatBuffer(types.f32, index(120)), address),)).in_memory_order().loops == order
