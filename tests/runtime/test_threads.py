import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, launch, run_script

# The two programs wait for each other, so this finishes only if they run on two threads at once.
MEETING = """
    import os, sys
    {imports}

    def meet():
        import numpy as np, triton, triton.language as tl, lowtide
        globals()["tl"] = tl

        @triton.jit
        def kernel(Count):
            tl.atomic_add(Count, 1)
            while tl.load(Count, volatile=True) < 2:
                pass

        for _ in range(50):
            kernel[(2,)](lowtide.buffer(count := np.zeros(1, np.int32)))
            assert count[0] == 2

    def in_child(call):
        if (pid := os.fork()) == 0:
            call()
            os._exit(0)
        assert os.waitpid(pid, 0)[1] == 0

    {steps}
    print("done")
"""
WITHOUT_TORCH = "import atexit; atexit.register(lambda: 'torch' in sys.modules and print('PyTorch was loaded'))"
WITH_TORCH = "import torch; torch.set_num_threads(2); torch.ones(1 << 20).exp()"


@pytest.mark.parametrize(
    ("imports", "steps"),
    [
        (WITHOUT_TORCH, "meet(); in_child(meet); meet()"),
        (WITH_TORCH, "meet(); in_child(meet); meet()"),
        (WITH_TORCH, "in_child(meet)"),
        (WITHOUT_TORCH, "meet(); import time; time.sleep(0.05); meet()"),
    ],
    ids=["own workers", "OpenMP", "a fork after only PyTorch ran", "workers that fell asleep"],
)
def test_programs_run_on_several_threads(imports, steps, tmp_path):
    assert run_script(tmp_path, MEETING.format(imports=imports, steps=steps), LOWTIDE_NUM_THREADS="2") == "done\n"


def test_with_pytorch_no_thread_is_added(tmp_path):
    threads = "len(os.listdir('/proc/self/task'))"
    steps = f"import numpy, triton; before = {threads}; meet(); assert {threads} == before"
    assert run_script(tmp_path, MEETING.format(imports=WITH_TORCH, steps=steps)) == "done\n"


@pytest.mark.parametrize("setting", ["", "3", "12"])
def test_no_thread_is_restarted_between_pytorch_and_a_launch(setting, tmp_path):
    script = """
        import os, torch, triton, triton.language as tl

        @triton.jit
        def kernel(X):
            p = X + tl.program_id(0) * 65536 + tl.arange(0, 65536)
            tl.store(p, tl.abs(tl.load(p)) + 1)

        def threads_during_a_round():
            seen = set()
            for programs in (2, 3, 16):
                kernel[(programs,)](x)
                seen.update(os.listdir("/proc/self/task"))
                x.add_(1)
                seen.update(os.listdir("/proc/self/task"))
            return seen

        torch.set_num_threads(8)
        x = torch.zeros(16, 65536)
        first = threads_during_a_round()
        print(len(threads_during_a_round() - first), x[1:4].mean(1).tolist())
    """
    assert run_script(tmp_path, script, LOWTIDE_NUM_THREADS=setting) == "0 [12.0, 10.0, 8.0]\n"


def test_launches_from_many_python_threads():
    @triton.jit
    def kernel(X):
        p = X + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(p, tl.cumsum(tl.load(p), 0))

    def work(n):
        for _ in range(20):
            launch(kernel, 64, x := np.full((64, 1024), n))
            assert_same(x, np.tile(np.arange(1, 1025) * n, (64, 1)))

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(work, range(6)))


def test_threads_may_parse_kernels_while_garbage_is_collected():
    @triton.jit
    def kernel(X):
        tl.store(X, 1 + 2 * tl.program_id(0))

    def parse(depth):
        return parse(depth - 1) if depth else [kernel.parse().body[0].name for _ in range(20)]

    launch(kernel, 1, np.zeros(1))
    thresholds = gc.get_threshold()
    gc.callbacks.append(lambda *_: time.sleep(1e-5))
    gc.set_threshold(10, 1 << 20, 1 << 20)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(parse, range(4))) == [["kernel"] * 20] * 4
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.pop()


def test_programs_of_a_cooperative_grid_may_wait_for_any_other():
    @triton.jit
    def barrier(Count):
        tl.atomic_add(Count, 1)
        while tl.load(Count, volatile=True) < tl.num_programs(0):
            pass

    launch(barrier, 9, count := np.zeros(1, np.int32), launch_cooperative_grid=True)
    assert count[0] == 9
