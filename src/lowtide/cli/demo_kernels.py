"""The demo's kernels, written as for a GPU, each beside the NumPy code that it replaces."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import triton
import triton.language as tl

from lowtide.buffers import buffer

Array = np.ndarray[Any, Any]


@triton.jit
def softmax_kernel(X: tl.tensor, Out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.arange(0, BLOCK)
    row = tl.program_id(0) * n + i
    x = tl.load(X + row, mask=i < n, other=float("-inf"))
    e = tl.exp(x - tl.max(x, 0))
    tl.store(Out + row, e / tl.sum(e, 0), mask=i < n)


def softmax(x: Array) -> Array:
    out = np.empty_like(x)
    softmax_kernel[(len(x),)](buffer(x), buffer(out), x.shape[1], triton.next_power_of_2(x.shape[1]))
    return out


def numpy_softmax(x: Array) -> Array:
    e = np.exp(x - x.max(-1, keepdims=True))
    return np.asarray(e / e.sum(-1, keepdims=True))


@triton.jit
def swish_kernel(X: tl.tensor, Out: tl.tensor, n: tl.tensor, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + i, mask=i < n)
    tl.store(Out + i, x * tl.sigmoid(x), mask=i < n)


def swish(x: Array) -> Array:
    out = np.empty_like(x)
    swish_kernel[(triton.cdiv(x.size, 1024),)](buffer(x), buffer(out), x.size, 1024)
    return out


@triton.jit
def attention_kernel(
    Q: tl.tensor, K: tl.tensor, V: tl.tensor, Out: tl.tensor, n: tl.tensor, D: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    tile = tl.arange(0, BLOCK)[:, None] * D + tl.arange(0, D)[None, :]
    own = tl.program_id(0) * BLOCK * D + tile
    q = tl.load(Q + own) * D**-0.5
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    total, out = tl.zeros([BLOCK], tl.float32), tl.zeros([BLOCK, D], tl.float32)
    for start in range(0, n, BLOCK):
        scores = tl.dot(q, tl.trans(tl.load(K + start * D + tile)))
        new_top = tl.maximum(top, tl.max(scores, 1))
        weights, shrink = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        out = tl.dot(weights, tl.load(V + start * D + tile), out * shrink[:, None])
        total, top = total * shrink + tl.sum(weights, 1), new_top
    tl.store(Out + own, out / total[:, None])


def attention(q: Array, k: Array, v: Array) -> Array:
    (n, d), out = q.shape, np.empty_like(q)
    attention_kernel[(n // 64,)](buffer(q), buffer(k), buffer(v), buffer(out), n, d, 64)
    return out


def examples() -> Iterator[tuple[str, Callable[[], Array], Callable[[], Array]]]:
    random = np.random.default_rng(0)
    x = random.standard_normal((1024, 1000), np.float32)
    q, k, v = random.standard_normal((3, 1024, 64), np.float32)
    yield "swish 1024x1000", lambda: swish(x), lambda: x / (1 + np.exp(-x))
    yield "softmax 1024x1000", lambda: softmax(x), lambda: numpy_softmax(x)
    yield "attention 1024x64", lambda: attention(q, k, v), lambda: numpy_softmax(q @ k.T / 8) @ v
