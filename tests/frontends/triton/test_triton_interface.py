from types import SimpleNamespace

import numpy as np
import pytest
import torch
import triton
import triton.language as tl
from ml_dtypes import bfloat16
from support import assert_same, elementwise, launch, run_script
from torch._subclasses import FakeTensorMode
from triton.backends import backends
from triton.tools.tensor_descriptor import TensorDescriptor

import lowtide
from lowtide.frontends.triton.plugin import versions
from lowtide.runtime import host


@triton.jit
def double(X, Out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + i, tl.load(X + i, mask=i < n) * 2, mask=i < n)


def test_torch_tensors_need_no_import_or_flag(tmp_path):
    output = run_script(
        tmp_path,
        """
        import sys, torch, triton, triton.language as tl
        assert not {"xdsl", "llvmlite", "ml_dtypes"} & set(sys.modules)

        @triton.jit
        def kernel(X):
            tl.store(X + tl.arange(0, 4), tl.arange(0, 4))

        kernel[(1,)](x := torch.zeros(4))
        print(x.tolist())
        """,
        TRITON_DEFAULT_BACKEND="cpu" if torch.cuda.is_available() else "",
    )
    assert output == "[0.0, 1.0, 2.0, 3.0]\n"


def test_the_driver_stands_back_for_a_gpu(monkeypatch):
    monkeypatch.delenv("TRITON_DEFAULT_BACKEND")
    monkeypatch.setattr(backends["amd"].driver, "is_active", lambda: False)
    for has_gpu in (False, True):
        monkeypatch.setattr(backends["nvidia"].driver, "is_active", lambda has_gpu=has_gpu: has_gpu)
        assert backends["cpu"].driver.is_active() != has_gpu
    monkeypatch.setenv("TRITON_DEFAULT_BACKEND", "cpu")
    assert backends["cpu"].driver.is_active()


def test_the_bounds_of_a_tensor_are_its_storage():
    x, out = torch.arange(100.0), torch.zeros(128)
    double[(1,)](x[36:40], out, 64, 64)
    assert out[63] == 198
    with pytest.raises(lowtide.Error, match="'X', which has 400 bytes"):
        double[(1,)](x[37:40], out, 64, 64)
    with pytest.raises(lowtide.Error, match="cannot pass 'X': it is on the device 'meta'"):
        double[(1,)](x.to("meta"), out, 64, 64)


def test_every_kind_of_argument():
    @triton.jit
    def kernel(Out, nothing, flag, huge, negative, pair, small: tl.bfloat16, exact: tl.float64, large):
        tl.store(Out + 0, flag)
        tl.store(Out + 1, huge >> 60)
        tl.store(Out + 2, negative)
        tl.store(Out + 3, tl.load(pair[0]) + pair[1])
        tl.store(Out + 4, small)
        tl.store(Out + 5, exact)
        tl.store(Out + 6, large)

    out = np.zeros(7)
    launch(kernel, 1, out, None, True, 2**64 - 1, -(2**40), (torch.tensor([4]), 5), 0.1, 0.1, 1e300)
    assert_same(out, [1, 15, -(2**40), 9, float(bfloat16(0.1)), 0.1, np.inf])


def test_reinterpreted_tensors_and_host_descriptors():
    @triton.jit
    def kernel(X, tiles):
        tiles.store([0, 0], tiles.load([0, 0]) + (tl.load(X) >> 24).to(tl.float32))

    x = torch.ones(3, 8)
    kernel[(1,)](
        triton.reinterpret(torch.tensor([-1], dtype=torch.int32), tl.uint32), TensorDescriptor.from_tensor(x, [4, 4])
    )
    assert x.tolist() == [[256] * 4 + [1] * 4] * 3


def test_autotune_with_gpu_options_and_numpy_arrays():
    configs = [triton.Config({"BLOCK": 64, "waves_per_eu": 2}, num_warps=8, maxnreg=64), triton.Config({"BLOCK": 256})]
    tuned = triton.autotune(configs, key=["n"], restore_value=["X"])(double)
    x = np.arange(1000.0)
    tuned[lambda meta: (triton.cdiv(1000, meta["BLOCK"]),)](lowtide.buffer(x), lowtide.buffer(x), 1000)
    assert_same(x, np.arange(1000) * 2)
    assert tuned.best_config in configs


