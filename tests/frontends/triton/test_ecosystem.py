"""Lowtide under the tools that people use with Triton."""

import io
import subprocess
import sys

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from support import launch

import lowtide
from lowtide.frontends.triton import compile as triton_compile
from lowtide.frontends.triton.plugin import benchmarker, versions


def test_inductor_trains_with_dynamic_shapes(monkeypatch, tmp_path):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))

    def model(x, w):
        return (torch.nn.functional.gelu(x.t() * w).log_softmax(-1).cumsum(0) * x.t()).sum()

    with torch._inductor.config.patch(cpu_backend="triton", compile_threads=1):
        compiled = torch.compile(model, dynamic=True)
        for rows, columns in ((7, 33), (50, 9)):
            x, w = torch.randn(rows, columns, requires_grad=True), torch.randn(rows, requires_grad=True)
            got, want = ((loss := f(x, w), *torch.autograd.grad(loss, (x, w))) for f in (compiled, model))
            torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-3)
    assert any("@triton.jit" in file.read_text() for file in tmp_path.rglob("*.py"))


SUITE = """
import pytest, torch, triton, triton.language as tl

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

@triton.jit
def double(X):
    p = X + tl.arange(0, 4)
    tl.store(p, tl.load(p) * 2)

class Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        double[(1,)](y := x.clone())
        return y

    @staticmethod
    def backward(ctx, grad):
        assert grad.is_cuda
        return grad * torch.full((4,), 2.0, device="cuda")

def test_devices():
    x = torch.ones(4, device="cuda", requires_grad=True)
    assert x.is_cuda and x.device == torch.device("cuda:0") and torch.cuda.get_device_capability() >= (8, 0)
    with torch.cuda.device(x.device), torch.autocast("cuda", enabled=False):
        Double.apply(x).sum().backward()
    torch.cuda.synchronize()
    torch.testing.assert_close(x.grad, torch.tensor([2.0] * 4).to(x.device))

def test_moving_between_sides_copies():
    host = torch.ones(4)
    moved = host.cuda()
    before = moved.cpu()
    double[(1,)](moved.to("cuda").cuda())
    assert (host.sum(), before.sum(), moved.sum()) == (4, 4, 8) and not host.is_cuda and not before.is_cuda

def test_modules_and_generators():
    layer = torch.nn.Linear(4, 2).cuda().to("cuda", torch.float64)
    x = torch.randn(3, 4, device=0, dtype=torch.float64, generator=torch.Generator(device="cuda").manual_seed(1))
    assert layer.weight.is_cuda and layer(x).device.type == "cuda"
"""


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a real GPU")
def test_a_suite_written_for_cuda_runs_with_the_flag(tmp_path):
    (tmp_path / "test_gpu.py").write_text(SUITE)
    for flags, summary in ((["--cuda-on-cpu"], "3 passed"), ([], "3 skipped")):
        done = subprocess.run([sys.executable, "-m", "pytest", *flags], cwd=tmp_path, capture_output=True, text=True)
        assert summary in done.stdout, done.stdout + done.stderr


def counter():
    @triton.jit
    def count(Calls, SLOT: tl.constexpr):
        tl.store(Calls + SLOT, tl.load(Calls + SLOT) + 1)

    return count


def test_configs_that_differ_only_in_gpu_options_are_compiled_and_timed_once(monkeypatch, fresh_caches):
    compiled, compile_ttir = [], triton_compile.compile_ttir
    monkeypatch.setattr(
        triton_compile, "compile_ttir", lambda *arguments: compiled.append(1) or compile_ttir(*arguments)
    )
    configs = [triton.Config({"SLOT": s}, num_warps=w, num_stages=n) for s in (0, 1) for w in (2, 4, 8) for n in (2, 3)]
    launch(tuned := triton.autotune(configs, key=[])(counter()), 1, np.zeros(2, int))
    timings = [tuned.configs_timings[config] for config in configs]
    assert len(compiled) == 2 and timings == [timings[0]] * 6 + [timings[6]] * 6


@pytest.mark.parametrize("is_terminal", [False, True])
def test_long_tuning_shows_progress_on_a_terminal(is_terminal, monkeypatch):
    monkeypatch.setattr(benchmarker, "PATIENCE", 0)
    monkeypatch.setattr(sys, "stderr", screen := io.StringIO())
    monkeypatch.setenv("TERM", "xterm")
    screen.isatty = lambda: is_terminal
    launch(triton.autotune([triton.Config({"SLOT": s}) for s in (0, 1)], key=[])(counter()), 1, np.zeros(2, int))
    assert ("Lowtide is tuning count" in screen.getvalue()) == is_terminal


def test_another_version_of_triton_is_refused(monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.12.0")
    with pytest.raises(lowtide.Error, match=r"supports Triton 3\.7, 3\.8, 3\.9, but 3\.12\.0 is installed"):
        versions.version()
