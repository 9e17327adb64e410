"""The ops of flash-linear-attention, with heads of the sizes that Qwen3-Next and its relatives have."""

import torch
import torch.nn.functional as F
from fla.modules.activations import swiglu
from fla.modules.causal_conv1d import causal_conv1d
from fla.modules.norm.fused_norm_gate import rms_norm_gated
from fla.modules.norm.l2norm import l2norm
from fla.modules.rotary import rotary_embedding
from fla.modules.token_shift import token_shift
from fla.ops.attn import parallel_attn
from fla.ops.gated_delta_rule import chunk_gated_delta_rule, fused_recurrent_gated_delta_rule
from fla.ops.simple_gla import chunk_simple_gla
from workload import BF16, Workload, randn, rms_norm, rotated, wide

from libraries.recurrences import delta_rule_in_chunks, gated_in_chunks


def attention_inputs(*shape):
    """Returns queries, keys, values and the logarithms of decays, for a batch, steps, heads and a head's size."""
    q, k, v = torch.randn(3, *shape)
    return F.normalize(q, dim=-1), F.normalize(k, dim=-1), v.clone(), F.logsigmoid(torch.randn(shape[:3]) + 3)


def delta_inputs(*shape):
    return *attention_inputs(*shape), torch.rand(shape[:3])


def delta_step(q, k, v, g, beta, state):
    q, k, v, g, beta = (x[:, 0] for x in (q, k, v, g, beta))
    state = state * g.exp()[..., None, None]
    change = beta[..., None] * (v - (k[..., None] * state).sum(-2))
    state = state + k[..., None] * change[..., None, :]
    return (q[..., None] * state).sum(-2)[:, None] * q.shape[-1] ** -0.5, state


def convolved(x, w):
    return F.silu(F.conv1d(x.mT, w[:, None], padding=3, groups=len(w))[..., :-3]).mT


def causal_attention(*inputs):
    return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in inputs), is_causal=True).transpose(1, 2)


WORKLOADS = [
    Workload(
        "l2norm 1024x16x128",
        l2norm,
        lambda x: x * (x.square().sum(-1, keepdim=True) + 1e-6).rsqrt(),
        randn((1024, 16, 128)),
        trained=1,
    ),
    Workload(
        "gated rms_norm bf16 16384x128",
        lambda x, g, w: rms_norm_gated(x, g, w, None),
        lambda x, g, w: (rms_norm(wide(x), w) * F.silu(wide(g))).to(x.dtype),
        randn((16384, 128), (16384, 128), 128, dtype=BF16),
        trained=3,
    ),
    Workload(
        "rotary 1024x16x128",
        rotary_embedding,
        lambda x, cos, sin: rotated(x, cos.repeat(1, 2)[:, None], sin.repeat(1, 2)[:, None]),
        randn((1, 1024, 16, 128), (1024, 64), (1024, 64)),
        trained=1,
    ),
    Workload(
        "causal_conv1d 512x2048",
        lambda x, w: causal_conv1d(x, w, activation="silu")[0],
        convolved,
        randn((1, 512, 2048), (2048, 4)),
        trained=2,
    ),
    Workload(
        "delta rule prefill 512x8x128",
        lambda *inputs: chunk_gated_delta_rule(*inputs)[0],
        delta_rule_in_chunks,
        lambda: delta_inputs(1, 512, 8, 128),
    ),
    Workload(
        "delta rule 256x8x128",
        lambda *inputs: chunk_gated_delta_rule(*inputs)[0],
        delta_rule_in_chunks,
        lambda: delta_inputs(1, 256, 8, 128),
        trained=5,
    ),
    Workload(
        "delta rule decode 4x32x128",
        lambda q, k, v, g, beta, state: fused_recurrent_gated_delta_rule(
            q, k, v, g, beta=beta, initial_state=state, output_final_state=True
        ),
        delta_step,
        lambda: (*delta_inputs(4, 1, 32, 128), torch.randn(4, 32, 128, 128)),
    ),
    Workload(
        "simple_gla 512x8x64",
        lambda *inputs: chunk_simple_gla(*inputs)[0],
        lambda q, k, v, g: gated_in_chunks(q * q.shape[-1] ** -0.5, k, v, g),
        lambda: attention_inputs(1, 512, 8, 64),
        trained=4,
    ),
]

HELD_OUT = [
    Workload("swiglu 256x5632", swiglu, lambda x, y: F.silu(x) * y, randn((256, 5632), (256, 5632)), trained=2),
    Workload(
        "token_shift 1024x2048", token_shift, lambda x: F.pad(x, (0, 0, 1, -1)) - x, randn((1, 1024, 2048)), trained=1
    ),
    Workload("attention 512x8x64", parallel_attn, causal_attention, randn(*[(1, 512, 8, 64)] * 3), trained=3),
]
