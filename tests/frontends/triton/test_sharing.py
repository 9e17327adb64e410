"""The main loop of a lone program runs on several threads, with the results that it has on one."""

import numpy as np
import pytest
from support import assert_same, integers, jit_source, launch, randn

import lowtide
from lowtide.runtime import kernel as kernels

ROWS, WIDTH = 301, 250
KERNEL = """
    def kernel(Out, Sums, X, rows, n, pitch):
        i = tl.arange(0, 256)
        total, largest = tl.load(Sums + i, mask=i < n), 0.0
        for row in range(tl.program_id(0) * rows, rows):
            x = tl.load(X + i, mask=i < n)
            tl.store(Out + row * pitch + i, x + tl.max(x, 0), mask=i < n)
            total += x
            largest = tl.maximum(largest, tl.max(x, 0))
            X += n
        tl.store(Sums + i, total, mask=i < n)
        tl.store(Sums + n, largest + tl.load(X - 1))
"""


@pytest.fixture
def shared(monkeypatch):
    """Gives launches three threads, and lists those that ran to their end on all of them."""
    found, run = [], kernels.Kernel._run

    def spy(self, variant, *arguments, **keywords):
        failure = run(self, variant, *arguments, **keywords)
        found.extend([variant] if variant.executable.workspace and not failure else [])
        return failure

    monkeypatch.setattr(kernels.threads, "provider", lambda: (3, 0, 0))
    monkeypatch.setattr(kernels.Kernel, "_run", spy)
    return found


def reference(out, sums, x, rows, pitch):
    largest = np.float32(0)
    for row in range(rows):
        values = x[row * WIDTH :][:WIDTH].copy()
        out[row * pitch :][:WIDTH] = values + values.max(initial=0)
        sums[:WIDTH] += values
        largest = max(largest, values.max())
    sums[WIDTH] = largest + x[rows * WIDTH - 1]


@pytest.mark.parametrize(
    ("out_at", "pitch", "rows", "is_shared"),
    [
        (None, WIDTH, ROWS, True),
        (None, WIDTH, 2, True),
        (0, WIDTH, ROWS, True),
        (ROWS * WIDTH, WIDTH, ROWS, True),
        (WIDTH, WIDTH, ROWS, False),
        (1, WIDTH, ROWS, False),
        (0, WIDTH + 1, ROWS, False),
        (None, WIDTH - 1, ROWS, False),
        (None, 0, ROWS, False),
    ],
)
def test_results_are_those_of_the_loop_in_order(out_at, pitch, rows, is_shared, shared):
    @np.errstate(over="ignore")
    def run(function):
        x, sums = randn(2 * ROWS * WIDTH), randn(WIDTH + 1)
        out = np.zeros_like(x) if out_at is None else x[out_at:]
        function(out, sums, x)
        return np.r_[out, sums]

    got = run(lambda *arrays: launch(jit_source(KERNEL), 1, *arrays, rows, WIDTH, pitch))
    assert_same(got, run(lambda *arrays: reference(*arrays, rows, pitch)))
    assert len(shared) == is_shared


def test_a_total_that_the_loop_reads_keeps_it_on_one_thread(shared):
    kernel = jit_source("""
        def kernel(X, rows):
            i = tl.arange(0, 256)
            total = tl.zeros([256], tl.int32)
            for row in range(rows):
                total += tl.load(X + row * 256 + i)
                tl.store(X + row * 256 + i, total)
    """)
    launch(kernel, 1, x := integers(0, 9, 400, 256), 400)
    assert_same(x, integers(0, 9, 400, 256).cumsum(0))
    assert not shared


def test_offsets_that_wrap_around_keep_it_on_one_thread(shared):
    kernel = jit_source("""
        def kernel(X, rows):
            for row in range(rows):
                at = X + (row * 256).to(tl.int16) + 32768 + tl.arange(0, 256)
                tl.store(at, tl.load(at) + 1)
    """)
    launch(kernel, 1, x := np.zeros(65536, np.int32), 1024)
    assert set(x) == {4} and not shared


def test_a_stray_store_is_reported_for_the_one_program(shared):
    out, sums, x = np.zeros(ROWS * WIDTH - 1, np.float32), randn(WIDTH + 1), randn(ROWS * WIDTH)
    with pytest.raises(lowtide.Error, match=r"out-of-bounds store in program \(0, 0, 0\).* of 'Out'"):
        launch(jit_source(KERNEL), 1, out, sums, x, ROWS, WIDTH, WIDTH)


def test_a_late_helper_does_not_read_what_follows_the_loop(shared):
    kernel = jit_source("""
        def kernel(Out, X, Cursor, rows):
            i, cursor = tl.arange(0, 256), tl.load(Cursor)
            bias = tl.load(X + cursor * 256 + i)
            for row in range(rows):
                tl.store(Out + row * 256 + i, tl.load(X + row * 256 + i) + bias)
            tl.store(Cursor, cursor + rows)
    """)
    out, x = np.zeros((400, 256), np.float32), randn(2, 256)
    for _ in range(50):
        launch(kernel, 1, out, x, cursor := np.ones(1, np.int32), 2)
        assert cursor[0] == 3
    assert_same(out[:2], x + x[1])
    assert len(shared) == 50
