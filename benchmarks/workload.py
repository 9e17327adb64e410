from collections.abc import Callable
from dataclasses import dataclass

import torch


@dataclass(frozen=True)
class Workload:
    name: str
    kernel: Callable[..., torch.Tensor]
    reference: Callable[..., torch.Tensor]
    inputs: Callable[[], tuple]
    flops: float = 0
    """In matrix products, for the kernels that they bound."""


def randn(*shapes, dtype=torch.float32):
    return lambda: tuple(torch.randn(shape).to(dtype) for shape in shapes)


def ids(limit, *shape, dtype=torch.int64):
    return torch.randint(limit, shape, dtype=dtype)
