"""The limits of this machine, measured with kernels that do nothing else."""

from functools import cache

import torch
import triton
import triton.language as tl
from timing import race


@triton.jit
def _multiply(X, Out, rounds):
    i = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64)[None, :]
    x, total = tl.load(X + i), tl.zeros([64, 64], Out.dtype.element_ty)
    for _ in range(rounds):
        total = tl.dot(x, x, total, out_dtype=total.dtype)
    tl.store(Out + tl.program_id(0) * 4096 + i, total)


@triton.jit
def _read(X, Out):
    tl.store(Out + tl.program_id(0) * 16, tl.sum(tl.load(X + tl.program_id(0) * 8192 + tl.arange(0, 8192)), 0))


@cache
def peak_flops(dtype):
    """Multiply-adds count twice. Types without an instruction of their own get the rate of f32."""
    programs, rounds = 4 * torch.get_num_threads(), 100
    out = torch.empty(programs, 4096, dtype=torch.float32 if dtype.is_floating_point else torch.int32)
    x = torch.zeros(4096, dtype=dtype)
    return programs * rounds * 2 * 64**3 / race({"peak": lambda: _multiply[(programs,)](x, out, rounds)})["peak"]


def bandwidth(size):
    """Bytes per second for reading `size` bytes again and again, from whichever cache holds them."""
    programs = triton.cdiv(size, 4 * 8192)
    x, out = torch.ones(programs, 8192), torch.empty(programs, 16)
    return x.nbytes / race({"read": lambda: _read[(programs,)](x, out)}, rounds=3)["read"]
