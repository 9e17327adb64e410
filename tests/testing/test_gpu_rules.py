"""Launches that a GPU would refuse are refused, and their sound twins run."""

from contextvars import Context

import pytest
import torch
import triton
import triton.language as tl
from triton.compiler.errors import CompilationError
from triton.runtime.errors import OutOfResources, PTXASError

import lowtide
from lowtide import gpu_model
from lowtide.testing import stand_in
from lowtide.testing.kernels import compiler


def gpu(name="sm_80", *unchecked, every_config=False):
    return stand_in(gpu_model.chosen(name, unchecked, every_config))


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype, device="cuda")


@triton.jit
def count(X):
    tl.atomic_add(X, 1.0)


@triton.jit
def matmul(A, B, C, steps, M: tl.constexpr, K: tl.constexpr):
    m, k, total = tl.arange(0, M), tl.arange(0, K), tl.zeros((M, M), tl.float32)
    for step in range(steps):
        a, b = tl.load(A + step * M * K + m[:, None] * K + k), tl.load(B + step * M * K + k[:, None] * M + m)
        total = tl.dot(a, b, total)
    tl.store(C + m[:, None] * M + m, total)


def multiply(m, k, dtype=torch.float16, kernel=matmul, **options):
    a, c = ones(2, m, k, dtype=dtype), ones(m, m)
    compiled = kernel[(1,)](a, a, c, 2, M=m, K=k, **options)
    assert (c == 2 * k).all()
    return compiled


def test_adding_into_empty_memory_gives_nan():
    with gpu():
        dirty, clean = torch.empty(1 << 16, device="cuda"), torch.zeros(1 << 16, device="cuda")
        for x in (dirty, clean):
            count[(3,)](x)
        assert dirty[0].isnan() and clean[0] == 3


def test_a_host_tensor_is_refused_unless_it_is_pinned():
    with gpu():
        with pytest.raises(ValueError, match="count: 'X' cannot be accessed"):
            count[(1,)](torch.zeros(1))
        count[(1,)](pinned := torch.zeros(1).pin_memory())
    with gpu("sm_80", "devices"):
        count[(1,)](host := torch.zeros(1))
    assert pinned == host == 1


def test_a_tall_grid_is_refused():
    with gpu():
        with pytest.raises(lowtide.Error, match="70,000 programs along axis 1, and sm_80 allows 65,535"):
            count[(1, 70_000)](x := ones(1))
        count[(70_000,)](x)
    with gpu("sm_80", "grid"):
        count[(1, 70_000)](x)
    assert x == 140_001


def test_a_kernel_must_fit_in_shared_memory():
    with gpu(), pytest.raises(OutOfResources, match=r"shared memory.*166912"):
        multiply(256, 256, torch.float32, num_stages=4)
    with gpu():
        assert multiply(32, 512, num_stages=2).metadata.shared == 2 * 32 * 512 * 2


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        ({"k": 4}, CompilationError, "K >= 16"),
        ({"num_warps": 3}, AssertionError, "power of 2"),
        ({"num_warps": 64}, OutOfResources, "threads"),
        ({"dtype": torch.float8_e4m3fn, "k": 32}, CompilationError, "fp8e4nv not supported"),
        ({"waves_per_eu": 2}, KeyError, "waves_per_eu"),
    ],
)
def test_what_triton_refuses_for_the_gpu_is_refused_until_the_check_is_off(wrong, error, message):
    arguments = {"m": 16, "k": 16} | wrong
    with gpu():
        multiply(16, 16)
        with gpu_model.standing_in_for(gpu_model.active.without(["compiler"])):
            multiply(**arguments)
        with pytest.raises(error, match=message):
            multiply(**arguments)


def test_a_newer_gpu_has_fp8():
    with gpu("sm_89"):
        multiply(16, 32, torch.float8_e4m3fn)


def test_the_verdict_is_cached_and_is_that_of_a_whole_compilation(monkeypatch):
    with gpu():
        kernel = multiply(16, 16)
        assert "mma.sync" in kernel.asm["ptx"]
    whole = triton.compile(kernel.src, triton.backends.compiler.GPUTarget("cuda", 80, 32))
    monkeypatch.setattr(compiler, "_lower", None)
    with gpu():
        assert multiply(16, 16).metadata.shared == whole.metadata.shared > 0


def test_triton_stops_before_it_makes_ptx(monkeypatch, fresh_caches):
    monkeypatch.setattr(triton.backends.nvidia.compiler.CUDABackend, "make_ptx", None)
    with gpu():
        count[(1,)](x := ones(1))
    assert x == 2


