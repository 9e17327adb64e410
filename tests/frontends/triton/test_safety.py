"""No kernel corrupts or aborts the process, and each error says where and why."""

import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, before_unmapped_page, elementwise, jit_source, launch, line_of

import lowtide
from lowtide.codegen.memory import arena


def test_the_message_names_line_program_argument_and_switch(path):
    @triton.jit
    def copy(Source, Target):
        i = (tl.program_id(1) * 2 + tl.program_id(0)) * 64 + tl.arange(0, 64)
        x = tl.load(Source + i)
        tl.store(Target + i, x)

    target = before_unmapped_page(200, np.float32)
    with pytest.raises(lowtide.Error) as error:
        launch(copy, (2, 3), np.ones(384, np.float32), target)
    for part in (
        line_of(copy, "tl.store"),
        "store in program (1, 1, 0) of copy",
        "'Target'",
        "800 bytes",
        "LOWTIDE_CHECK=0",
    ):
        assert part in str(error.value)
    assert_same(target, np.arange(200) < 192)  # Earlier stores remain, and none of the bad one happened.


@pytest.mark.parametrize(
    "statement",
    [
        "tl.store(Y + i, tl.load(X + i + 1))",
        "tl.store(Y + i, tl.load(X + i - 1))",
        "tl.store(Y + i, tl.load(X + i + 1), mask=i < 3)",
        "tl.store(Y + i, tl.load(X + 62 - i))",
        "tl.store(Y + i, tl.load(X + (i + n) % (n + 1)))",
        "tl.store(Y + i, tl.load(X + i * i))",
        "tl.store(Y + i, tl.load(X + tl.load(Y + i) + i // 63 * n))",
        "tl.store(Y + i, tl.load(X + (i * n).to(tl.int64) * 4611686018427387905, mask=i < 5))",
        "tl.store(Y + i, tl.load(tl.where(i == 9, X + n, Y + i)))",
        "tl.store(Y, tl.load(X + n))",
        "tl.store(Y, tl.load((X + 63).to(tl.pointer_type(tl.int64))))",
        "tl.store(X + i[:, None] * n + i[None, :], 1, mask=i[:, None] < 2)",
        "tl.store(X + i * 7 % 65, 1)",
        "tl.atomic_add(X + i + 1, 1)",
        "tl.atomic_cas(X - 1, 0, 1)",
    ],
)
def test_every_kind_of_access_is_checked(statement, path):
    kernel = jit_source(f"""
        def kernel(X, Y, n):
            i = tl.arange(0, 64)
            {statement}
    """)
    x, y = before_unmapped_page(64, np.int32), np.zeros(1000, np.int32)
    with pytest.raises(lowtide.Error, match=r">:4:\d+: out-of-bounds .* of the storage of 'X'"):
        launch(kernel, 1, x, y, 64)
    assert not x.any() and not y.any()


def test_bounds_travel_through_loops_and_calls(path):
    @triton.jit(noinline=True)
    def touch(p):
        tl.store(p, 1)

    @triton.jit
    def kernel(Long, Short, n):
        p, q = Long, Short
        for _ in range(n):
            touch(p)
            p, q = q + 1, p + 1

    with pytest.raises(lowtide.Error, match="byte 20 of the storage of 'Short'") as error:
        launch(kernel, 1, np.zeros(99, np.int32), np.zeros(4, np.int32), 9)
    assert line_of(touch, "tl.store") in str(error.value)


def test_a_view_may_reach_the_rest_of_its_storage():
    @triton.jit
    def kernel(X):
        tl.store(X - 2, tl.load(X + 5))

    whole = np.arange(8)
    launch(kernel, 1, whole[2:4])
    assert whole[0] == 7


def test_the_lowest_failing_program_is_reported():
    @triton.jit
    def kernel(X):
        tl.store(X + tl.program_id(0) * 1024 + tl.arange(0, 1024), 1)

    x = np.zeros(1024 * 1500, np.int32)
    with pytest.raises(lowtide.Error, match=r"program \(1500, 0, 0\)"):
        launch(kernel, 4000, x)
    assert x.all()


