"""Each racy kernel has a sound twin, which is the same kernel with `RACY=False`."""

import numpy as np
import pytest
import triton
import triton.language as tl
from support import launch, line_of

import lowtide
from lowtide import gpu_model
from lowtide.gpu_model import GpuModel

pytestmark = pytest.mark.usefixtures("on_gpu")


def report(kernel, grid, *arguments, **keywords):
    with pytest.raises(lowtide.Error, match="data race") as error:
        launch(kernel, grid, *arguments, **keywords)
    return str(error.value)


def ints(*shape):
    return np.zeros(shape, np.int32)


@triton.jit
def accumulate(P, RACY: tl.constexpr):
    if RACY:
        before = tl.load(P + 5)
        tl.store(P + 5, before + 1)
    else:
        tl.atomic_add(P + 5, 1)


def test_a_report_has_both_lines_both_programs_and_the_element():
    message = report(accumulate, 64, ints(2, 3), True)
    assert line_of(accumulate, "tl.load") in message
    assert line_of(accumulate, "tl.store") in message
    for part in ("load in program (1, 0, 0)", "in program (0, 0, 0)", "element [1, 2] of 'P'"):
        assert part in message
    launch(accumulate, 64, total := ints(6), False)
    assert total[5] == 64


def test_the_checks_can_change_between_launches_of_one_kernel():
    first = report(accumulate, (1, 2, 2), ints(6), True)
    for model in (None, GpuModel(checks=frozenset({"views"})), GpuModel(checks=frozenset({"hints"}))):
        with gpu_model.standing_in_for(model):
            launch(accumulate, 1, total := ints(6), True)
            launch(accumulate, 2, ints(6), True)
        assert total[5] == 1
    assert report(accumulate, (1, 2, 2), ints(6), True) == first
    assert "(0, 1, 0)" in first


@pytest.mark.parametrize("dtype", [np.int8, np.float16, np.float32, np.int64])
def test_tiles_that_overlap(dtype):
    @triton.jit
    def kernel(Out, n, step):
        rows, columns = tl.arange(0, 4)[:, None], tl.arange(0, 32)[None, :]
        at = tl.program_id(0) * step + columns
        tl.store(Out + rows * 100 + at, tl.program_id(0) + 1, mask=(columns < n) & (rows < 3))

    out = np.zeros((3, 100), dtype)
    launch(kernel, 4, out, 23, 23)
    np.testing.assert_array_equal(out[2, :92], np.repeat([1, 2, 3, 4], 23))
    assert "element [0, 22] of 'Out'" in report(kernel, 4, np.zeros_like(out), 23, 22)


def test_a_scatter_races_only_if_the_values_differ():
    @triton.jit
    def kernel(Out, Index, Values):
        i = tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.store(Out + tl.load(Index + i), tl.load(Values + i))

    index = np.arange(64, dtype=np.int32)
    index[50] = 3
    launch(kernel, 4, ints(64), index, index + 1)
    message = report(kernel, 4, ints(64), index, np.arange(1, 65, dtype=np.int32))
    assert "element [3] of 'Out'" in message
    assert "(3, 0, 0)" in message


def test_programs_may_read_what_they_all_wrote_alike():
    @triton.jit
    def kernel(Shared, Out, RACY: tl.constexpr):
        tl.store(Shared, 7)
        tl.store(Out + tl.program_id(0), tl.load(Shared))
        if RACY and tl.program_id(0) == 3:
            tl.store(Shared, 8)

    launch(kernel, 4, ints(1), out := ints(4), False)
    assert (out == 7).all()
    report(kernel, 4, ints(1), out, True)


@pytest.mark.parametrize("shift", [-1, 1])
def test_a_stencil_races_only_in_place(shift):
    @triton.jit
    def kernel(X, Y, shift):
        i = 1 + tl.program_id(0) * 16 + tl.arange(0, 16)
        tl.store(Y + i, tl.load(X + i + shift) + 100)

    x = np.arange(66, dtype=np.int32)
    launch(kernel, 4, x, ints(66), shift)
    launch(kernel, 4, x, x, 0)
    report(kernel, 4, x, x, shift)


def test_elements_that_are_loaded_and_thrown_away_do_not_race():
    @triton.jit
    def kernel(X, n, RACY: tl.constexpr):
        i = tl.arange(0, 16)
        x = tl.load(X + tl.program_id(0) * n + i)
        total = tl.sum(x if RACY else tl.where(i >= n, 0, x))
        tl.store(X + tl.program_id(0) * n + i, x + total, mask=i < n)

    launch(kernel, 3, x := ints(40) + 1, 10, False)
    assert (x[:30] == 11).all()
    report(kernel, 3, x, 10, True)


def test_atomics_race_with_plain_accesses():
    @triton.jit
    def kernel(Total, Out, clears, reads):
        if tl.program_id(0) == clears:
            tl.store(Total, 0)
        tl.atomic_add(Total, 1)
        if tl.program_id(0) == reads:
            tl.store(Out, tl.load(Total))

    launch(kernel, 4, ints(1), ints(1), -1, -1)
    for clears, reads in ((0, -1), (3, -1), (-1, 0), (-1, 3)):
        report(kernel, 4, ints(1), ints(1), clears, reads)


