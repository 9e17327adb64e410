"""Triton kernels as people write them for a GPU, each beside the PyTorch code they replace.

Block sizes are the usual GPU ones on purpose: users do not retune a library for the CPU.
"""

import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from workload import BF16, Workload, ids, randn


@triton.jit
def add_kernel(X, Y, Out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(Out + i, tl.load(X + i, mask=i < n) + tl.load(Y + i, mask=i < n), mask=i < n)


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, out, x.numel(), 1024)
    return out


@triton.jit
def swiglu_kernel(Gate, Up, Out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0).to(tl.int64) * n + tl.arange(0, BLOCK)
    live = tl.arange(0, BLOCK) < n
    gate = tl.load(Gate + i, mask=live, other=0).to(tl.float32)
    tl.store(Out + i, gate * tl.sigmoid(gate) * tl.load(Up + i, mask=live, other=0), mask=live)


def swiglu(gate, up):
    out = torch.empty_like(gate)
    swiglu_kernel[(len(gate),)](gate, up, out, gate.shape[1], triton.next_power_of_2(gate.shape[1]))
    return out


@triton.jit
def bias_gelu_kernel(X, Bias, Out, total, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < total) + tl.load(Bias + i % n, mask=i < total)
    tl.store(Out + i, 0.5 * x * (1 + tl.erf(x * 0.7071067811865476)), mask=i < total)


def bias_gelu(x, bias):
    out = torch.empty_like(x)
    bias_gelu_kernel[(triton.cdiv(x.numel(), 1024),)](x, bias, out, x.numel(), len(bias), 1024)
    return out


