"""Checks ops of the installed Liger Kernel against PyTorch, forward and backward."""

import compare
import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

ROWS, WIDTH = 12, 200
X, W = (ROWS, WIDTH), (WIDTH,)
LABELS = torch.arange(ROWS) * 7 % WIDTH
ANGLES = torch.outer(torch.arange(10.0), torch.linspace(0.1, 1, 16)).repeat(1, 2)[None]


def rope(q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    return torch.cat(liger.liger_rope(q, k, ANGLES.cos().to(q.dtype), ANGLES.sin().to(q.dtype)))


def rotated(q: torch.Tensor, k: torch.Tensor) -> torch.Tensor:
    x = torch.cat([q, k])
    low, high = x.chunk(2, -1)
    return x * ANGLES.cos() + torch.cat([-high, low], -1) * ANGLES.sin()


CASES: dict[str, compare.Case] = {
    "rms_norm": (lambda x, w: liger.liger_rms_norm(x, w, 1e-6), lambda x, w: F.rms_norm(x, W, w, 1e-6), [X, W]),
    "layer_norm": (
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, W, w, b, 1e-6),
        [X, W, W],
    ),
    "swiglu": (liger.liger_swiglu, lambda a, b: F.silu(a) * b, [X, X]),
    "geglu": (liger.liger_geglu, lambda a, b: F.gelu(a, approximate="tanh") * b, [X, X]),
    "softmax": (liger.liger_softmax, lambda x: x.softmax(-1), [X]),
    "rope": (rope, rotated, [(2, 4, 10, 32)] * 2),
    "cross_entropy": (lambda x: liger.liger_cross_entropy(x, LABELS), lambda x: F.cross_entropy(x, LABELS), [X]),
    "fused_linear_cross_entropy": (
        lambda x, w: liger.liger_fused_linear_cross_entropy(x / 8, w, LABELS),
        lambda x, w: F.cross_entropy(x / 8 @ w.T, LABELS),
        [(ROWS, 64), (WIDTH, 64)],
    ),
}

if __name__ == "__main__":
    compare.main("liger-kernel", CASES, backward=True)