@pytest.mark.parametrize("wrong", [{"TAKE": "relaxed"}, {"GIVE": "relaxed"}, {"SCOPE": "cta"}])
def test_a_lock(wrong):
    @triton.jit
    def kernel(Lock, Sums, TAKE: tl.constexpr = "acquire", GIVE: tl.constexpr = "release", SCOPE: tl.constexpr = "gpu"):
        group = tl.program_id(0) % 3
        while tl.atomic_cas(Lock + group, 0, 1, sem=TAKE, scope=SCOPE) == 1:
            pass
        at = Sums + group * 32 + tl.arange(0, 32)
        tl.store(at, tl.load(at) + 1)
        tl.atomic_xchg(Lock + group, 0, sem=GIVE)

    launch(kernel, 30_000, ints(3), sums := ints(96))
    assert (sums == 10_000).all()
    assert "(3, 0, 0)" in report(kernel, 30, ints(3), sums, **wrong)


def test_the_last_program_may_read_all_parts_and_reset_the_counter():
    @triton.jit
    def kernel(Parts, Counter, Out, RACY: tl.constexpr):
        program = tl.program_id(0)
        if not RACY:
            tl.store(Parts + program, program + 1)
        is_last = tl.atomic_add(Counter, 1) == 63
        if RACY:
            tl.store(Parts + program, program + 1)
        if is_last:
            tl.store(Out, tl.sum(tl.load(Parts + tl.arange(0, 64))))
            tl.store(Counter, 0)

    launch(kernel, 64, ints(64), ints(1), out := ints(1), False)
    assert out == 64 * 65 // 2
    assert "element [0] of 'Parts'" in report(kernel, 64, ints(64), ints(1), out, True)


@pytest.mark.parametrize("toward", [-1, 1])
@pytest.mark.parametrize("how", ["acquire", "volatile", "relaxed"])
def test_a_scan_that_waits_for_its_neighbour(how, toward):
    @triton.jit
    def kernel(Sums, Flags, toward, HOW: tl.constexpr):
        program, total = tl.program_id(0), 1
        other = program + toward
        if other >= 0 and other < tl.num_programs(0):
            if HOW == "volatile":
                while tl.load(Flags + other, volatile=True) == 0:
                    pass
            else:
                while tl.atomic_add(Flags + other, 0, sem=HOW) == 0:
                    pass
            total += tl.load(Sums + other)
        tl.store(Sums + program, total)
        if HOW == "volatile":
            tl.store(Flags + program, 1)
        else:
            tl.atomic_xchg(Flags + program, 1, sem="release")

    if how == "relaxed":
        report(kernel, 20, ints(20), ints(20), toward, how)
    else:
        launch(kernel, 20, sums := ints(20), ints(20), toward, how)
        np.testing.assert_array_equal(sums[::-toward], np.arange(1, 21))


@triton.jit
def barrier(Arrived, count):
    tl.atomic_add(Arrived, 1, sem="release")
    while tl.atomic_add(Arrived, 0, sem="acquire") < count * tl.num_programs(0):
        pass


@triton.jit
def rotate(X, Arrived, RACY: tl.constexpr, stray=0):
    program, passed = tl.program_id(0), 0
    for _ in range(3):
        x = tl.load(X + (program + 1) % tl.num_programs(0) + (program == 5) * stray)
        passed += 1
        barrier(Arrived, passed)
        tl.store(X + program, x)
        if not RACY:
            passed += 1
            barrier(Arrived, passed)


def test_a_cooperative_grid():
    launch(rotate, 12, x := np.arange(12, dtype=np.int32), ints(1), False, launch_cooperative_grid=True)
    np.testing.assert_array_equal(x, np.roll(np.arange(12), -3))
    assert len({report(rotate, 12, x.copy(), ints(1), True, launch_cooperative_grid=True) for _ in range(3)}) == 1


def test_a_failure_ends_the_programs_that_wait():
    with pytest.raises(lowtide.Error, match=r"out-of-bounds load in program \(5, 0, 0\)"):
        launch(rotate, 12, ints(12), ints(1), False, 100)


def test_arguments_of_different_types_in_one_storage():
    @triton.jit
    def kernel(Words, Bytes, at):
        if tl.program_id(0) == 0:
            tl.store(Words + 1, -1)
        else:
            tl.store(Bytes + at, 2)

    words = ints(4)
    launch(kernel, 2, words, words.view(np.int8), 8)
    words[:] = 0
    assert "element [7] of 'Bytes'" in report(kernel, 2, words, words.view(np.int8), 7)


def test_a_pointer_that_is_chosen_for_each_element():
    @triton.jit
    def kernel(A, B, step):
        i = tl.arange(0, 8)
        tl.store(tl.where(i < 4, A + tl.program_id(0) * 8, B + tl.program_id(0) * step) + i, tl.program_id(0) + 1)

    launch(kernel, 2, ints(16), ints(16), 4)
    assert "element [7] of 'B'" in report(kernel, 2, ints(16), ints(16), 3)
