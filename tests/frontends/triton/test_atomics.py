import numpy as np
import pytest
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from support import assert_same, integers, jit_source, launch


@pytest.mark.parametrize("dtype", [np.int32, np.float16, bfloat16, np.float32, np.float64])
def test_masked_scatter_add(dtype, path):
    @triton.jit
    def kernel(Values, Indices, Out):
        at = tl.program_id(0) * 256 + tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
        index = tl.load(Indices + at)
        tl.atomic_add(Out + index * 2 - 2, tl.load(Values + at), mask=index > 0)

    values, indices = integers(-1, 2, 8 * 256), integers(0, 20, 8 * 256, seed=1)
    out, want = np.zeros(38, dtype), np.zeros(40)
    np.add.at(want, indices * 2, values)
    launch(kernel, 8, values.astype(dtype), indices, out)
    np.testing.assert_array_equal(out.astype(float), want[2:])


@pytest.mark.parametrize(
    ("name", "dtype", "combine"),
    [
        ("max", np.float32, np.maximum),
        ("min", np.int64, np.minimum),
        ("max", np.uint32, np.maximum),
        ("xor", np.int32, np.bitwise_xor),
        ("and", np.int32, np.bitwise_and),
        ("or", np.int64, np.bitwise_or),
        ("xchg", np.float32, lambda old, new: new),
    ],
)
def test_updates_give_the_old_value(name, dtype, combine):
    kernel = jit_source(f"""
        def kernel(X, Y, Old):
            i = tl.arange(0, 32)
            tl.store(Old + i, tl.atomic_{name}(X + i, tl.load(Y + i)))
    """)
    start, y, old = integers(-50, 50, 32, dtype=dtype), integers(-50, 50, 32, dtype=dtype, seed=1), np.zeros(32, dtype)
    launch(kernel, 1, x := start.copy(), y, old)
    assert_same(np.r_[old, x], np.r_[start, combine(start, y)])


def test_no_update_is_lost_between_threads():
    @triton.jit
    def kernel(Counts, Sums):
        tl.atomic_add(Counts + tl.arange(0, 4), 1)
        tl.atomic_add(Sums, 1.0)

    counts, sums = np.zeros(4, np.int32), np.zeros(1, np.float32)
    launch(kernel, 100_000, counts, sums)
    assert counts.tolist() == [100_000] * 4 and sums[0] == 100_000


def test_a_lock_guards_plain_loads_and_stores():
    @triton.jit
    def kernel(Lock, Totals, Seen):
        i = tl.arange(0, 64)
        while tl.atomic_cas(Lock, 0, 1) == 1:
            pass
        before = tl.load(Totals + i)
        tl.store(Totals + i, before + 1)
        tl.debug_barrier()
        tl.atomic_xchg(Lock, 0)
        tl.store(Seen + tl.program_id(0), tl.sum(before, 0))

    totals, seen = np.zeros(64, np.int32), np.zeros(20_000, np.int32)
    launch(kernel, 20_000, np.zeros(1, np.int32), totals, seen)
    assert_same(totals, [20_000] * 64)
    assert_same(np.sort(seen), np.arange(20_000) * 64)


def test_programs_may_wait_for_lower_ones():
    @triton.jit
    def kernel(Chain):
        pid = tl.program_id(0)
        while tl.load(Chain + pid, volatile=True) == 0:
            pass
        tl.atomic_xchg(Chain + pid + 1, tl.load(Chain + pid) + 1)

    chain = np.r_[1, np.zeros(5000, int)]
    launch(kernel, 5000, chain)
    assert_same(chain, np.arange(5001) + 1)
