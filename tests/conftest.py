import platform

import pytest
from fuzz import optional_passes
from verified import check_each_form_once, run_verified

from lowtide import gpu_model
from lowtide.dialects.verify import verifier
from lowtide.frontends.memref import compile as memref_compile
from lowtide.frontends.tensor import compile as tensor_compile
from lowtide.frontends.triton import compile as triton_compile
from lowtide.runtime import host


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """Tests start with empty caches, and verify the IR after every pass."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_DEFAULT_BACKEND", "cpu")
        for name in ("LOWTIDE_CACHE_DIR", "TRITON_CACHE_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("cache")))
        for module in (triton_compile, tensor_compile, memref_compile):
            patch.setattr(module, "run_passes", run_verified)
        patch.setattr(verifier, "_check_op", check_each_form_once)
        yield


@pytest.fixture
def fresh_caches(monkeypatch, tmp_path):
    monkeypatch.setenv("LOWTIDE_CACHE_DIR", str(tmp_path / "lowtide"))
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "triton"))
    return tmp_path / "lowtide"


@pytest.fixture
def on_gpu():
    """Turns on the checks that are compiled into a kernel."""
    with gpu_model.standing_in_for(gpu_model.GpuModel(checks=frozenset({"races", "views", "hints", "numerics"}))):
        yield


@pytest.fixture(params=["tuned", "general", "x86-64-v3"])
def path(request, monkeypatch, fresh_caches):
    """Runs a test as users would, with every optional pass off, and for a narrower CPU.

    Triton remembers compiled code in the kernel object, so such a test defines its kernels itself.
    """
    if request.param not in ("tuned", "general"):
        needs = host.CPUS.get(platform.machine(), {}).get(request.param)
        if needs is None or not needs <= host.target().features:
            pytest.skip(f"this CPU cannot run {request.param}")
        monkeypatch.setenv("LOWTIDE_TARGET", request.param)
    with optional_passes(request.param != "general"):
        yield request.param
