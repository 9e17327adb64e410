"""Mamba-2's kernels, at the sizes of its smallest model."""

import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace

import torch
import torch.nn.functional as F
from workload import Workload, randn, rms_norm

from libraries.recurrences import gated_in_chunks

# Around its Triton kernels, the package imports a CUDA extension and asks PyTorch about the GPU.
sys.modules.setdefault("selective_scan_cuda", ModuleType("selective_scan_cuda"))
torch.cuda.device = type("device", (nullcontext,), {})
torch.cuda.get_device_properties = lambda device: SimpleNamespace(multi_processor_count=torch.get_num_threads())

from mamba_ssm.ops.triton.layer_norm import rms_norm_fn  # noqa: E402
from mamba_ssm.ops.triton.layernorm_gated import rmsnorm_fn  # noqa: E402
from mamba_ssm.ops.triton.selective_state_update import selective_state_update  # noqa: E402
from mamba_ssm.ops.triton.ssd_combined import mamba_chunk_scan_combined  # noqa: E402

HEADS, SIZE, STATE = 24, 64, 128


def scan_inputs():
    x, b, c = randn((1, 512, HEADS, SIZE), *[(1, 512, 1, STATE)] * 2)()
    return x, torch.rand(1, 512, HEADS) / 10, -torch.rand(HEADS), b, c


def scanned(x, dt, a, b, c):
    return gated_in_chunks(c, b, x * dt[..., None], dt * a)


def step(state, x, dt, a, b, c, d):
    """Calls the kernel as the model does, with each head's numbers spread by strides of 0."""
    dt, a, d = dt[..., None].expand_as(x), a[:, None, None].expand(state.shape[1:]), d[:, None].expand(x.shape[1:])
    return selective_state_update(state, x, dt, a, b, c, d, dt_bias=torch.zeros_like(d[:, :1]).expand_as(d))


def stepped(state, x, dt, a, b, c, d):
    state.mul_((dt * a).exp()[..., None, None]).addcmul_((x * dt[..., None])[..., None], b[:, :, None])
    return (state * c[:, :, None]).sum(-1) + d[:, None] * x


def step_inputs():
    state, x, b, c, d = randn((8, HEADS, SIZE, STATE), (8, HEADS, SIZE), (8, 1, STATE), (8, 1, STATE), HEADS)()
    return state, x, torch.rand(8, HEADS), -torch.rand(HEADS), b, c, d


WORKLOADS = [
    Workload("chunk scan 512x24x64", lambda *inputs: mamba_chunk_scan_combined(*inputs, 256), scanned, scan_inputs),
    Workload("state update 8x24x64x128", step, stepped, step_inputs, overwrites=True),
    Workload(
        "gated rms_norm 1024x1536",
        lambda x, z, w: rmsnorm_fn(x, w, None, z, norm_before_gate=False),
        lambda x, z, w: rms_norm(x * F.silu(z), w),
        randn((1024, 1536), (1024, 1536), 1536),
        trained=3,
    ),
]

HELD_OUT = [
    Workload(
        "add_rms_norm 2048x768",
        lambda x, r, w: rms_norm_fn(x, w, None, r, prenorm=True),
        lambda x, r, w: (rms_norm(x + r, w), x + r),
        randn((2048, 768), (2048, 768), 768),
        trained=3,
    ),
]
