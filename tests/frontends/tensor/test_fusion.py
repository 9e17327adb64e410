"""How many dispatches a program becomes, and which of them run once, at compile time."""

import numpy as np
import pytest
from linalg_text import Program, small

from lowtide import opt
from lowtide.dialects import control
from lowtide.frontends.tensor.pipeline import TENSORS_TO_FLOW
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host


def random(*shape):
    return small(np.random.default_rng(shape), shape)


def dispatches(p, result, optional=True):
    """Returns the number of dispatches in each call, and the number that run at compile time."""
    module = opt.parse(p.text(result))
    run_passes([each for each in TENSORS_TO_FLOW if optional or not each.optional], module, Context(host.target()))
    main, *prepare = (len(opt.walk(each, "flow.dispatch")) for each in control.public_functions(module).values())
    return main, sum(prepare)


def add(p, x, y):
    return p.named(x.array + y.array, "add", [x, y], p.empty(x.shape, "f32"))


def negated_transpose(p, x):
    output = p.empty(x.shape[::-1], "f32"), "i, j"
    return p.generic(-x.array.T, "ij", [(x, "j, i")], output, "%r = arith.negf %a : f32")


def matmul(p, x, w):
    return p.named(x.array @ w.array, "matmul", [x, w], p.fill(0, (x.shape[0], w.shape[1]), "f32"))


@pytest.mark.parametrize("dynamic", [(), (48,)])
def test_a_chain_of_elementwise_ops_and_a_transpose_is_one_dispatch(dynamic):
    p = Program(dynamic)
    x, y = p.argument(random(48, 80)), p.argument(random(80, 48))
    result = add(p, negated_transpose(p, add(p, x, x)), y)
    assert dispatches(p, result) == (1, 0)
    assert dispatches(p, result, optional=False) == (3, 0)
    p.check(result)


def test_a_row_reduction_shares_a_dispatch_with_its_producer_and_its_consumer():
    p = Program()
    x = add(p, *[p.argument(random(48, 80))] * 2)
    sums = p.generic(
        x.array.sum(1), "ij", [(x, "i, j")], (p.fill(0, (48,), "f32"), "i"), "%r = arith.addf %a, %out : f32"
    )
    inputs, output = [(x, "i, j"), (sums, "i")], (p.empty(x.shape, "f32"), "i, j")
    result = p.generic(x.array - sums.array[:, None], "ij", inputs, output, "%r = arith.subf %a, %b : f32")
    assert dispatches(p, result) == (1, 0)
    p.check(result)


@pytest.mark.parametrize("layers", [1, 2])
def test_a_layer_is_one_dispatch_and_its_weights_are_packed_at_compile_time(layers):
    p = Program()
    result = x = p.argument(random(48, 128))
    for layer in range(layers):
        result = add(p, matmul(p, result, p.constant(random(128, 128) + layer)), x)
    assert dispatches(p, result) == (layers, layers)
    p.check(result)


def test_work_on_weights_is_hoisted_only_if_they_are_constant():
    counts = {}
    for kind in ("constant", "argument"):
        p = Program()
        x, w = p.argument(random(48, 128)), getattr(p, kind)(random(128, 128))
        result = matmul(p, x, matmul(p, w, w))
        counts[kind] = dispatches(p, result)
        p.check(result)
    assert counts["constant"][0] == 1 and counts["constant"][1] >= 1
    assert counts["argument"][0] >= 2 and counts["argument"][1] == 0


def test_a_tensor_that_only_repeats_a_row_is_stored_as_that_row():
    p = Program()
    row, output = p.argument(random(80)), (p.empty((48, 80), "f32"), "i, j")
    rows = p.generic(np.tile(-row.array, (48, 1)), "ij", [(row, "j")], output, "%r = arith.negf %a : f32")
    result = add(p, negated_transpose(p, rows), negated_transpose(p, add(p, rows, rows)))
    module = opt.parse(p.text(result))
    run_passes(TENSORS_TO_FLOW, module, Context(host.target()))
    assert [str(op.results[0].type) for op in opt.walk(module, "flow.dispatch")] == [
        "tensor<80xf32>",
        "tensor<3840xf32>",
    ]
    p.check(result)