def test_do_bench():
    x = torch.ones(64)
    low, high = triton.testing.do_bench(lambda: double[(1,)](x, x, 64, 64), warmup=1, rep=2, quantiles=[0.1, 0.9])
    assert 0 < low <= high


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        ([1.0], "takes a NumPy array, not list"),
        (np.zeros(2, complex), "no type for the dtype complex128"),
        (np.zeros(2, ">f4"), "no type for the dtype >f4"),
        (np.zeros(9, np.uint8)[1:].view(np.float32), "multiples of its element size"),
    ],
)
def test_arrays_that_cannot_be_buffers(array, cause):
    with pytest.raises(lowtide.Error, match=cause):
        lowtide.buffer(array)


@pytest.mark.parametrize(
    ("name", "value"), [("LOWTIDE_TARGET", "pentium9"), ("LOWTIDE_CHECK", "maybe"), ("LOWTIDE_CACHE_MB", "1G")]
)
def test_bad_settings(name, value, monkeypatch, fresh_caches):
    monkeypatch.setenv(name, value)
    with pytest.raises(lowtide.Error, match=f"{name}.*{value}"):
        triton.jit(double.fn)[(1,)](torch.ones(1), torch.ones(1), 1, 1)


@pytest.mark.parametrize("extra", ["base", "untyped_storage"])
def test_an_argument_s_address_is_its_own(extra):
    x, out = torch.arange(8.0), torch.zeros(4)
    attribute = {"base": x, "untyped_storage": x.untyped_storage}[extra]
    double[(1,)](SimpleNamespace(dtype=x.dtype, data_ptr=lambda: x.data_ptr() + 16, **{extra: attribute}), out, 4, 4)
    assert out.tolist() == [8, 10, 12, 14]


def test_a_subclass_of_triton_s_wrapper_has_its_own_address_and_the_bounds_of_its_base():
    class Shifted(triton.runtime.jit.TensorWrapper):
        def data_ptr(self):
            return self.base.data_ptr() + 16

    x, out = Shifted(torch.arange(8.0), tl.float32), torch.zeros(8)
    double[(1,)](x, out, 4, 8)
    assert out[:4].tolist() == [8, 10, 12, 14]
    with pytest.raises(lowtide.Error, match="at byte 32 of the storage of 'X', which has 32 bytes"):
        double[(1,)](x, out, 5, 8)


@pytest.mark.filterwarnings("ignore:Accessing the data pointer")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: FakeTensorMode().from_tensor(torch.ones(4)), "a FakeTensor with no memory"),
        (lambda: FakeTensorMode().from_tensor(torch.ones(9000))[8000:], "a FakeTensor with no memory"),
        (lambda: torch._efficientzerotensor(4), "invalid python storage"),
        (lambda: torch.ones(4, dtype=torch.complex64).conj().imag, "resolve_neg"),
        (lambda: SimpleNamespace(dtype=torch.float32, data_ptr=lambda: 1 << 40, is_cpu=False), "not on the CPU"),
    ],
)
def test_an_argument_without_its_values_in_memory_is_refused(make, cause):
    with pytest.raises(lowtide.Error, match=f"cannot pass 'X': .*{cause}"):
        double[(1,)](make(), torch.zeros(4), 4, 4)


@pytest.mark.skipif("fma" not in host.target().features, reason="this CPU may not fuse at all")
@pytest.mark.parametrize(
    ("variables", "options", "is_fused"),
    [
        ({}, {}, True),
        ({"TRITON_DEFAULT_FP_FUSION": "0"}, {}, False),
        ({"TRITON_DEFAULT_FP_FUSION": "0"}, {"enable_fp_fusion": True}, True),
        ({"TRITON_FORCE_DISABLE_FP_FUSION": "1"}, {"enable_fp_fusion": True}, versions.version() != "3.9"),
        ({"TRITON_STORE_BINARY_ONLY": "1"}, {}, True),
    ],
)
def test_triton_s_own_settings(variables, options, is_fused, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    x = np.full(1, 1 + 2**-12, np.float32)
    assert elementwise("x * x - y", np.float32, x, x * x, **options) == (2**-24 if is_fused else 0)


def test_an_option_that_a_kernel_can_read_is_in_the_key():
    @triton.jit
    def kernel(X):
        tl.store(X, tl.extra.cuda.num_warps())

    for warps in (2, 8):
        launch(kernel, 1, x := np.zeros(1, int), num_warps=warps)
        assert x == warps
