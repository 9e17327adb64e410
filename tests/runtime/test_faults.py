"""Processes, threads and caches that go wrong or get in each other's way. `test_threads` has the forks."""

import os
import pickle
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import elementwise, run_script

import lowtide
from lowtide.runtime import host

SQUARE = """func.func @main(%x: tensor<?xf32>) -> tensor<?xf32> {
  %y = arith.mulf %x, %x : tensor<?xf32>
  return %y : tensor<?xf32> }"""
BOTH = f'''
    import os, sys
    import numpy as np, triton, triton.language as tl, lowtide

    @triton.jit
    def double(X):
        p = X + tl.program_id(0) * 1024 + tl.arange(0, 1024)
        tl.store(p, 2 * tl.load(p))

    def work(n=3, square=None):
        """A kernel and a tensor program, both large enough for threads."""
        double[(1024,)](lowtide.buffer(x := np.full(1 << 20, n, "f")))
        return np.unique((square or lowtide.compile({SQUARE!r}).main)(x)).item()
'''


def test_many_threads_compile_and_run_at_once(fresh_caches):
    def work(n):
        x = np.arange(300_000, dtype="f") % 7
        squares = lowtide.compile(SQUARE.replace("mulf", ["mulf", "addf"][n % 2])).main(x)
        return np.array_equal(elementwise(f"x + {n % 3}", "f", squares), [x * x, x + x][n % 2] + n % 3)

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(16)))


@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_a_pool_of_processes_takes_pickled_functions(method, tmp_path):
    steps = f"""
    if __name__ == "__main__":
        import multiprocessing
        work(1, square := lowtide.compile({SQUARE!r}).main)
        with multiprocessing.get_context("{method}").Pool(2) as pool:
            print(pool.starmap(work, [(1, square), (2, square)]))
    """
    assert run_script(tmp_path, BOTH + steps) == "[4.0, 16.0]\n"


def test_a_pickle_holds_the_source_of_a_file(tmp_path):
    (file := tmp_path / "square.mlir").write_text(SQUARE)
    data = pickle.dumps(program := lowtide.compile(file))
    file.write_text(SQUARE.replace("mulf", "addf") + "\n")
    assert pickle.loads(data).main(np.full(1, 3, "f")) == 9
    with pytest.raises(lowtide.Error, match="has changed"):
        pickle.dumps(program)


def test_a_pickle_from_the_first_release_opens():
    text = b"func.func @f() -> i8 { %c = arith.constant 7 : i8 return %c : i8 }"
    assert pickle.loads(b"clowtide.program\nrestore\n(Vold.mlir\nV" + text + b"\nVf\ntR.")() == 7


def test_two_ranks_on_gloo(tmp_path, fresh_caches):
    steps = f"""
    import torch, torch.distributed as dist

    def rank(number):
        dist.init_process_group("gloo", init_method="file://{tmp_path}/meeting", rank=number, world_size=2)
        dist.all_reduce(total := torch.tensor(work(number + 1)))
        assert total == 4 + 16 == work(1) + 16
        dist.destroy_process_group()

    if __name__ == "__main__":
        torch.multiprocessing.spawn(rank, nprocs=2)
        print("done")
    """
    assert run_script(tmp_path, BOTH + steps, GLOO_SOCKET_IFNAME="lo") == "done\n"


def test_processes_race_on_a_cold_cache_and_then_meet_cut_entries(tmp_path, fresh_caches):
    assert run_script(tmp_path, BOTH) == ""
    command = [
        sys.executable,
        "-c",
        "import runpy, sys; print(runpy.run_path(sys.argv[1])['work']())",
        *tmp_path.glob("*.py"),
    ]
    racers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True) for _ in range(3)]
    assert [each.communicate(timeout=200)[0] for each in racers] == ["36.0\n"] * 3
    sizes = {entry: entry.stat().st_size for entry in fresh_caches.iterdir()}
    assert len(sizes) == 3
    for entry, size in sizes.items():
        os.truncate(entry, size // 2)
    assert subprocess.check_output(command, text=True) == "36.0\n"
    assert {entry: entry.stat().st_size for entry in fresh_caches.iterdir()} == sizes


def test_a_full_disk(tmp_path, fresh_caches):
    script = f"""
        import resource, signal, numpy, lowtide
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(lowtide.compile({SQUARE!r}).main(numpy.full(1, 3, "f")))
    """
    assert run_script(tmp_path, script, PYTHONDONTWRITEBYTECODE="1") == "[9.]\n"
    assert list(fresh_caches.iterdir()) == []


def test_a_cache_folder_that_cannot_be_written(monkeypatch):
    monkeypatch.setenv("LOWTIDE_CACHE_DIR", "/proc/lowtide")  # Permissions would not stop root.
    assert lowtide.compile(SQUARE).main(np.full(1, 3, "f")) == 9


@pytest.mark.skipif(not host.target().is_x86, reason="it needs two targets")
def test_a_cache_from_another_cpu_is_not_used(fresh_caches, monkeypatch):
    monkeypatch.setenv("LOWTIDE_TARGET", "x86-64-v2")
    lowtide.compile(SQUARE)
    monkeypatch.delenv("LOWTIDE_TARGET")
    theirs = set(fresh_caches.iterdir())
    lowtide.compile(SQUARE)
    ours = set(fresh_caches.iterdir()) - theirs
    for entry in ours:  # Not even under the right name.
        shutil.copy(min(theirs), entry)
    assert ours and lowtide.compile(SQUARE).main(np.full(1, 3, "f")) == 9
    assert any(entry.read_bytes() != min(theirs).read_bytes() for entry in ours)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="there is one CPU")
@pytest.mark.parametrize(
    ("setting", "starts_threads"),
    [
        ("pass", True),
        ("os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", False),
        ("import torch; torch.set_num_threads(1)", False),
    ],
)
def test_the_number_of_threads_follows_the_process(setting, starts_threads, tmp_path):
    steps = f"""
    {setting}
    before = len(os.listdir("/proc/self/task"))
    print(work(), len(os.listdir("/proc/self/task")) > before)
    """
    assert run_script(tmp_path, BOTH + steps) == f"36.0 {starts_threads}\n"
