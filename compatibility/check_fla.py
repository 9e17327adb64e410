"""Checks ops of the installed flash-linear-attention against their recurrences in PyTorch, forward and backward."""

import compare
import torch
import torch.nn.functional as F
from fla.ops.delta_rule import fused_recurrent_delta_rule
from fla.ops.gla import fused_recurrent_gla
from fla.ops.linear_attn import chunk_linear_attn
from torch import Tensor

X = (1, 80, 2, 32)
"""The batch, the steps, the heads and the size of a head. The steps fill one chunk and part of a second."""


def recurrence(q: Tensor, k: Tensor, v: Tensor, decay: Tensor | None = None, beta: Tensor | None = None) -> Tensor:
    """Computes linear attention a step at a time, with a decay in logarithms or with the delta rule's rate."""
    state, outputs = q.new_zeros(X[0], X[2], X[3], X[3]), []
    for t in range(X[1]):
        value = v[:, t]
        if decay is not None:
            state = state * decay[:, t, :, :, None].exp()
        if beta is not None:
            value = beta[:, t, :, None] * (value - torch.einsum("bhk,bhkv->bhv", k[:, t], state))
        state = state + k[:, t, :, :, None] * value[:, :, None]
        outputs.append(torch.einsum("bhk,bhkv->bhv", q[:, t], state))
    return torch.stack(outputs, 1) * X[3] ** -0.5


CASES: dict[str, compare.Case] = {
    "chunk_linear_attn": (lambda q, k, v: chunk_linear_attn(q, k, v, normalize=False)[0], recurrence, [X] * 3),
    "fused_recurrent_gla": (
        lambda q, k, v, g: fused_recurrent_gla(q, k, v, F.logsigmoid(g))[0],
        lambda q, k, v, g: recurrence(q, k, v, decay=F.logsigmoid(g)),
        [X] * 4,
    ),
    "fused_recurrent_delta_rule": (
        lambda q, k, v, b: fused_recurrent_delta_rule(q, k / 8, v, b.sigmoid())[0],
        lambda q, k, v, b: recurrence(q, k / 8, v, beta=b.sigmoid()),
        [X, X, X, X[:3]],
    ),
}

if __name__ == "__main__":
    compare.main("fla-core", CASES, backward=True)
