"""A `for` loop visits what Python's `range` would."""

import itertools

import numpy as np
import pytest
import triton
import triton.language as tl
from support import jit_source, launch, line_of

import lowtide

MOST = 12


def recorder(iterator):
    """Returns a kernel that records the values of a loop over the bounds a, b and s of each row, and their count."""
    return jit_source(f"""
        def kernel(Out, A, B, S):
            row = tl.program_id(0)
            a, b, s = tl.load(A + row), tl.load(B + row), tl.load(S + row)
            count = 0
            for i in {iterator}:
                tl.store(Out + row * {MOST + 1} + 1 + count, i)
                count += 1
            tl.store(Out + row * {MOST + 1}, count)
    """)


def check(iterator, dtypes, rows, meaning=range):
    rows = [row for row in rows if len(meaning(*row)[: MOST + 1]) <= MOST]
    out = np.zeros((len(rows), MOST + 1), np.uint64)
    launch(recorder(iterator), len(rows), out, *(np.array(each, dtype) for each, dtype in zip(zip(*rows), dtypes)))
    got = {row: line[1 : 1 + line[0]] for row, line in zip(rows, out.tolist())}
    assert got == {row: [i % 2**64 for i in meaning(*row)] for row in rows}


def edges(dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    near = {*(n + step for n in (low, 0, high // 2, high) for step in (-3, -1, 0, 1, 2)), 5, 10, -10}
    return sorted(n for n in near if low <= n <= high)


def test_a_step_of_either_sign_at_run_time(path):
    check("range(a, b, s)", ["i4"] * 3, itertools.product(edges("i4"), edges("i4"), filter(None, edges("i4"))))


@pytest.mark.parametrize("dtypes", ["i1 i1 i1", "i8 i8 i8", "u1 u1 i4", "u4 u4 i4", "u8 u8 u8", "u8 u8 i4", "i4 i8 u1"])
def test_every_integer_type_up_to_its_ends(dtypes):
    starts, stops, steps = map(edges, dtypes.split())
    check("tl.range(a, b, step=s, num_stages=2)", dtypes.split(), itertools.product(starts, stops, filter(None, steps)))


@pytest.mark.parametrize("step", [4, -4, 2**30, -(2**31) + 1])
def test_a_constant_step_does_not_overflow(step):
    check(f"range(a, b, {step})", ["i4"] * 3, itertools.product(edges("i4"), edges("i4"), [step]))


@pytest.mark.parametrize(
    ("iterator", "dtype", "values"),
    [
        ("range(10, 0, s)", "i4", [-2, -11, 3]),
        ("range(0, 5, s)", "i4", [-3, 2]),
        ("range(190, s)", "u1", [200, 3]),
        ("range(s - 1, -1, -1)", "u8", [4]),
    ],
)
def test_constant_bounds(iterator, dtype, values):
    check(iterator, [dtype] * 3, [(0, 0, n) for n in values], lambda a, b, s: eval(iterator))


@pytest.mark.parametrize("step", ["step", "0"])
def test_a_step_of_zero_is_an_error(step):
    kernel = jit_source(f"""
        def kernel(X, step):
            for i in range(5, 0, {step}):
                tl.store(X, i)
    """)
    with pytest.raises(lowtide.Error, match="the step of a range must not be zero") as caught:
        launch(kernel, 1, np.zeros(1, int), 0)
    assert str(caught.value).startswith(line_of(kernel, "range"))


def test_the_bounds_are_computed_once_and_the_variable_outlives_the_loop():
    @triton.jit
    def kernel(X, n):
        for i in range(tl.atomic_add(X, 1)):
            for j in range(i, -1, -1):
                j += 10
        k = 7
        for k in range(n, 0):
            tl.store(X, k)
        tl.store(X + 1, i)
        tl.store(X + 2, k)

    launch(kernel, 1, x := np.array([3, 0, 0], np.int32), 5)
    assert x.tolist() == [4, 2, 7]


def test_a_loop_that_is_cut_into_strips_misses_no_iteration():
    @triton.jit
    def kernel(X, start, stop, step):
        total = tl.zeros([], tl.int64)
        for i in range(start, stop, step):
            total += i
        tl.store(X, total)

    for bounds in [(2, 3_000_001, 7), (2**31 - 2, -(2**31), -4099), (-(2**31), 2**31 - 1, 40_001)]:
        launch(kernel, 1, x := np.zeros(1, np.int64), *bounds)
        assert x[0] == sum(range(*bounds))


def test_a_range_of_floats_is_refused():
    with pytest.raises(triton.CompilationError, match=r"a range takes scalar integers, not \(int32, fp32, int32\)"):
        launch(recorder("range(b)"), 1, *[np.zeros(MOST + 1, "f4")] * 4)