@triton.jit
def softmax_kernel(X, Out, stride, n, BLOCK: tl.constexpr):
    row, i = tl.program_id(0), tl.arange(0, BLOCK)
    x = tl.load(X + row * stride + i, mask=i < n, other=float("-inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(Out + row * stride + i, e / tl.sum(e, 0), mask=i < n)


def softmax(x):
    out = torch.empty_like(x)
    softmax_kernel[(len(x),)](x, out, x.stride(0), x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def rms_norm_kernel(X, W, Out, n, eps, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    x = tl.load(X + start + i, mask=i < n, other=0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(x * x, 0) / n + eps)
    tl.store(Out + start + i, x * scale * tl.load(W + i, mask=i < n), mask=i < n)


def rms_norm(x, w):
    out = torch.empty_like(x)
    rms_norm_kernel[(len(x),)](x, w, out, len(w), 1e-6, triton.next_power_of_2(len(w)))
    return out


@triton.jit
def layer_norm_kernel(X, W, B, Out, n, eps, BLOCK: tl.constexpr):
    X += tl.program_id(0) * n
    Out += tl.program_id(0) * n
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        total += tl.load(X + i, mask=i < n, other=0)
    mean = tl.sum(total, 0) / n
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        d = tl.where(i < n, tl.load(X + i, mask=i < n, other=0) - mean, 0)
        squares += d * d
    scale = 1 / tl.sqrt(tl.sum(squares, 0) / n + eps)
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        y = (tl.load(X + i, mask=i < n) - mean) * scale
        tl.store(Out + i, y * tl.load(W + i, mask=i < n) + tl.load(B + i, mask=i < n), mask=i < n)


def layer_norm(x, w, b):
    out = torch.empty_like(x)
    layer_norm_kernel[(len(x),)](x, w, b, out, len(w), 1e-5, 1024)
    return out


@triton.jit
def cross_entropy_kernel(Logits, Labels, Out, n, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    Logits += row * n
    top, total = float("-inf"), 0.0
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        x = tl.load(Logits + i, mask=i < n, other=float("-inf"))
        new_top = tl.maximum(top, tl.max(x, 0))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(x - new_top), 0)
        top = new_top
    tl.store(Out + row, top + tl.log(total) - tl.load(Logits + tl.load(Labels + row)))


def cross_entropy(logits, labels):
    out = logits.new_empty(len(logits))
    cross_entropy_kernel[(len(logits),)](logits, labels, out, logits.shape[1], 32768)
    return out


@triton.jit
def rope_kernel(X, Cos, Sin, Out, HEADS: tl.constexpr, HALF: tl.constexpr):
    token, d = tl.program_id(0), tl.arange(0, HALF)
    i = (token * HEADS + tl.arange(0, HEADS))[:, None] * 2 * HALF + d[None, :]
    cos, sin = tl.load(Cos + token * HALF + d)[None, :], tl.load(Sin + token * HALF + d)[None, :]
    a, b = tl.load(X + i), tl.load(X + i + HALF)
    tl.store(Out + i, a * cos - b * sin)
    tl.store(Out + i + HALF, b * cos + a * sin)


def rope(x, cos, sin):
    out = torch.empty_like(x)
    rope_kernel[(len(x),)](x, cos, sin, out, x.shape[1], x.shape[2] // 2)
    return out


def rope_reference(x, cos, sin):
    (a, b), cos, sin = x.chunk(2, -1), cos[:, None], sin[:, None]
    return torch.cat([a * cos - b * sin, b * cos + a * sin], -1)


@triton.jit
def embedding_bag_kernel(Table, Ids, Out, BAG: tl.constexpr, D: tl.constexpr):
    bag, d = tl.program_id(0), tl.arange(0, D)
    ids = tl.load(Ids + bag * BAG + tl.arange(0, BAG))
    tl.store(Out + bag * D + d, tl.sum(tl.load(Table + ids[:, None] * D + d[None, :]), 0))


def embedding_bag(table, ids):
    out = table.new_empty(len(ids), table.shape[1])
    embedding_bag_kernel[(len(ids),)](table, ids, out, ids.shape[1], table.shape[1])
    return out


@triton.jit
def transpose_kernel(X, Out, rows, cols, BLOCK: tl.constexpr):
    r = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = (r[:, None] < rows) & (c[None, :] < cols)
    x = tl.load(X + r[:, None] * cols + c[None, :], mask=live)
    tl.store(Out + c[:, None] * rows + r[None, :], tl.trans(x), mask=tl.trans(live))


def transpose(x):
    (rows, cols), out = x.shape, x.new_empty(x.shape[::-1])
    transpose_kernel[(triton.cdiv(rows, 64), triton.cdiv(cols, 64))](x, out, rows, cols, 64)
    return out


@triton.jit
def cumsum_kernel(X, Out, n, BLOCK: tl.constexpr):
    start, i = tl.program_id(0) * n, tl.arange(0, BLOCK)
    tl.store(Out + start + i, tl.cumsum(tl.load(X + start + i, mask=i < n, other=0), 0), mask=i < n)


def cumsum(x):
    out = torch.empty_like(x)
    cumsum_kernel[(len(x),)](x, out, x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def column_sum_kernel(X, Out, rows, cols, BR: tl.constexpr, BC: tl.constexpr):
    r = tl.program_id(0) * BR + tl.arange(0, BR)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    x = tl.load(X + r[:, None] * cols + c[None, :], mask=(r[:, None] < rows) & (c[None, :] < cols), other=0)
    tl.atomic_add(Out + c, tl.sum(x, 0), mask=c < cols)


def column_sum(x):
    (rows, cols), out = x.shape, x.new_zeros(x.shape[1])
    column_sum_kernel[(triton.cdiv(rows, 128), triton.cdiv(cols, 128))](x, out, rows, cols, 128, 128)
    return out


@triton.jit
def int4_matvec_kernel(Packed, Scale, X, Out, k, BN: tl.constexpr, BK: tl.constexpr):
    n, j = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, BK)
    acc = tl.zeros([BN, BK], tl.float32)
    for start in range(0, k, BK):
        w = tl.load(Packed + n[:, None] * k + start + j[None, :])
        low, high = (w & 15).to(tl.float32) - 8, (w >> 4).to(tl.float32) - 8
        acc += low * tl.load(X + start + j)[None, :] + high * tl.load(X + k + start + j)[None, :]
    tl.store(Out + n, tl.sum(acc, 1) * tl.load(Scale + n))


def int4_matvec(packed, scale, x):
    out = torch.empty_like(scale)
    int4_matvec_kernel[(len(packed) // 16,)](packed, scale, x, out, packed.shape[1], 16, 128)
    return out


def int4_matvec_reference(packed, scale, x):
    weights = torch.cat([packed & 15, packed >> 4], 1).to(x.dtype) - 8
    return (weights * x).sum(1) * scale


@triton.jit
def matmul_kernel(A, B, C, m, n, k, a_m, a_k, b_k, b_n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    tiles_n = tl.cdiv(n, BN)
    rows = tl.program_id(0) // tiles_n * BM + tl.arange(0, BM)
    cols = tl.program_id(0) % tiles_n * BN + tl.arange(0, BN)
    depth = tl.arange(0, BK)
    a = A + (rows % m)[:, None] * a_m + depth[None, :] * a_k
    b = B + depth[:, None] * b_k + (cols % n)[None, :] * b_n
    acc = tl.zeros([BM, BN], tl.float32)
    for step in range(tl.cdiv(k, BK)):
        left = k - step * BK
        x, y = tl.load(a, mask=depth[None, :] < left, other=0), tl.load(b, mask=depth[:, None] < left, other=0)
        acc = tl.dot(x, y, acc)
        a += BK * a_k
        b += BK * b_k
    tl.store(C + rows[:, None] * n + cols[None, :], acc, mask=(rows[:, None] < m) & (cols[None, :] < n))


def matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    c = a.new_empty(m, n)
    grid = (triton.cdiv(m, 128) * triton.cdiv(n, 128),)
    matmul_kernel[grid](a, b, c, m, n, k, *a.stride(), *b.stride(), 128, 128, 32)
    return c


@triton.jit
def attention_kernel(Q, K, V, Out, n, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * n * D
    rows, cols, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, D)
    q = tl.load(Q + head + rows[:, None] * D + d[None, :], mask=rows[:, None] < n, other=0)
    keys, values = K + head + cols[None, :] * D + d[:, None], V + head + cols[:, None] * D + d[None, :]
    top = tl.full([BM], float("-inf"), tl.float32)
    total, acc = tl.zeros([BM], tl.float32), tl.zeros([BM, D], tl.float32)
    for start in range(0, tl.minimum(n, (tl.program_id(0) + 1) * BM), BN):
        at = start + cols
        scores = tl.dot(q, tl.load(keys, mask=at[None, :] < n, other=0)) * scale
        scores = tl.where(rows[:, None] >= at[None, :], scores, float("-inf"))
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        v = tl.load(values, mask=at[:, None] < n, other=0)
        total, acc, top = total * shrink + tl.sum(p, 1), tl.dot(p.to(v.dtype), v, acc * shrink[:, None]), new_top
        keys += BN * D
        values += BN * D
    tl.store(Out + head + rows[:, None] * D + d[None, :], acc / total[:, None], mask=rows[:, None] < n)


def attention(q, k, v):
    (_, heads, n, d), out = q.shape, torch.empty_like(q)
    attention_kernel[(triton.cdiv(n, 64), heads)](q, k, v, out, n, d**-0.5, d, 64, 64)
    return out


def causal_attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


WORKLOADS = [
    Workload("add 4M", add, torch.add, randn(1 << 22, 1 << 22)),
    Workload("swiglu bf16 512x5632", swiglu, lambda g, u: F.silu(g) * u, randn((512, 5632), (512, 5632), dtype=BF16)),
    Workload("bias_gelu 512x3072", bias_gelu, lambda x, b: F.gelu(x + b), randn((512, 3072), 3072)),
    Workload("softmax 64x781", softmax, lambda x: x.softmax(-1), randn((64, 781))),
    Workload("softmax 2048x1100", softmax, lambda x: x.softmax(-1), randn((2048, 1100))),
    Workload("rms_norm 16x2048", rms_norm, lambda x, w: F.rms_norm(x, w.shape, w, 1e-6), randn((16, 2048), 2048)),
    Workload(
        "rms_norm bf16 1024x3584",
        rms_norm,
        lambda x, w: F.rms_norm(x, w.shape, w, 1e-6),
        randn((1024, 3584), 3584, dtype=BF16),
    ),
    Workload(
        "layer_norm 1024x2560",
        layer_norm,
        lambda x, w, b: F.layer_norm(x, w.shape, w, b),
        randn((1024, 2560), 2560, 2560),
    ),
    Workload(
        "cross_entropy 128x50257",
        cross_entropy,
        lambda x, y: F.cross_entropy(x, y, reduction="none"),
        lambda: (torch.randn(128, 50257), ids(50257, 128)),
    ),
    Workload("rope 512x32x128", rope, rope_reference, randn((512, 32, 128), (512, 64), (512, 64))),
    Workload(
        "embedding_bag 2048x32x128",
        embedding_bag,
        lambda t, i: F.embedding_bag(i, t, mode="sum"),
        lambda: (torch.randn(50000, 128), ids(50000, 2048, 32)),
    ),
    Workload("transpose 1500x1100", transpose, lambda x: x.t().contiguous(), randn((1500, 1100))),
    Workload("cumsum 1024x2000", cumsum, lambda x: x.cumsum(-1), randn((1024, 2000))),
    Workload("column_sum 4096x1000", column_sum, lambda x: x.sum(0), randn((4096, 1000))),
    Workload(
        "int4_matvec 2048x2048",
        int4_matvec,
        int4_matvec_reference,
        lambda: (ids(256, 2048, 1024, dtype=torch.uint8), torch.rand(2048), torch.randn(2048)),
    ),
    Workload("matmul 1024", matmul, torch.matmul, randn((1024, 1024), (1024, 1024)), 2 * 1024**3),
    Workload(
        "matmul 500x700x300 NT",
        matmul,
        torch.matmul,
        lambda: (torch.randn(500, 300), torch.randn(700, 300).t()),
        2 * 500 * 700 * 300,
    ),
    Workload(
        "matmul bf16 1024",
        matmul,
        torch.matmul,
        randn((1024, 1024), (1024, 1024), dtype=BF16),
        2 * 1024**3,
        needs="avx512bf16",
    ),
    Workload("attention 8x1000x64", attention, causal_attention, randn(*[(1, 8, 1000, 64)] * 3), 2 * 8 * 1000**2 * 64),
    Workload(
        "attention bf16 8x1024x64",
        attention,
        causal_attention,
        randn(*[(1, 8, 1024, 64)] * 3, dtype=BF16),
        2 * 8 * 1024**2 * 64,
    ),
]