def test_a_failure_under_a_lock_does_not_hang_the_other_threads():
    @triton.jit
    def kernel(Lock, X):
        while tl.atomic_cas(Lock, 0, 1) == 1:
            pass
        tl.store(X + tl.program_id(0) // 3000, 1)
        tl.atomic_xchg(Lock, 0)

    with pytest.raises(lowtide.Error, match="'X'"):
        launch(kernel, 4000, np.zeros(1, np.int32), np.zeros(1, np.int32))


def test_a_null_pointer_is_caught():
    @triton.jit
    def kernel(Table):
        tl.store(tl.load(Table).to(tl.pointer_type(tl.float32)) + 2, 1.0)

    with pytest.raises(lowtide.Error, match="the address 0x8 cannot be valid"):
        launch(kernel, 1, np.zeros(1, np.int64))


def test_checks_can_be_turned_off(monkeypatch):
    @triton.jit
    def kernel(X):
        tl.store(X + 3, 7)

    monkeypatch.setenv("LOWTIDE_CHECK", "0")
    memory = bytearray(4)
    launch(kernel, 1, np.frombuffer(memory, np.uint8, 2))
    assert memory[3] == 7


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint32, np.uint64])
def test_division_never_traps(dtype, path):
    lowest = np.iinfo(dtype).min
    x, y = np.array([7, lowest, 9], dtype), np.array([0, -1, 2]).astype(dtype)
    assert_same(elementwise("x // y", dtype, x, y)[1:], [lowest, 4])
    assert_same(elementwise("x % y", dtype, x, y)[1:], [0, 1])


def test_division_by_zero_in_an_address_does_not_trap(path):
    @triton.jit
    def kernel(X, n):
        i = tl.arange(0, 32)
        tl.store(X + i % n + 7 // n * 0, 1, mask=i < n)

    launch(kernel, 1, x := np.zeros(4, np.int32), 0)
    assert not x.any()


def test_the_largest_blocks_run(monkeypatch):
    source = """
        def kernel(X):
            i = tl.arange(0, 1048576)
            a = tl.cumsum(tl.load(X + i), 0)
            tl.store(X + i, tl.cumsum(a, 0, reverse=True) - a)
    """
    x = np.ones(1 << 20)
    launch(jit_source(source), 1, x)
    assert x[-2:].tolist() == [1 << 20, 0]
    monkeypatch.setattr(arena, "MAX_SCRATCH", 10 << 20)
    with pytest.raises(lowtide.Error, match=r">:5:\d+: the blocks that are live here need more than 10 MiB"):
        launch(jit_source(source + "\n            tl.store(X, 0)"), 1, x)


def test_an_unsupported_op_names_its_line():
    @triton.jit
    def kernel(X):
        x = tl.load(X + tl.arange(0, 4))
        y = tl.inline_asm_elementwise("activemask.b32 $0;", "=r,r", [x], tl.int32, True, 1)
        tl.store(X + tl.arange(0, 4), y)

    with pytest.raises(lowtide.Error, match="inline") as error:
        launch(kernel, 1, np.zeros(4, np.int32))
    assert line_of(kernel, "inline_asm") in str(error.value)


def test_device_assert(path):
    @triton.jit(debug=True)
    def kernel(X):
        tl.device_assert(tl.load(X + tl.program_id(0) * 32 + tl.arange(0, 32)) >= 0, 'needs "x" ≥ 0')

    x = np.arange(96)
    launch(kernel, 3, x)
    x[40] = -1
    with pytest.raises(
        lowtide.Error, match=r'assertion failed in program \(1, 0, 0\) of kernel: needs "x" ≥ 0'
    ) as error:
        launch(kernel, 3, x)
    assert line_of(kernel, "device_assert") in str(error.value)


def test_bad_launches():
    @triton.jit
    def kernel(X):
        tl.store(X, 1)

    x = np.zeros(1)
    launch(kernel, (5, 0), x)
    assert x[0] == 0
    for grid in (-1, 2**31):
        with pytest.raises(lowtide.Error, match="the grid"):
            launch(kernel, grid, x)
    x.flags.writeable = False
    with pytest.raises(lowtide.Error, match="writes to 'X', which is a read-only array"):
        launch(kernel, 1, x)
