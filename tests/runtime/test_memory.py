"""Calls leak nothing, and code goes when its kernel does."""

from support import run_script

MEASURE = """
    import ctypes, gc, numpy as np, lowtide, triton, triton.language as tl

    class Heap(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "arena a b c mapped d e used f g".split()]

    (mallinfo := ctypes.CDLL(None).mallinfo2).restype = Heap

    def heap():
        gc.collect()
        return mallinfo().used + mallinfo().mapped

    def code():
        return sum(" r-xp 00000000 00:00 0 \\n" in line for line in open("/proc/self/maps"))

    @triton.jit
    def fill(X, N: tl.constexpr):
        tl.store(X + tl.program_id(0) * 64 + tl.arange(0, 64), N)

    x = lowtide.buffer(np.zeros(256, np.int32))
"""


def test_calls_leave_the_heap_as_it_was(tmp_path):
    script = """
    text = "func.func @f(%x: T) -> T { %y = arith.addi %x, %x : T  return %y : T }"
    double = lowtide.compile(text.replace("T", "tensor<?xi32>")).f

    def after(calls):
        for _ in range(calls):
            fill[(4,)](x, 1)
            double(x.array)
        return heap()

    sizes = [after(5000) for _ in range(4)]
    print(min(np.diff(sizes)))  # Python grows a table of its own now and then.
    """
    assert int(run_script(tmp_path, MEASURE + script, PYTHONMALLOC="malloc")) < 5000


def test_llvm_keeps_nothing_of_dropped_code(tmp_path):
    script = """
    from lowtide.backend.machine_code import object_code
    from lowtide.runtime import host, loader

    def after(count):
        for _ in range(count):
            cycle = [loader.Library(object_code("define i32 @f() { ret i32 1 }", host.target()), "f")]
            cycle.append(cycle)
        del cycle
        return heap()

    print(np.diff([after(64), after(64)])[0] // 64)
    """
    assert int(run_script(tmp_path, MEASURE + script, PYTHONMALLOC="malloc")) < 3000


def test_dropped_kernels_are_unloaded(tmp_path):
    script = """
    def load(numbers):
        kernel = triton.jit(fill.fn)
        for n in numbers:
            kernel[(4,)](x, n)
        return code()

    load([0])
    heap()
    before, loaded = code(), load(range(1, 9))
    load([0])  # Triton keeps the last kernel of each name.
    heap()
    print(loaded - before >= 8, code() - before)
    """
    assert run_script(tmp_path, MEASURE + script) == "True 0\n"
