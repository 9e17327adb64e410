"""A load sees memory as it was before any later store, however the arguments overlap."""

import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, launch

pytestmark = pytest.mark.usefixtures("path")


def test_overlapping_arguments():
    @triton.jit
    def kernel(X, Out):
        i = tl.arange(0, 256)
        tl.store(Out + i, tl.load(X + i) * 2)

    for shift in (300, 0, 1, 17, -1, -70):  # One compiled kernel meets separate and overlapping arguments in turn.
        memory = np.arange(700, dtype=np.float32)
        source, want = memory if shift < 300 else memory.copy(), memory.copy()
        want[100 + shift : 356 + shift] = memory[100:356] * 2
        launch(kernel, 1, source[100:], memory[100 + shift :])
        assert_same(memory, want)


def test_a_loaded_value_is_used_after_a_store_to_its_source():
    @triton.jit
    def kernel(X, Y, n):
        i = tl.arange(0, 128)
        x, y = tl.load(X + i, mask=i < n), tl.load(Y + i % n)
        tl.store(X + i, y, mask=i < n)
        tl.store(Y + i, x, mask=i < n)

    x, y = np.arange(100), -np.arange(100)
    launch(kernel, 1, x, y, 100)
    assert_same(np.r_[x, y], np.r_[-np.arange(100), :100])


def test_a_value_loaded_before_a_loop_survives_its_stores():
    @triton.jit
    def kernel(X, n):
        i = tl.arange(0, 64)
        first = tl.load(X + i)
        for _ in range(n):
            tl.store(X + i, tl.load(X + i) + first)

    x = np.arange(64)
    launch(kernel, 1, x, 3)
    assert_same(x, np.arange(64) * 4)


def test_in_place_reversal_and_transpose():
    @triton.jit
    def kernel(X):
        flat = tl.arange(0, 1024)
        tl.store(X + flat, tl.load(X + 1023 - flat))
        p = X + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        tl.store(p, tl.trans(tl.load(p)))

    x = np.arange(1024, dtype=np.int32).reshape(32, 32)
    want = x[::-1, ::-1].T.copy()
    launch(kernel, 1, x)
    assert_same(x, want)


def test_an_update_through_a_block_that_overlaps_itself_happens_once():
    @triton.jit
    def kernel(X, stride):
        p = X + tl.arange(0, 4)[:, None] * stride + tl.arange(0, 32)[None, :]
        tl.store(p, tl.load(p) + 1)

    x = np.zeros(56, np.int32)
    launch(kernel, 1, x, 8)
    assert_same(x, [1] * 56)


def test_a_scalar_store_or_atomic_between_load_and_use():
    @triton.jit
    def kernel(X, Out):
        i = tl.arange(0, 32)
        before = tl.load(X + i)
        tl.store(X + 3, 100)
        between = tl.load(X + i)
        tl.atomic_add(X + i, 1000)
        tl.store(Out + i, before + between)

    out = np.zeros(32, np.int32)
    launch(kernel, 1, np.ones(32, np.int32), out)
    assert_same(out, np.where(np.arange(32) == 3, 101, 2))


def test_a_pointer_made_from_an_integer_may_alias_anything():
    @triton.jit
    def kernel(X, address):
        i = tl.arange(0, 128)
        tl.store(address.to(tl.pointer_type(tl.int64)) + i, tl.load(X + i))

    x = np.arange(129)
    launch(kernel, 1, x, x[1:].ctypes.data)
    assert_same(x, np.r_[0, :128])
