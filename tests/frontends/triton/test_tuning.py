"""Rounds of the autotuner: compiling in workers, and giving up on configs that have lost."""

import importlib
import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import triton
import triton.language as tl
from support import run_script

import lowtide
from lowtide.frontends.triton import compile as triton_compile
from lowtide.frontends.triton import workers
from lowtide.frontends.triton.plugin import benchmarker

DIES_AT_WORK = """import sys, multiprocessing.connection
client = multiprocessing.connection.Connection(int(sys.argv[-1]))
client.send(None)
client.poll(5)"""


def fill(X, VALUE: tl.constexpr):
    tl.static_assert(VALUE >= 0)
    tl.store(X + tl.arange(0, 8), VALUE)


def tune(*values):
    tuned = triton.autotune([triton.Config({"VALUE": value}) for value in values], key=[])(triton.jit(fill))
    tuned[(1,)](lowtide.buffer(x := np.full(8, -1)))
    assert (x == tuned.best_config.kwargs["VALUE"]).all()
    return tuned


@pytest.fixture
def compiled_here(monkeypatch, fresh_caches):
    """Gives any batch a worker, and lists the kernels that this process compiles."""
    compiled, compile_ttir = [], triton_compile.compile_ttir
    monkeypatch.setattr(triton_compile, "compile_ttir", lambda *given: compiled.append(1) or compile_ttir(*given))
    importlib.import_module("lowtide.frontends.triton.plugin.patches")  # As any earlier kernel would have.
    monkeypatch.setattr(workers, "_pool", workers._Pool())
    monkeypatch.setattr(workers, "MIN_LINES", 1)
    monkeypatch.setattr(workers, "threads", SimpleNamespace(provider=lambda: (2, 0, 0)))
    return compiled


def test_a_worker_compiles_for_the_settings_of_the_moment(compiled_here, monkeypatch, tmp_path):
    tune(1, 2)
    assert len(workers._pool.workers) == 2
    monkeypatch.setenv("LOWTIDE_CACHE_DIR", str(tmp_path / "other"))
    compiled_here.clear()
    tuned = tune(3, -1, 4, 5, 6, 7)
    assert len(compiled_here) < 5
    assert [timing[0] == np.inf for timing in tuned.configs_timings.values()] == [False, True, *[False] * 4]


@pytest.mark.parametrize("script", [None, "raise SystemExit", DIES_AT_WORK])
def test_what_a_broken_worker_leaves_is_compiled_here(compiled_here, monkeypatch, tmp_path, script):
    if script:
        (tmp_path / "python").write_text(f"#!{sys.executable}\n{script}\n")
        (tmp_path / "python").chmod(0o700)
    monkeypatch.setattr(
        workers, "sys", SimpleNamespace(executable=str(tmp_path / "python"), path=[], modules=sys.modules)
    )
    tune(1, 2, 3)
    assert len(compiled_here) == 3


def test_a_kernel_that_reads_a_gpu_option_is_timed_for_each_value():
    @triton.jit
    def mark(X, num_warps: tl.constexpr):
        tl.store(X + num_warps, 1)

    configs = [triton.Config({}, num_warps=warps) for warps in (1, 2, 4)]
    triton.autotune(configs, key=[])(mark)[(1,)](lowtide.buffer(x := np.zeros(5, int)))
    assert x.tolist() == [0, 1, 1, 0, 1]


@pytest.mark.parametrize(
    ("milliseconds", "runs"), [([1.25], 16), ([2], 3), ([4, 4, 1.25, 1.25, 1.25, 1.25, 1.25, 4], 9)]
)
def test_only_a_config_that_is_slow_every_time_is_cut_short(monkeypatch, milliseconds, runs):
    clock, steps, calls = SimpleNamespace(now=0.0), itertools.cycle(milliseconds), []
    monkeypatch.setattr(benchmarker, "time", SimpleNamespace(perf_counter=lambda: clock.now))

    def call():
        clock.now += next(steps) / 999 if calls else 0
        calls.append(1)

    with benchmarker.Contest(best=1e-3).entered():
        benchmarker.Benchmarker()(call)
    assert len(calls) - 1 == runs


FIRST_KERNEL = """import numpy as np, triton, triton.language as tl, lowtide
from lowtide.frontends.triton import workers
@triton.autotune([triton.Config({"VALUE": value}) for value in (1, 2, 3)], key=[])
@triton.jit
def fill(X, VALUE: tl.constexpr):
    tl.store(X, VALUE)
fill[(1,)](lowtide.buffer(x := np.zeros(1)))
print(x[0] == fill.best_config.kwargs["VALUE"], len(workers._pool.workers), fill.lowtide_round is not None)
"""


def test_a_process_whose_first_kernel_is_tuned_gets_workers(tmp_path, fresh_caches, monkeypatch):
    monkeypatch.setenv("LOWTIDE_NUM_THREADS", "2")
    assert run_script(tmp_path, FIRST_KERNEL).split() == ["True", "2", "True"]
