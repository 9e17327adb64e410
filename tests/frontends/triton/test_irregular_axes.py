"""Blocks that wrap around or are indexed along one axis, as views and as the gather beside them."""

import numpy as np
import pytest
from support import integers, jit_source, launch, line_of, stages
from tools import after

import lowtide
from lowtide.frontends.triton.addresses import triton_to_structured

X = np.arange(4096, dtype=np.float32)
ROWS, COLUMNS = np.ogrid[:16, :16]
WRAPS = [(0, 99), (90, 99), (0, 8), (3, 9), (3, 5), (-4, 9), (5, -9), (5, 0), (2, 1)]
"""Starts and moduli: no wrap, one, exactly one, several, negative numbers and a remainder by zero."""


@pytest.fixture
def views(monkeypatch):
    """Takes views even where a gather would be faster."""
    monkeypatch.setattr(triton_to_structured, "views_pay_off", lambda *_: True)


def dotted(address, mask="None"):
    """Returns a kernel that copies a block by multiplying it with the identity."""
    other = "None" if mask == "None" else -1
    return jit_source(f"""
        def kernel(X, Ids, Out, start, m, live):
            r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
            x = tl.load(X + 2000 + {address}, {mask}, {other})
            tl.store(Out + r * 16 + c, tl.dot(x, (r == c).to(tl.float32)))
    """)


def remainder(x, m):
    return np.fmod(x, m) if m else 0 * x


@pytest.mark.parametrize(
    ("address", "want"),
    [
        ("(start + r) % m * 20 + c", lambda start, m: remainder(start + ROWS, m) * 20 + COLUMNS),
        ("r * 100 + (start + c) % m", lambda start, m: ROWS * 100 + remainder(start + COLUMNS, m)),
        ("r + (start + 2 * c) % m * 20", lambda start, m: ROWS + remainder(start + 2 * COLUMNS, m) * 20),
    ],
)
def test_any_number_of_wraps(address, want, path, views):
    kernel, out = dotted(address, "(r < live) & (c < live + 2)"), np.zeros((16, 16), "f")
    for start, m in WRAPS:
        for live in (0, 11, 16):
            launch(kernel, 1, X, X, out, start, m, live)
            inside = (live > ROWS) & (live + 2 > COLUMNS)
            np.testing.assert_array_equal(out, np.where(inside, 2000 + want(start, m), -1), f"{start=} {m=} {live=}")


def test_indexed_rows_are_views_and_only_live_ones_are_read(path, views):
    kernel, out = dotted("tl.load(Ids + r) * 20 + c", "r < live"), np.zeros((16, 16), "f")
    ids = np.append(integers(-99, 99, 11), [10**7] * 5).astype(np.int32)
    compiled = launch(kernel, 1, X, ids, out, 0, 0, 11)
    np.testing.assert_array_equal(out, np.where(ROWS < 11, 2000 + ids[:, None] * 20 + COLUMNS, -1))
    assert ("tensor.insert_slice" in stages(compiled)[0]["structured-to-memref"]) == (path != "general")


def test_rows_are_scattered_into_a_cache_through_views(path):
    kernel = jit_source("""
        def kernel(New, Slots, Cache, live):
            r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
            tl.store(Cache + tl.load(Slots + r) * 16 + c, tl.load(New + r * 16 + c), r < live)
    """)
    slots, cache, want = np.random.default_rng(0).permutation(40), np.zeros((40, 16), "f"), np.zeros((40, 16))
    compiled = launch(kernel, 1, X, slots, cache, 11)
    want[slots[:11]] = X[: 11 * 16].reshape(11, 16)
    np.testing.assert_array_equal(cache, want)
    assert ("tensor.extract_slice" in stages(compiled)[0]["structured-to-memref"]) == (path != "general")


@pytest.mark.parametrize("address", ["(start + r) % m * 20 + c", "tl.load(Ids + r) * 20 + c"])
def test_a_stray_row_is_reported_at_its_first_byte(address, path, views):
    kernel, out = dotted(address), np.zeros((16, 16), "f")
    with pytest.raises(lowtide.Error, match=rf"out-of-bounds load .* byte {4 * (2000 + 200 * 20)} of") as raised:
        launch(kernel, 1, X, np.full(16, 200, np.int32), out, 200, 205, 0)
    assert line_of(kernel, "x = tl.load") in str(raised.value) and not out.any()


@pytest.mark.parametrize("stray", [-101, 104])
def test_a_row_that_is_partly_outside_is_reported(stray, path, views):
    kernel, ids = dotted("tl.load(Ids + r) * 20 + c + 8"), np.zeros(16, np.int32)
    ids[7] = stray
    with pytest.raises(lowtide.Error, match=r"out-of-bounds load .* of 'X'"):
        launch(kernel, 1, X, ids, np.zeros((16, 16), "f"), 0, 0, 0)


def test_the_exported_module_runs_with_its_tensors_and_memrefs():
    kernel = jit_source("""
        def kernel(X, Ids, Out, m):
            r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
            x, y = tl.load(X + (r + 3) % m * 16 + c), tl.load(X + tl.load(Ids + r) * 16 + c, r < 9, 0)
            for _ in range(m):
                x, y = y + 1, x
            total = tl.cumsum(tl.dot(x, y), 1) + tl.max(x, 0)[None, :] + tl.program_id(0)
            tl.store(Out + tl.program_id(0) * 256 + r * 16 + (c + 5) % 16, total, r < 13)
    """)
    x, ids = integers(-3, 4, 32, 16, dtype="f"), integers(0, 32, 16)
    lowered = after("triton-to-linalg-experimental", launch(kernel, 2, x, ids, np.zeros(512, "f"), 7).asm["ttir"])
    assert "memref<*xf32>" in lowered and "tensor.insert_slice" in lowered
    run = lowtide.compile(lowered).kernel
    for m in (5, 18):
        first, second = x[(np.arange(16) + 3) % m], x[ids] * (ROWS < 9)
        for _ in range(m):
            first, second = second + 1, first
        want = np.roll((first @ second).cumsum(1) + first.max(0) + 1, 5, 1) * (ROWS < 13)
        run(x, ids, out := np.zeros((2, 16, 16), "f"), m, 2, 1, 1, 1, 0, 0)
        np.testing.assert_array_equal(out, [0 * want, want])
    with pytest.raises(lowtide.Error, match=r"assertion failed: .* may overflow"):
        run(x, ids, out, 2**31 - 1, 2, 1, 1, 1, 0, 0)