def test_the_assembler_judges_inline_ptx():
    @triton.jit
    def kernel(X):  # `ex2` takes bf16 from sm_90 on.
        x = tl.load(X + tl.arange(0, 2))
        y = tl.inline_asm_elementwise("ex2.approx.ftz.bf16 $0, $1;", "=h,h", [x], tl.bfloat16, True, 1)
        tl.store(X + tl.arange(0, 2), y)

    with gpu(), pytest.raises(PTXASError, match="sm_90"):
        kernel[(1,)](ones(2, dtype=torch.bfloat16))


@pytest.mark.parametrize("name", gpu_model.GPUS)
def test_libraries_and_kernels_see_the_target(name):
    @triton.jit
    def kernel(X):
        tl.store(X, 9 if tl.target_info.cuda_capability_geq(9) else 4 if tl.target_info.is_hip() else 8)

    is_amd = name.startswith("gfx")
    with gpu(name):
        driver = triton.runtime.driver.active
        assert driver.get_current_target().backend == ("hip" if is_amd else "cuda")
        assert (torch.version.hip is not None) == is_amd
        kernel[(1,)](x := torch.ones(1, device=driver.get_active_torch_device()))
        assert x == (4 if is_amd else min(torch.cuda.get_device_capability()[0], 9))
    assert triton.runtime.driver.active.get_current_target().backend == "cpu" and not torch.cuda.is_available()


@triton.jit
def loops(X, start, stop, step, CASE: tl.constexpr):
    current = tl.load(X)
    previous = current if CASE == "copy" else tl.load(X + 1)
    scratch = current
    for i in range(start, stop, step):  # noqa: B007
        scratch = current
        previous, current = current, scratch + 1
    tl.store(X, i if CASE == "variable" else previous)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((0, 6, 2, "copy"), "'previous' starts as a copy"),
        ((0, 6, 2, "variable"), "'i' has no defined value"),
        ((6, 0, -2, "sound"), "this step is negative"),
    ],
)
def test_a_loop_that_the_gpu_would_get_wrong_is_an_error(arguments, message):
    with gpu():
        loops[(1,)](x := ones(2), 0, 6, 2, "sound")
        assert x[0] == 3
        with pytest.raises(lowtide.Error, match=rf"(?s)test_gpu_rules.py:\d+.*the GPU will differ: {message}"):
            loops[(1,)](x, *arguments)
    with gpu("sm_80", "compiler"):
        loops[(1,)](x := ones(2), *arguments)
        assert x[0] == (4 if "variable" in arguments else 3)


def test_an_autotuner_takes_the_first_config_that_fits():
    tuned = triton.autotune([triton.Config({}, num_stages=n) for n in (4, 2, 1)], [])(matmul)
    with gpu() as tally:
        multiply(32, 512, kernel=tuned)
    assert tuned.best_config.num_stages == 2 and tally.launches.total() == 1


@triton.autotune([triton.Config({"BLOCK": size}) for size in (8, 4)], ["n"])
@triton.jit
def double(X, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(X + at, tl.load(X + at, at < n) * 2, at < n)


@pytest.mark.parametrize("place", [lambda x: x, lambda x: x.cpu().pin_memory()])
def test_every_config_must_agree(place):
    with gpu(every_config=True):
        double[lambda meta: (triton.cdiv(7, meta["BLOCK"]),)](x := ones(7), 7)
        assert (x == 2).all()
        with pytest.raises(lowtide.Error, match=r"(?s)disagree about X\[4\].*2.0 with BLOCK: 8.*1.0 with BLOCK: 4"):
            double[(1,)](place(ones(8)), 8)


def test_a_compiled_kernel_needs_its_constants_too():
    with gpu(), pytest.raises(lowtide.Error, match="takes 6 arguments, constants included, but was given 4"):
        multiply(16, 16)[(1, 1, 1)](ones(1), ones(1), ones(1), 0)


def test_a_descriptor_made_in_a_kernel_needs_an_allocator_on_hopper():
    @triton.jit
    def kernel(X):
        rows = tl.make_tensor_descriptor(X, [8, 8], [8, 1], [8, 8])
        rows.store([0, 0], rows.load([0, 0]) + 1)

    def with_an_allocator(x):
        triton.set_allocator(lambda size, *_: ones(size, dtype=torch.int8))
        kernel[(1,)](x)

    with gpu("sm_90"):
        with pytest.raises(RuntimeError, match="no allocator was set"):
            Context().run(kernel[(1,)], x := ones(8, 8))
        Context().run(with_an_allocator, x)
    assert (x == 2).all()


@pytest.mark.parametrize(("name", "expected"), [("sm_80", 16), ("gfx950", 16 + 2**-8)])
def test_a_dot_has_the_default_precision_of_the_gpu(name, expected):
    with gpu(name):
        matmul[(1,)](ones(16, 16) + 2**-12, ones(16, 16), c := ones(16, 16), 1, M=16, K=16)
    assert (c == expected).all()
