"""Kinds of kernel that `core_kernels` lacks: backward passes, Inductor's indexing, strides, stencils, atomics."""

import core_kernels
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from triton.language.extra import libdevice
from workload import BF16, Workload, ids, randn


def flat(kernel, out, *arguments):
    kernel[(triton.cdiv(out.numel(), 1024),)](out, out.numel(), *arguments, BLOCK=1024)
    return out


def by_rows(kernel, out, x, *arguments):
    kernel[(len(x),)](out, x, *arguments, x.shape[1], BLOCK=triton.next_power_of_2(x.shape[1]))
    return out


@triton.jit
def softmax_backward(Out, Y, Grad, n, BLOCK: tl.constexpr):
    live, i = tl.arange(0, BLOCK) < n, tl.program_id(0) * n + tl.arange(0, BLOCK)
    y, grad = tl.load(Y + i, mask=live), tl.load(Grad + i, mask=live)
    tl.store(Out + i, y * (grad - tl.sum(y * grad, 0)), mask=live)


@triton.jit
def rms_norm_backward(Out, X, Grad, W, n, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    i = tl.program_id(0) * n + j
    x = tl.load(X + i, mask=j < n).to(tl.float32)
    grad = tl.load(Grad + i, mask=j < n).to(tl.float32) * tl.load(W + j, mask=j < n)
    scale = tl.rsqrt(tl.sum(x * x, 0) / n + 1e-6)
    tl.store(Out + i, scale * (grad - x * (scale * scale * tl.sum(grad * x, 0) / n)), mask=j < n)


def rms_norm_backward_reference(x, grad, w):
    wide = torch.promote_types(x.dtype, torch.float32)
    h, grad = x.to(wide), grad.to(wide) * w
    scale = (h.square().mean(1, True) + 1e-6).rsqrt()
    return (scale * (grad - h * scale * scale * (grad * h).mean(1, True))).to(x.dtype)


@triton.jit
def gelu_backward(Out, n, X, Grad, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < n)
    t = libdevice.tanh(0.7978845608 * (x + 0.044715 * x * x * x))
    slope = 0.5 * (1 + t) + 0.5 * x * (1 - t * t) * 0.7978845608 * (1 + 0.134145 * x * x)
    tl.store(Out + i, slope * tl.load(Grad + i, mask=i < n), mask=i < n)


@triton.jit
def embedding_backward(Out, Grad, Ids, n, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK)
    tl.atomic_add(Out + tl.load(Ids + row) * n + j, tl.load(Grad + row * n + j, mask=j < n), mask=j < n)


@triton.jit
def channel_affine_relu(Out, n, X, Scale, Bias, AREA: tl.constexpr, CHANNELS: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    c = i // AREA % CHANNELS
    y = tl.load(X + i, mask=i < n) * tl.load(Scale + c, mask=i < n) + tl.load(Bias + c, mask=i < n)
    tl.store(Out + i, tl.maximum(y, 0), mask=i < n)


@triton.jit
def split_heads(Out, n, X, T: tl.constexpr, H: tl.constexpr, D: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    d, t, h, b = i % D, i // D % T, i // (D * T) % H, i // (D * T * H)
    tl.store(Out + i, tl.load(X + d + D * h + D * H * t + D * H * T * b, mask=i < n) * 0.125, mask=i < n)


@triton.jit
def concatenate(Out, n, A, B, left, right, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, j = i // (left + right), i % (left + right)
    a = tl.load(A + row * left + j, mask=(i < n) & (j < left))
    b = tl.load(B + row * right + (j - left), mask=(i < n) & (j >= left))
    tl.store(Out + i, tl.where(j < left, a, tl.sigmoid(b)), mask=i < n)


@triton.jit
def max_pool(Out, n, X, W: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p = X + 2 * (i % W) + 4 * W * (i // W)
    top = tl.maximum(tl.load(p, mask=i < n), tl.load(p + 1, mask=i < n))
    bottom = tl.maximum(tl.load(p + 2 * W, mask=i < n), tl.load(p + 2 * W + 1, mask=i < n))
    tl.store(Out + i, tl.maximum(top, bottom), mask=i < n)


@triton.jit
def row_norms_kernel(Out, X, m, n, XBLOCK: tl.constexpr, RBLOCK: tl.constexpr):
    rows = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)[:, None]
    total = tl.zeros([XBLOCK, RBLOCK], tl.float32)
    for start in range(0, n, RBLOCK):
        r = start + tl.arange(0, RBLOCK)[None, :]
        x = tl.load(X + r + n * rows, mask=(rows < m) & (r < n), other=0)
        total = tl.where((rows < m) & (r < n), total + x * x, total)
    tl.store(Out + rows, tl.sqrt(tl.sum(total, 1))[:, None], mask=rows < m)


def row_norms(x):
    row_norms_kernel[(triton.cdiv(len(x), 8),)](out := x.new_empty(len(x)), x, *x.shape, 8, 256)
    return out


@triton.jit
def argmax(Out, X, n, BLOCK: tl.constexpr):
    j = tl.arange(0, BLOCK)
    x = tl.load(X + tl.program_id(0) * n + j, mask=j < n, other=float("-inf"))
    tl.store(Out + tl.program_id(0), tl.argmax(x, 0))


@triton.jit
def fake_quantize(Out, X, n, BLOCK: tl.constexpr):
    live, i = tl.arange(0, BLOCK) < n, tl.program_id(0) * n + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=live)
    step = tl.exp2(tl.ceil(tl.log2(tl.max(tl.abs(x), 0))) - 7)
    tl.store(Out + i, libdevice.rint(x / step) * step, mask=live)


def fake_quantize_reference(x):
    step = (x.abs().amax(1, True).log2().ceil() - 7).exp2()
    return (x / step).round() * step


@triton.jit
def causal_convolution(Out, X, W, n, BLOCK: tl.constexpr):
    row, t = tl.program_id(0), tl.arange(0, BLOCK)
    y = tl.zeros([BLOCK], tl.float32)
    for k in tl.static_range(4):
        y += tl.load(X + row * n + t + k - 3, mask=(t + k >= 3) & (t < n)) * tl.load(W + row * 4 + k)
    tl.store(Out + row * n + t, y * tl.sigmoid(y), mask=t < n)


@triton.jit
def rotate_pairs(Out, X, Cos, Sin, n, BLOCK: tl.constexpr):
    row, j = tl.program_id(0), tl.arange(0, BLOCK // 2)
    live, i = j < n // 2, row * n + 2 * j
    a, b = tl.load(X + i, mask=live), tl.load(X + i + 1, mask=live)
    cos, sin = tl.load(Cos + j, mask=live), tl.load(Sin + j, mask=live)
    tl.store(Out + i, a * cos - b * sin, mask=live)
    tl.store(Out + i + 1, a * sin + b * cos, mask=live)


def rotate_pairs_reference(x, cos, sin):
    a, b = x[:, ::2], x[:, 1::2]
    return torch.stack([a * cos - b * sin, a * sin + b * cos], -1).flatten(1)


@triton.jit
def suffix_sums(Out, X, n, BLOCK: tl.constexpr):
    live, i = tl.arange(0, BLOCK) < n, tl.program_id(0) * n + tl.arange(0, BLOCK)
    tl.store(Out + i, tl.cumsum(tl.load(X + i, mask=live), 0, reverse=True), mask=live)


@triton.jit
def add_strided_kernel(Out, X, Y, m, n, y_m, y_n, BLOCK: tl.constexpr):
    r = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    live = (r < m) & (c < n)
    tl.store(Out + r * n + c, tl.load(X + r * n + c, mask=live) + tl.load(Y + r * y_m + c * y_n, mask=live), mask=live)


def add_strided(x, y):
    out = torch.empty_like(x)
    add_strided_kernel[tuple(triton.cdiv(size, 32) for size in x.shape)](out, x, y, *x.shape, *y.stride(), 32)
    return out


@triton.jit
def linear_kernel(Out, X, W, Bias, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r, c = tl.program_id(1) * BM + tl.arange(0, BM)[:, None], tl.program_id(0) * BN + tl.arange(0, BN)[None, :]
    total = tl.zeros([BM, BN], tl.int32 if X.dtype.element_ty == tl.int8 else tl.float32)
    for start in range(0, k, BK):
        d = start + tl.arange(0, BK)
        x = tl.load(X + r * k + d[None, :], mask=(r < m) & (d[None, :] < k))
        w = tl.load(W + c * k + d[:, None], mask=(c < n) & (d[:, None] < k))
        total = tl.dot(x, w, total, out_dtype=total.dtype)
    tl.store(Out + r * n + c, tl.maximum(total + tl.load(Bias + c, mask=c < n), 0), mask=(r < m) & (c < n))


def linear_relu(x, w, bias):
    (m, k), n, rows = x.shape, len(w), 16 if len(x) <= 16 else 128
    out = bias.new_empty(m, n)
    linear_kernel[(triton.cdiv(n, 128), triton.cdiv(m, rows))](out, x, w, bias, m, n, k, rows, 128, 64)
    return out


def linear_relu_reference(x, w, bias):
    return (torch._int_mm(x, w.t()) + bias if x.dtype == torch.int8 else F.linear(x, w, bias)).relu()


@triton.jit
def batched_kernel(Out, A, B, N: tl.constexpr):
    i = tl.program_id(0) * N * N + tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]
    tl.store(Out + i, tl.dot(tl.load(A + i), tl.load(B + i)))


def batched_matmul(a, b):
    batched_kernel[(len(a),)](out := torch.empty_like(a), a, b, a.shape[1])
    return out


def int8(*shape):
    return torch.randint(-128, 128, shape, dtype=torch.int8)


like = torch.empty_like
WORKLOADS = [
    Workload(
        "softmax backward 1024x1500",
        lambda y, g: by_rows(softmax_backward, like(y), y, g),
        lambda y, g: torch._softmax_backward_data(g, y, 1, y.dtype),
        randn((1024, 1500), (1024, 1500)),
    ),
    Workload(
        "rms_norm backward bf16 512x4096",
        lambda x, g, w: by_rows(rms_norm_backward, like(x), x, g, w),
        rms_norm_backward_reference,
        randn((512, 4096), (512, 4096), 4096, dtype=BF16),
    ),
    Workload(
        "gelu backward 300k",
        lambda x, g: flat(gelu_backward, like(x), x, g),
        lambda x, g: torch.ops.aten.gelu_backward(g, x, approximate="tanh"),
        randn(300_001, 300_001),
    ),
    Workload(
        "embedding backward 2048x256",
        lambda g, i: by_rows(embedding_backward, g.new_zeros(1000, 256), g, i),
        lambda g, i: g.new_zeros(1000, 256).index_add_(0, i, g),
        lambda: (torch.randn(2048, 256), ids(1000, 2048)),
    ),
    Workload(
        "channel affine 8x96x28x28",
        lambda x, s, b: flat(channel_affine_relu, like(x), x, s, b, 28 * 28, 96),
        lambda x, s, b: (x * s + b).relu(),
        randn((8, 96, 28, 28), (96, 1, 1), (96, 1, 1)),
    ),
    Workload(
        "split heads 4x197x12x64",
        lambda x: flat(split_heads, x.new_empty(4, 12, 197, 64), x, 197, 12, 64),
        lambda x: x.transpose(1, 2).contiguous() * 0.125,
        randn((4, 197, 12, 64)),
    ),
    Workload(
        "concatenate 1000x(300+213)",
        lambda a, b: flat(concatenate, a.new_empty(1000, 513), a, b, 300, 213),
        lambda a, b: torch.cat([a, b.sigmoid()], 1),
        randn((1000, 300), (1000, 213)),
    ),
    Workload(
        "max_pool 128x112x112",
        lambda x: flat(max_pool, x.new_empty(128, 56, 56), x, 56),
        lambda x: F.max_pool2d(x, 2),
        randn((128, 112, 112)),
    ),
    Workload("row norms 999x3001", row_norms, lambda x: x.norm(dim=1), randn((999, 3001))),
    Workload(
        "argmax 256x5000",
        lambda x: by_rows(argmax, ids(1, 256), x),
        lambda x: x.argmax(1),
        randn((256, 5000)),
    ),
    Workload(
        "fake quantize 700x1536",
        lambda x: by_rows(fake_quantize, like(x), x),
        fake_quantize_reference,
        randn((700, 1536)),
    ),
    Workload(
        "causal conv 768x1000",
        lambda x, w: by_rows(causal_convolution, like(x), x, w),
        lambda x, w: F.silu(F.conv1d(F.pad(x, (3, 0)), w[:, None], groups=len(w))),
        randn((768, 1000), (768, 4)),
    ),
    Workload(
        "rotate pairs 1024x512",
        lambda x, cos, sin: by_rows(rotate_pairs, like(x), x, cos, sin),
        rotate_pairs_reference,
        randn((1024, 512), 256, 256),
    ),
    Workload(
        "suffix sums 512x900",
        lambda x: by_rows(suffix_sums, like(x), x),
        lambda x: x.flip(1).cumsum(1).flip(1),
        randn((512, 900)),
    ),
    Workload(
        "add transposed 900x1300", add_strided, torch.add, lambda: (torch.randn(900, 1300), torch.randn(1300, 900).t())
    ),
    Workload(
        "linear relu 384x1000x768",
        linear_relu,
        linear_relu_reference,
        randn((384, 768), (1000, 768), 1000),
        2 * 384 * 1000 * 768,
    ),
    Workload(
        "linear decode bf16 8x4096x1024",
        linear_relu,
        linear_relu_reference,
        randn((8, 1024), (4096, 1024), 4096, dtype=BF16),
        2 * 8 * 4096 * 1024,
        needs="avx512bf16",
    ),
    Workload(
        "linear int8 512x1024x1024",
        linear_relu,
        linear_relu_reference,
        lambda: (int8(512, 1024), int8(1024, 1024), ids(99, 1024, dtype=torch.int32)),
        2 * 512 * 1024**2,
        needs="avx512vnni",
    ),
    Workload("batched matmul 512x32", batched_matmul, torch.bmm, randn(*[(512, 32, 32)] * 2), 2 * 512 * 32**3),
    Workload(
        "matmul f16 1024",
        core_kernels.matmul,
        lambda a, b: (a.float() @ b.float()).half(),  # Far quicker than PyTorch's own f16 product on x86.
        randn((1024, 1024), (1024, 1024), dtype=torch.float16),
        2 * 1024**3,
    ),
]
