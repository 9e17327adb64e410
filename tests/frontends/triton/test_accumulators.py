"""Atomics that only accumulate run without locks, and still lose no update."""

import mmap
import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from support import assert_same, integers, jit_source, launch, stages

import lowtide
from lowtide.runtime import kernel as kernels

SCATTER = """
    def kernel(Out, Values, Indices):
        i = tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.atomic_{}(Out + tl.load(Indices + i), tl.load(Values + i), mask=i % 5 > 0)
"""
ROWS = """
    def kernel(Out, Values, n):
        i = tl.arange(0, 64)
        tl.atomic_add(Out + i % n, tl.load(Values + i))
"""


@pytest.fixture(params=[0, 1, 3])
def threads(request, monkeypatch):
    """Forces each way of running: with locks, on one thread, and with private copies."""
    monkeypatch.setattr(kernels, "threads_without_locks", lambda *_: request.param)


@pytest.mark.parametrize(
    ("name", "dtype", "combine"),
    [
        ("add", np.float32, np.add),
        ("add", np.int64, np.add),
        ("max", np.int32, np.maximum),
        ("min", np.uint32, np.minimum),
        ("max", np.uint64, np.maximum),
        ("and", np.uint32, np.bitwise_and),
        ("xor", np.int32, np.bitwise_xor),
    ],
)
def test_scattered_updates(name, dtype, combine, threads):
    count = 128 * 2000
    values, indices = integers(-9, 9, count, dtype=dtype), integers(0, 40, count, seed=1)
    whole, live = integers(-9, 9, 50, dtype=dtype, seed=2), np.arange(count) % 5 > 0
    combine.at((want := whole.copy())[3:], indices[live], values[live])
    compiled = launch(jit_source(SCATTER.format(name)), count // 128, whole[3:], values, indices)
    assert_same(whole, want)
    assert "rt.update" in stages(compiled)[0]["unlock-accumulators"]


def test_elements_that_get_no_update_keep_their_bits(threads):
    out = np.array([0, 0x80000000, 0x7F800001, 1], np.uint32)
    launch(jit_source(SCATTER.format("add")), 4000, out.view("f4"), np.ones(512_000, "f4"), np.zeros(512_000, "i4"))
    assert out.tolist() == [np.float32(409_600).view(np.uint32), 0x80000000, 0x7F800001, 1]


@pytest.mark.parametrize("n", [2, 9, 40, 64])
def test_lanes_that_share_an_address_all_count(n, path):
    launch(jit_source(ROWS), 3, out := np.zeros(n, np.float32), np.ones(64, np.float32), n)
    assert_same(out, 3 * np.bincount(np.arange(64) % n))


def test_a_stray_update_is_reported_in_the_users_storage(threads):
    kernel, indices = jit_source(SCATTER.format("add")), np.zeros(512_000, np.int32)
    indices[-1] = 10
    with pytest.raises(lowtide.Error, match=r":4:5: .* at byte 40 of the storage of 'Out', which has 40 bytes"):
        launch(kernel, 4000, np.zeros(10, np.float32), np.ones(512_000, np.float32), indices)


@pytest.mark.parametrize(
    "other", ["tl.store(Seen, tl.load(Out))", "tl.store(Seen, tl.atomic_add(Seen, 1))", "tl.store(Out + 1, 5)"]
)
def test_an_argument_that_is_also_accessed_keeps_its_locks(other):
    kernel = jit_source(f"def kernel(Out, Seen):\n    tl.atomic_add(Out, 1)\n    {other}")
    compiled = launch(kernel, 50_000, out := np.zeros(2, np.int32), np.zeros(1, np.int32))
    assert out[0] == 50_000 and "rt.update" not in stages(compiled)[0]["unlock-accumulators"]


def test_launches_from_several_threads_lose_nothing():
    kernel, out, values = jit_source(ROWS), np.zeros(64, np.int32), np.ones(64, np.int32)
    launch(kernel, 1, out, values, 64)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: launch(kernel, 5000, out, values, 64), range(40)))
    assert set(out) == {200_001}


@pytest.mark.parametrize(
    "shared",
    [
        lambda: lowtide.buffer(np.frombuffer(mmap.mmap(-1, 256), np.int32)),
        lambda: torch.zeros(64, dtype=torch.int32).share_memory_(),
    ],
)
def test_processes_that_share_memory_lose_nothing(shared):
    kernel, out, values = jit_source(ROWS), shared(), np.ones(64, np.int32)
    launch(kernel, 1, out, values, 64)
    child = multiprocessing.get_context("fork").Process(target=launch, args=(kernel, 50_000, out, values, 64))
    child.start()
    launch(kernel, 50_000, out, values, 64)
    child.join()
    assert set(np.asarray(getattr(out, "array", out))) == {100_001}
