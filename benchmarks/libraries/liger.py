"""Liger Kernel's ops, forward and backward, at the widths of models with 1 to 8 billion weights."""

from functools import partial

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger
from workload import BF16, Workload, ids, randn, rms_norm, rotated

Op = partial(Workload, overwrites=True)


def rope_inputs():
    q, k = (torch.randn(1, 512, heads, 128).to(BF16).transpose(1, 2) for heads in (32, 8))
    angles = torch.randn(1, 512, 64).repeat(1, 1, 2)
    return q, k, angles.cos().to(BF16), angles.sin().to(BF16)


def distributions():
    return torch.randn(64, 32000).log_softmax(1), torch.randn(64, 32000).softmax(1)


def poly_norm(x, weights, bias):
    powers = x * x * x, x * x, x
    return sum(rms_norm(power, weight) for power, weight in zip(powers, weights)) + bias


WORKLOADS = [
    Op(
        "rms_norm bf16 512x4096",
        lambda x, w: liger.liger_rms_norm(x, w, 1e-6),
        rms_norm,
        randn((512, 4096), 4096, dtype=BF16),
        trained=2,
    ),
    Op(
        "add_rms_norm 512x3072",
        lambda x, r, w: liger.liger_fused_add_rms_norm(x, r, w, 1e-6),
        lambda x, r, w: (rms_norm(x + r, w), x + r),
        randn((512, 3072), (512, 3072), 3072),
        trained=3,
    ),
    Op(
        "layer_norm 2048x768",
        lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-6),
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-6),
        randn((2048, 768), 768, 768),
        trained=3,
    ),
    Op(
        "group_norm 4x320x32x32",
        lambda x, w, b: liger.liger_group_norm(x, w, b, 320, 32, 1e-6),
        lambda x, w, b: F.group_norm(x, 32, w, b, 1e-6),
        randn((4, 320, 1024), 320, 320),
        trained=3,
    ),
    Op(
        "swiglu bf16 256x11008",
        liger.liger_swiglu,
        lambda a, b: F.silu(a) * b,
        randn((256, 11008), (256, 11008), dtype=BF16),
        trained=2,
    ),
    Op(
        "geglu 256x6912",
        liger.liger_geglu,
        lambda a, b: F.gelu(a, approximate="tanh") * b,
        randn((256, 6912), (256, 6912)),
        trained=2,
    ),
    Op(
        "rope bf16 512x(32+8)x128",
        liger.liger_rope,
        lambda q, k, cos, sin: (rotated(q, cos, sin), rotated(k, cos, sin)),
        rope_inputs,
        trained=2,
    ),
    Op("softmax 2048x1024", liger.liger_softmax, lambda x: x.softmax(-1), randn((2048, 1024)), trained=1),
    Op(
        "cross_entropy 128x32000",
        liger.liger_cross_entropy,
        F.cross_entropy,
        lambda: (torch.randn(128, 32000), ids(32000, 128)),
        trained=1,
    ),
    Op(
        "kl_div 64x32000",
        partial(liger.liger_kl_div, reduction="batchmean"),
        partial(F.kl_div, reduction="batchmean"),
        distributions,
        trained=1,
    ),
]

HELD_OUT = [
    Op("relu_squared 512x4096", liger.liger_relu_squared, lambda x: x.relu().square(), randn((512, 4096)), trained=1),
    Op("poly_norm 512x2048", liger.liger_poly_norm, poly_norm, randn((512, 2048), 3, 1), trained=1),
    Op(
        "tvd 64x32000",
        partial(liger.liger_tvd, reduction="batchmean"),
        lambda p, q: (p - q).abs().sum() / 2 / len(p),
        lambda: tuple(torch.randn(64, 32000).softmax(1) for _ in "pq"),
        trained=1,
    ),
]
