"""Kernels by name and line: in `lowtide explain`, `perf` and `gdb`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from lowtide.explain import sampler

pytestmark = pytest.mark.skipif(not sampler.is_available(), reason="there is no linker or no addr2line")
SCRIPT = """import numpy as np, triton, triton.language as tl, lowtide
@triton.jit
def exp(X, rounds):
    x = tl.load(X + tl.arange(0, 1024))
    for _ in range(rounds):
        x = tl.sin(tl.exp(x))
    tl.store(X + tl.arange(0, 1024), x)
exp[(1,)](lowtide.buffer(x := np.ones(1024, "f")), 100_000)
assert np.isfinite(x).all() and x[0] != 1
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("profiles")
    (folder / "tmp").mkdir()
    (folder / 'a "k".py').write_text(SCRIPT)
    return folder


def run(folder, *command, **settings):
    environment = os.environ | {"LOWTIDE_CACHE_DIR": str(folder / "cache"), "TMPDIR": str(folder / "tmp")} | settings
    return subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)


def test_explain_finds_the_line_that_does_the_work(folder):
    printed = run(folder, Path(sys.executable).with_name("lowtide"), "explain", 'a "k".py').stdout
    assert re.search(r'samples\n +\d+%  a "k".py:6  x = tl.sin\(tl.exp\(x\)\)\n', printed), printed
    assert re.search(r'"shares": \{[^}]*"0:6": [01]', (folder / 'a "k".py.html').read_text())
    assert not [*(folder / "tmp").iterdir()]


def test_an_ordinary_run_leaves_nothing_for_a_debugger(folder, tmp_path):
    assert run(folder, sys.executable, 'a "k".py', LOWTIDE_CACHE_DIR=str(tmp_path)).returncode == 0
    entries = [each.read_bytes() for each in tmp_path.iterdir()]
    assert entries and not any(b".debug_" in each for each in entries) and not [*(folder / "tmp").iterdir()]


@pytest.mark.skipif(not shutil.which("gdb"), reason="gdb is not installed")
def test_gdb_stops_at_a_line(folder):
    (folder / "k.py").write_text(SCRIPT)
    steps = ["set debuginfod enabled off", "set breakpoint pending on", "break k.py:7", "run", "backtrace 1"]
    flags = [word for step in steps for word in ("-ex", step)]
    settings = {"LOWTIDE_DEBUG_INFO": "1", "TRITON_ALWAYS_COMPILE": "1"}  # Its cache would name the other copy.
    done = run(folder, "gdb", "-nx", "-batch", *flags, "--args", sys.executable, "k.py", **settings)
    if "ptrace" in done.stderr:
        pytest.skip("this process may not trace another")
    assert re.search(r"#0 .*exp \(\) at .*k.py:7", done.stdout), done.stdout + done.stderr


@pytest.mark.skipif(not shutil.which("perf"), reason="perf is not installed")
def test_perf_names_the_kernel(folder):
    (folder / "k.py").write_text(SCRIPT)
    record = "perf", "record", "-N", "-e", "cpu-clock:u", "-o", "perf.data"
    if run(folder, *record, "true").returncode:
        pytest.skip("this process may not sample")
    run(folder, *record, sys.executable, "k.py", LOWTIDE_DEBUG_INFO="1")
    report = run(folder, "perf", "report", "-i", "perf.data", "--stdio").stdout
    assert re.search(r"kernel-\w+\.so +\[\.\] exp\.kernel", report)
