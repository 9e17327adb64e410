"""Pointers and masks, above all the ones that strided analyses get wrong."""

import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, before_unmapped_page, integers, jit_source, launch, randn

pytestmark = pytest.mark.usefixtures("path")


def test_load_through_a_loop_carried_pointer():
    @triton.jit
    def kernel(X, Out, steps):
        i = tl.arange(0, 32)
        p, q, offsets = X + i, X + i, i
        total = tl.zeros([32], tl.float32)
        for step in range(steps):
            total += tl.load(p) + tl.load(q) + tl.load(X + offsets)
            p += 32
            q += i % 3 + step
            offsets -= -7
        tl.store(Out + i, total + tl.load(p))

    x, out, i = integers(0, 99, 200, dtype=np.float32), np.zeros(32, np.float32), np.arange(32)
    launch(kernel, 1, x, out, 4)
    rounds = [x[i + 32 * s] + x[i + s * (i % 3) + s * (s - 1) // 2] + x[i + 7 * s] for s in range(4)]
    assert_same(out, sum(rounds) + x[i + 128])


def test_pointers_carried_by_nested_loops_branches_and_while():
    @triton.jit
    def kernel(X, Out, n):
        i = tl.arange(0, 16)
        p = X + i
        for a in range(n):
            for _ in range(a):
                p += 2
            if a % 2 == 0:
                p += 1
        while n > 0:
            p += 5
            n -= 1
        tl.store(Out + i, tl.load(p))

    out = np.zeros(16, np.int32)
    launch(kernel, 1, np.arange(99, dtype=np.int32), out, 4)
    assert_same(out, np.arange(16) + 12 + 2 + 20)


@pytest.mark.parametrize("steps", [0, 3, 4])
def test_a_loop_that_swaps_base_pointers(steps):
    @triton.jit
    def kernel(A, B, steps):
        p, q = A + tl.arange(0, 16), B + tl.arange(0, 16)
        for _ in range(steps):
            tl.store(q, tl.load(p) * 2 + 1)
            p, q = q + 1, p

    a, b = np.arange(20, dtype=np.int32), np.arange(30, dtype=np.int32) * 10
    p, q = want = a.copy(), b.copy()
    for _ in range(steps):
        q[:16] = p[:16] * 2 + 1
        p, q = q[1:], p
    launch(kernel, 1, a, b, steps)
    assert_same(np.r_[a, b], np.concatenate(want))


def test_pointers_selected_lane_by_lane():
    @triton.jit
    def kernel(A, B, Out, flag):
        i = tl.arange(0, 32)
        one = A if flag else B
        tl.store(Out + i, tl.load(tl.where(i % 3 == 0, A + i, B + i // 2)) + tl.load(one + 1))

    a, b, out, i = randn(32), randn(16), np.zeros(32, np.float32), np.arange(32)
    launch(kernel, 1, a, b, out, 0)
    assert_same(out, np.where(i % 3 == 0, a, b[i // 2]) + b[1])


def test_pointers_to_and_from_integers():
    @triton.jit
    def kernel(X, Table, Out):
        tl.store(Table + 2, (X + 1).to(tl.uint64))
        rows = tl.load(Table + tl.arange(0, 2)).to(tl.pointer_type(tl.float32))
        i = tl.arange(0, 8)
        tl.store(Out + tl.arange(0, 2)[:, None] * 8 + i[None, :], tl.load(rows[:, None] + i[None, :]))

    x, y, out = randn(8), randn(8, seed=1), np.zeros((2, 8), np.float32)
    table = np.array([y.ctypes.data, x.ctypes.data, 0], np.uint64)
    launch(kernel, 1, x, table, out)
    assert table[2] == x.ctypes.data + 4
    assert_same(out, [y, x])


@pytest.mark.parametrize(
    ("m", "n", "row_stride", "column_stride", "start"),
    [(5, 20, 27, 1, 3), (5, 20, 70, 3, 3), (3, 5, 5, 1, 2), (40, 100, 100, 1, 0), (1, 1, 1, 1, 9)],
    ids=["padded rows", "column stride", "several wraps", "no wrap", "one element"],
)
def test_wraparound_with_a_mask_on_the_wrapped_axes(m, n, row_stride, column_stride, start):
    @triton.jit
    def kernel(X, Out, m, n, row_stride, column_stride, start):
        r, c = tl.arange(0, 8)[:, None], tl.arange(0, 32)[None, :]
        p = X + (start + r) % m * row_stride + (start + c) % n * column_stride
        tl.store(Out + r * 32 + c, tl.load(p, mask=(r < 7) & (c < 29), other=-1))

    x, out = randn(m * row_stride), np.zeros((8, 32), np.float32)
    r, c = np.ogrid[:8, :32]
    launch(kernel, 1, x, out, m, n, row_stride, column_stride, start)
    assert_same(
        out, np.where((r < 7) & (c < 29), x[(start + r) % m * row_stride + (start + c) % n * column_stride], -1)
    )


def test_wrapped_store():
    @triton.jit
    def kernel(Ring, head, n):
        i = tl.arange(0, 32)
        tl.store(Ring + (head + i) % n, i, mask=i < 30)

    ring = np.full(40, -1, np.int32)
    launch(kernel, 1, ring, 25, 40)
    assert_same(ring, np.roll(np.r_[:30, [-1] * 10], 25))


def test_two_moduli_on_a_2d_index():
    @triton.jit
    def kernel(X, Out, a, b):
        i = tl.arange(0, 8)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(Out + i, tl.load(X + i % a * 3 + i % b + i // b))

    x, out, i = randn(200), np.zeros(256, np.float32), np.arange(256)
    launch(kernel, 1, x, out, 37, 11)
    assert_same(out, x[i % 37 * 3 + i % 11 + i // 11])


@pytest.mark.parametrize(
    ("mask", "want"),
    [
        ("i + start >= 0", lambda i: i >= 5),
        ("(i + start >= 0) & (i + start < n)", lambda i: (i >= 5) & (i < 25)),
        ("(i + start).to(tl.uint32) < n.to(tl.uint32)", lambda i: (i >= 5) & (i < 25)),
        ("i.to(tl.uint32) < start.to(tl.uint32)", lambda i: i >= 0),
        ("i * 3 <= n + 1", lambda i: i <= 7),
        ("n - i > 2", lambda i: i < 18),
        ("i + n < start", lambda i: i < 0),
        ("n < 0", lambda i: i < 0),
        ("(n > 0) & (i < n)", lambda i: i < 20),
        ("tl.arange(0, 1) < start", lambda i: i < 0),
        ("tl.arange(0, 1) < n", lambda i: i >= 0),
        ("(i < 3) | (i > n)", lambda i: (i < 3) | (i > 20)),
        ("i + 2147483627 + n > 0", lambda i: i < 1),
    ],
)
def test_masks(mask, want):
    kernel = jit_source(f"""
        def kernel(X, Loaded, Stored, start, n):
            i = tl.arange(0, 64)
            tl.store(Loaded + i, tl.load(X + i, mask={mask}, other=-1))
            tl.store(Stored + i, i, mask={mask})
    """)
    i = np.arange(64, dtype=np.int32)
    loaded, stored = np.zeros(64, np.int32), np.full(64, -1, np.int32)
    launch(kernel, 1, i, loaded, stored, -5, 20)
    assert_same(np.array([loaded, stored]), [np.where(want(i), i, -1)] * 2)


@pytest.mark.parametrize("offsets", ["r * 16 + c", "c * 16 + r"])
@pytest.mark.parametrize("source", ["X + r * 16 + c, c < m, 5", "X + r * 16 + c, r < m, 5", "X + (r + c) % m"])
def test_empty_rows_of_a_store_stay_empty(offsets, source):
    kernel = jit_source(f"""
        def kernel(X, Out, rows, columns, m):
            r, c = tl.arange(0, 16)[:, None], tl.arange(0, 16)[None, :]
            tl.store(Out + {offsets}, tl.load({source}), (r < rows) & (c < columns))
    """)
    for rows, columns in [(16, 0), (0, 16), (16, -3), (-3, 16), (16, 16)]:
        launch(kernel, 1, np.ones(256, np.int32), out := np.zeros(256, np.int32), rows, columns, 48)
        assert out.sum() == max(rows * columns, 0)


def test_a_mask_below_the_block_touches_nothing():
    @triton.jit
    def kernel(X, Out, n):
        i = 1000 + tl.arange(0, 64)
        tl.store(Out, tl.sum(tl.load(X + i, mask=i < n, other=2), 0))
        tl.store(X + i, 7.0, mask=i < n)

    x, out = before_unmapped_page(1000, np.float32), np.zeros(1, np.float32)
    launch(kernel, 1, x, out, 10)
    assert out[0] == 128 and not x.any()


def test_other_is_zero_by_default_and_may_vary():
    @triton.jit
    def kernel(X, Out, n):
        i = tl.arange(0, 32)
        tl.store(Out + i, tl.load(X + i, mask=i < n) + tl.load(X + i, mask=i < n, other=i * 100))

    out = np.zeros(32, np.int32)
    launch(kernel, 1, np.ones(5, np.int32), out, 5)
    assert_same(out, np.r_[[2] * 5, 500:3200:100])


@pytest.mark.parametrize("start", [2**31 - 40, 2**31 - 10])
def test_32_bit_offsets_wrap_around(start):
    @triton.jit
    def kernel(X, Out, start):
        i = tl.arange(0, 32)
        tl.store(Out + i, tl.load(X + 2147483648 + (start + i), mask=start + i < 0, other=-1))
        tl.store(Out + 32 + i, tl.load(X + i * (start - start % 1073741824) * 4 + i))

    x, out = np.arange(32, dtype=np.int32) + 100, np.zeros(64, np.int32)
    wrapped = np.arange(32) + start - 2**31
    launch(kernel, 1, x, out, start)
    assert_same(out, np.r_[np.where(wrapped >= 0, wrapped + 100, -1), x])


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.float64])
@pytest.mark.parametrize("step", [1, 2, -1])
def test_a_masked_tail_that_ends_at_an_unmapped_page(dtype, step):
    @triton.jit
    def kernel(X, Out, first, n, STEP: tl.constexpr):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(Out + first + i * STEP, tl.load(X + first + i * STEP, mask=i < n) + 1, mask=i < n)

    x, out = before_unmapped_page(301, dtype), before_unmapped_page(301, dtype)
    x[:] = np.arange(301) % 100
    want = np.zeros(301)
    want[::step] = x[::step] + 1
    launch(kernel, 3, x, out, 300 * (step < 0), len(x[::step]), step)
    assert_same(out, want)


@pytest.mark.parametrize("stride", [0, 1, 3, 9, -2])
def test_run_time_strides(stride):
    @triton.jit(do_not_specialize=["stride"])
    def kernel(X, Out, stride):
        i = tl.arange(0, 64)
        tl.store(Out + i, tl.load(X + 128 + i * stride))

    x, out = randn(800), np.zeros(64, np.float32)
    launch(kernel, 1, x, out, stride)
    assert_same(out, x[128 + np.arange(64) * stride])


def test_gather_and_scatter_by_loaded_indices():
    @triton.jit
    def kernel(X, Order, Out):
        rows, c = tl.load(Order + tl.arange(0, 16))[:, None], tl.arange(0, 16)[None, :]
        tl.store(Out + c * 16 + rows, tl.load(X + rows * 16 + tl.load(Order + c)))

    x, order, out = randn(16, 16), np.random.default_rng(0).permutation(16), np.zeros((16, 16), np.float32)
    launch(kernel, 1, x, order, out)
    assert_same(out, x[:, order].T)


def test_tensor_descriptors_pad_on_every_side():
    @triton.jit
    def kernel(X, Out, m, n):
        block = tl.make_tensor_descriptor(X, [m, n], [n, 1], [16, 32]).load([-2, -4])
        tl.store(Out + tl.arange(0, 16)[:, None] * 32 + tl.arange(0, 32)[None, :], block)

    x, out = randn(9, 20), np.zeros((16, 32), np.float32)
    launch(kernel, 1, x, out, 9, 20)
    assert_same(out, np.pad(x, [(2, 5), (4, 8)]))


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int32])
def test_a_narrowing_store_of_one_lane_leaves_its_neighbours(dtype):
    @triton.jit
    def kernel(Out):
        r, c = tl.arange(0, 4)[:, None], tl.arange(0, 32)[None, :]
        tl.store(Out + r * 32 + c, (r - c) // 7, c < 17)

    out = np.full((4, 32), 77, dtype)
    launch(kernel, 1, out)
    r, c = np.ogrid[:4, :32]
    assert_same(out, np.where(c < 17, np.fix((r - c) / 7).astype(int), 77).astype(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_a_gather_of_neighbouring_elements_reads_no_further_than_its_lanes(dtype):
    @triton.jit
    def kernel(X, Places, Out):
        i = tl.arange(0, 512)
        places = tl.load(Places + i)
        tl.store(Out + i, tl.load(X + places, mask=places >= 0, other=-1))

    x, random = before_unmapped_page(40, dtype), np.random.default_rng(0)
    x[:] = np.arange(1, 41)
    starts, spans = random.integers(0, 40, (32, 1)), random.choice([1, 2, 15, 16, 17], (32, 1))
    places = np.minimum(starts + random.integers(0, spans, (32, 16)), 39)
    places[::2, 0] = starts[::2, 0]
    places[random.random(places.shape) < 0.1] = -(1 << 30)
    launch(kernel, 1, x, places.ravel(), out := np.zeros(512, dtype))
    assert_same(out, np.where(places >= 0, places + 1, -1).astype(dtype).ravel())
