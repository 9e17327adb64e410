import numpy as np
import pytest
import triton
import triton.language as tl
from support import assert_same, elementwise, launch, randn

from lowtide import gpu_model
from lowtide.gpu_model import GpuModel


@triton.jit
def product(A, B, C, PRECISION: tl.constexpr):
    i, k = tl.arange(0, 16), tl.arange(0, 512)
    a, b = tl.load(A + i[:, None] * 512 + k[None, :]), tl.load(B + k[:, None] * 16 + i[None, :])
    tl.store(C + i[:, None] * 16 + i[None, :], tl.dot(a, b, input_precision=PRECISION))


@pytest.mark.parametrize(("precision", "is_tf32"), [(None, True), ("tf32", True), ("ieee", False), ("tf32x3", False)])
def test_a_dot_is_in_tf32_only_on_a_gpu_and_unless_it_asks_for_more(on_gpu, precision, is_tf32):
    a, b, c = randn(16, 512), randn(512, 16), np.zeros((16, 16), np.float32)
    short_a, short_b = ((each.view(np.int32) & -8192).view(np.float32) for each in (a, b))
    launch(product, 1, a, b, c, precision)
    np.testing.assert_allclose(c, short_a @ short_b if is_tf32 else a @ b, atol=2e-4)
    assert (abs(c - a @ b).max() > 2e-2) == is_tf32
    with gpu_model.standing_in_for(None):
        launch(product, 1, a, b, c, precision)
    np.testing.assert_allclose(c, a @ b, atol=2e-4)


@pytest.mark.parametrize(
    ("gpu", "dtype", "want"),
    [
        ("sm_80", "int32", [0, 2**31 - 1, -(2**31), 300, -2]),
        ("sm_80", "uint32", [0, 2**32 - 1, 0, 300, 0]),
        ("sm_80", "int64", [-(2**63), 2**63 - 1, -(2**63), 300, -2]),
        ("sm_80", "int16", [0, 32767, -32768, 300, -2]),
        ("sm_80", "int8", [0, -1, 0, 44, -2]),
        ("gfx942", "int16", [0, -1, 0, 300, -2]),
    ],
)
def test_floats_saturate_to_a_register(gpu, dtype, want):
    x = np.array([np.nan, 1e30, -np.inf, 300.9, -2.9], np.float32)
    with gpu_model.standing_in_for(GpuModel(gpu, frozenset({"numerics"}))):
        assert_same(elementwise(f"x.to(tl.{dtype})", dtype, x), want)
