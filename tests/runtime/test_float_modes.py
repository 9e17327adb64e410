"""Code does not depend on how the process that compiled it rounds, or treats subnormal numbers."""

import platform

import numpy as np
import pytest
from support import run_script

SCRIPT = """
    import ctypes, os, numpy as np, torch, triton, triton.language as tl, lowtide

    @triton.jit
    def kernel(X, Wide, TINY: tl.constexpr):
        x = tl.load(X)
        tl.store(X + 1, x * 1e-40)
        tl.store(X + 2, x * 0.1)
        tl.store(X + 3, x * (tl.full([], 1.0, tl.float32) / 3))
        tl.store(Wide, tl.load(Wide) * tl.full([], TINY, tl.float64))

    TEXT = '''func.func @main(%x: KIND) -> KIND {
      %c = arith.constant VALUE : KIND
      %d = arith.addf %c, %c : KIND
      %y = arith.mulf %x, %d : KIND
      return %y : KIND }'''
    tiny, x, wide, libm = 1e-310, np.ones(4, "f"), np.ones(1), ctypes.CDLL(None)
    if os.environ["ODD_MODES"]:
        torch.set_flush_denormal(True)
        libm.fesetround(DOWNWARD)
    modes = libm.fegetround(), tiny > 0
    kernel.warmup(lowtide.buffer(x), lowtide.buffer(wide), tiny, grid=(1,))
    tensors = lowtide.compile(TEXT.replace("KIND", "tensor<2xf32>").replace("VALUE", "dense<[1.0e-40, 0.1]>")).main
    scalars = lowtide.compile(TEXT.replace("KIND", "f32").replace("VALUE", "1.0e-40")).main
    assert modes == (libm.fegetround(), tiny > 0)
    libm.fesetround(0)
    torch.set_flush_denormal(False)

    kernel[(1,)](lowtide.buffer(x), lowtide.buffer(wide), tiny)
    print(*x, *wide, *tensors(np.ones(2, "f")), np.float32(scalars(1.0)))
    triton.jit(kernel.fn)[(1,)](lowtide.buffer(x), lowtide.buffer(wide := np.ones(1)), 0.0)
    print(*wide)
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the number of a rounding mode depends on the CPU")
def test_odd_modes_reach_neither_the_code_nor_the_cache(tmp_path, fresh_caches):
    twice = str(np.float32(1e-40) * 2)
    for odd in ("1", ""):
        got = run_script(tmp_path, SCRIPT.replace("DOWNWARD", "0x400"), ODD_MODES=odd)
        assert got == f"1.0 1e-40 0.1 0.33333334 1e-310 {twice} 0.2 {twice}\n0.0\n"
