"""The Triton kernels with which vLLM serves a model: attention, quantization and sampling. None has a backward pass."""

import torch
import torch.nn.functional as F
from vllm.model_executor.layers.quantization.awq_triton import awq_dequantize_triton
from vllm.model_executor.layers.quantization.compressed_tensors.triton_scaled_mm import triton_scaled_mm
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd
from vllm.v1.attention.ops.triton_merge_attn_states import merge_attn_states
from vllm.v1.attention.ops.triton_prefill_attention import context_attention_fwd
from vllm.v1.worker.gpu.sample.logprob import compute_token_logprobs
from vllm.v1.worker.gpu.sample.min_p import apply_min_p
from workload import BF16, Workload, ids, randn, wide

PAGE, SPLITS = 16, 4


def paged_decode(q, k, v, pages):
    out, sums, parts = torch.empty_like(q), torch.empty(q.shape[:2]), torch.empty(*q.shape[:2], SPLITS, q.shape[2] + 1)
    lengths = torch.full([len(q)], pages.shape[1] * PAGE, dtype=torch.int32)
    decode_attention_fwd(q, k, v, out, sums, pages, lengths, parts, SPLITS, q.shape[2] ** -0.5, PAGE)
    return out


def gathered_decode(q, k, v, pages):
    k, v = (cache[pages].flatten(1, 2).transpose(1, 2) for cache in (k, v))
    return F.scaled_dot_product_attention(q.unflatten(1, (k.shape[1], -1)), k, v).flatten(1, 2)


def decode_inputs():
    pages = torch.randperm(4 * 64).int().view(4, 64)
    return *randn((4, 32, 128), *[(pages.numel(), PAGE, 8, 128)] * 2, dtype=BF16)(), pages


def prefill(q, k, v):
    starts, lengths = torch.tensor([[0], [len(q)]], dtype=torch.int32)
    context_attention_fwd(q, k, v, out := torch.empty_like(q), starts, lengths, len(q))
    return out


def causal_attention(q, k, v):
    heads = (x.transpose(0, 1)[None] for x in (q, k, v))
    return F.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)[0].transpose(0, 1)


def dequantized(weights, scales, zeros):
    shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], dtype=torch.int32)
    weights, zeros = ((x[..., None] >> shifts & 15).flatten(1) for x in (weights, zeros))
    return ((weights.unflatten(0, (len(scales), -1)) - zeros[:, None]) * scales[:, None]).flatten(0, 1)


def int8_inputs():
    x, w = (torch.randint(-64, 64, shape, dtype=torch.int8) for shape in ((256, 2048), (2048, 2048)))
    return x, w.t(), torch.rand(256, 1), torch.rand(2048, 1)


def merge(*parts):
    merge_attn_states(out := torch.empty_like(parts[0]), *parts)
    return out


def merged(first, first_sums, second, second_sums):
    share = (first_sums - second_sums).sigmoid().t()[..., None]
    return second.lerp(first, share)


def min_p(logits, p):
    apply_min_p(logits, torch.arange(len(logits)), p)
    return logits


WORKLOADS = [
    Workload("paged decode bf16 4x32x1024", paged_decode, gathered_decode, decode_inputs, needs="avx512bf16"),
    Workload("prefill 600x16x64", prefill, causal_attention, randn((600, 16, 64), (600, 4, 64), (600, 4, 64))),
    Workload(
        "awq dequantize 2048x2048",
        awq_dequantize_triton,
        dequantized,
        lambda: (
            ids(2**31, 2048, 256, dtype=torch.int32),
            torch.rand(16, 2048).half(),
            ids(2**31, 16, 256, dtype=torch.int32),
        ),
    ),
    Workload(
        "scaled_mm int8 256x2048x2048",
        lambda x, w, a, b: triton_scaled_mm(x, w, a, b, torch.float32),
        lambda x, w, a, b: torch._int_mm(x, w) * a * b.t(),
        int8_inputs,
        needs="avx512vnni",
    ),
    Workload(
        "logprobs bf16 32x128256",
        compute_token_logprobs,
        lambda logits, tokens: wide(logits).log_softmax(1).gather(1, tokens),
        lambda: (torch.randn(32, 128256).to(BF16), ids(128256, 32, 6)),
    ),
]

HELD_OUT = [
    Workload("merge states 512x32x128", merge, merged, randn((512, 32, 128), (32, 512), (512, 32, 128), (32, 512))),
    Workload(
        "min_p 32x128256",
        min_p,
        lambda logits, p: logits.masked_fill_(logits < logits.amax(1, True) + p.log()[:, None], -torch.inf),
        lambda: (torch.randn(32, 128256), torch.rand(32) / 10),
        overwrites=True,
    ),
]
