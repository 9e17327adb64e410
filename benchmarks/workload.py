from collections.abc import Callable
from dataclasses import dataclass

import torch

BF16 = torch.bfloat16


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: Callable
    reference: Callable
    inputs: Callable[[], tuple]
    flops: float = 0
    """The arithmetic in its matrix products, for a kernel that they bound."""
    trained: int = 0
    """How many leading inputs get gradients. With any, a call is the forward and the backward pass."""
    overwrites: bool = False
    """Whether the kernel works in place, so that every contender's inputs are restored before each call."""
    needs: str = ""
    """The instruction set without which PyTorch has no fast path, so that the row counts in no mean."""


def randn(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def ids(limit, *shape, dtype=torch.int64):
    return torch.randint(limit, shape, dtype=dtype)


def wide(x):
    """Returns a narrow float tensor as f32, as models do around a norm, and leaves f32 and f64 as they are."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def rms_norm(x, weight, eps=1e-6):
    h = wide(x)
    return (h * (h.square().mean(-1, keepdim=True) + eps).rsqrt()).to(x.dtype) * weight


def rotated(x, cos, sin):
    low, high = x.chunk(2, -1)
    return x * cos + torch.cat([-high, low], -1) * sin
