import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, launch

pytestmark = pytest.mark.usefixtures("path")


def test_early_returns():
    @triton.jit
    def kernel(Out):
        pid = tl.program_id(0)
        p = Out + pid * 4 + tl.arange(0, 4)
        if pid == 0:
            return
        x = tl.arange(0, 4)
        if pid % 2:
            if pid == 3:
                tl.store(p, 33)
                return
            x += 10
        elif pid == 4:
            return
        tl.store(p, x + pid)

    out = np.full((6, 4), -1, np.int32)
    launch(kernel, 6, out)
    assert_same(out, [[-1] * 4, [11, 12, 13, 14], [2, 3, 4, 5], [33] * 4, [-1] * 4, [15, 16, 17, 18]])


def test_calls_that_triton_does_not_inline():
    @triton.jit
    def capped(x, limit):
        if x > limit:
            return limit
        return x

    @triton.jit(noinline=True)
    def put(p, value):
        tl.store(p, value)

    @triton.jit
    def kernel(Out, n):
        for i in range(n):
            put(Out + i, capped(i * i, n))

    out = np.zeros(6, np.int32)
    launch(kernel, 1, out, 6)
    assert_same(out, [0, 1, 4, 6, 6, 6])


@pytest.mark.parametrize("n", [0, 1, 7])
def test_carried_blocks_that_read_one_another(n):
    @triton.jit
    def kernel(Out, n):
        at = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        a, b, c = at, at * 2, at % 7
        first = a + tl.sum(c, 0)[None, :]
        d = first
        for i in range(n):
            a, b, c = b, a + b, tl.trans(c) + a
            if i % 2:
                d = d + first
        tl.store(Out + at, a + b * 3 + c * 5 + d * 7 + first)

    out, at = np.zeros((16, 16), np.int32), np.arange(256).reshape(16, 16)
    a, b, c = at, at * 2, at % 7
    first = a + c.sum(0)
    for _ in range(n):
        a, b, c = b, a + b, c.T + a
    launch(kernel, 1, out, n)
    assert_same(out, a + b * 3 + c * 5 + first * (1 + n // 2) * 7 + first)


def test_while_on_blocks():
    @triton.jit
    def collatz(Out):
        i = tl.arange(0, 32)
        x, steps = i + 1, i * 0
        while tl.max(x, 0) > 1:
            steps += x > 1
            x = tl.where(x == 1, 1, tl.where(x % 2 == 0, x // 2, 3 * x + 1))
        tl.store(Out + i, steps)

    out = np.zeros(32, np.int32)
    launch(collatz, 1, out)
    assert out[:7].tolist() == [0, 1, 7, 2, 5, 8, 16] and out[26] == 111


def test_counting_down_and_three_grid_axes():
    @triton.jit
    def kernel(Out, n):
        total = 0
        for i in range(n, 0, -2):
            total = total * 10 + i
        at = (tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)) * tl.num_programs(0) + tl.program_id(0)
        tl.store(Out + at, total + at * tl.num_programs(2))

    out = np.zeros(3 * 5 * 7, np.int32)
    launch(kernel, (3, 5, 7), out, 5)
    assert_same(out, 531 + np.arange(105) * 7)


@pytest.mark.parametrize("n", [0, 1, 2, 5])
def test_loop_variables_that_start_as_one_value(n):
    @triton.jit
    def kernel(X, n):
        p = X + tl.arange(0, 4)
        current = tl.load(p)
        previous, older, untouched = current, current, current
        for _ in range(n):
            older, previous, current = previous, current, current + 1
        count = n
        last = count
        while count > 0:
            if count > 1:
                last = count
            count -= 1
        tl.store(p + 4, previous)
        tl.store(p + 8, older)
        tl.store(p + 12, untouched + last)

    x = np.zeros((4, 4), np.int32)
    launch(kernel, 1, x, n)
    assert x[1:].T.tolist() == [[max(n - 1, 0), max(n - 2, 0), min(n, 2)]] * 4
