"""`tm_tensor.attention` with dynamic sizes, against NumPy."""

import numpy as np
import pytest

import lowtide

Q, K, V, MASK, OUT = (f"tensor<{each}>" for each in ("?x?x8xf32", "?x?x8xf32", "?x?x5xf32", "1x?x?xi1", "?x?x5xf32"))
TEXT = f"""func.func @main(%q: {Q}, %k: {K}, %v: {V}, %mask: {MASK}, %out: {OUT}) -> {OUT} {{
  %y = tm_tensor.attention ins(%q, %k, %v, %mask : {Q}, {K}, {V}, {MASK}) outs(%out : {OUT}) -> {OUT}
  return %y : {OUT} }}"""


def arguments(batch, rows, keys):
    random = np.random.default_rng(rows)
    shapes = (rows, 8), (keys, 8), (keys, 5), (rows, 5)
    q, k, v, out = (random.standard_normal((batch, *shape), np.float32) for shape in shapes)
    return [q, k, v, random.random((1, rows, keys)) < 0.5, out]


def test_every_size_down_to_none(path):
    main = lowtide.compile(TEXT).main
    for sizes in (3, 65, 129), (1, 1, 1030), (2, 8, 1), (2, 30, 2), (2, 3, 0), (2, 20, 0), (2, 0, 2000), (0, 3, 4):
        q, k, v, mask, _ = given = arguments(*sizes)
        powers = np.exp(q @ k.swapaxes(1, 2) / 8**0.5) * mask
        want = powers @ v / np.maximum(powers.sum(2, keepdims=True), 1e-30)
        np.testing.assert_allclose(main(*given), want, atol=1e-5)


def test_the_op_whose_sizes_are_not_checked_is_refused():
    with pytest.raises(lowtide.Error, match=r"2:\d+: flow.attention is the compiler's own op"):
        lowtide.compile(TEXT.replace("tm_tensor", "flow")).main(*arguments(2, 4, 6))


def test_sizes_that_disagree_are_an_error():
    main = lowtide.compile(TEXT).main
    for number, name in enumerate(("key", "value", "mask", "result"), 1):
        given = arguments(2, 4, 6)
        given[number] = arguments(2, 5, 7)[number] if number > 1 else arguments(3, 4, 6)[number]
        with pytest.raises(lowtide.Error, match=f"the {name} of tm_tensor.attention does not fit"):
            main(*given)
