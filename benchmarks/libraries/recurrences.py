"""Linear attention in PyTorch, a chunk of steps at a time, so that nearly all of its work is batched products."""

import torch


def _chunks(size, *tensors):
    """Turns each [batch, steps, heads, ...] into [batch, heads, chunks, size, ...]."""
    return [x.transpose(1, 2).unflatten(2, (-1, size)) for x in tensors]


def _decays(g):
    """Returns the decay from a chunk's start to each step, between its steps, and from each step to its end."""
    total = g.cumsum(-1)
    between = (total[..., :, None] - total[..., None, :]).tril().exp().tril()
    return total.exp()[..., None], between, (total[..., -1:] - total).exp()[..., None]


def gated_in_chunks(q, k, v, g, size=64):
    q, k, v, g = _chunks(size, q, k, v, g)
    from_start, between, to_end = _decays(g)
    gains = (k * to_end).mT @ v
    states = [torch.zeros_like(gains[:, :, 0])]
    for n in range(q.shape[2] - 1):
        states.append(states[-1] * from_start[:, :, n, -1:] + gains[:, :, n])
    out = (q @ k.mT * between) @ v + (q * from_start) @ torch.stack(states, 2)
    return out.flatten(2, 3).transpose(1, 2)


def delta_rule_in_chunks(q, k, v, g, beta, size=64):
    q, k, v, g, beta = _chunks(size, q * q.shape[-1] ** -0.5, k, v, g, beta[..., None])
    from_start, between, to_end = _decays(g)
    sides = torch.cat([v, k * from_start], -1) * beta
    solved = torch.linalg.solve_triangular((k * beta) @ k.mT * between, sides, upper=False, unitriangular=True)
    (u, w), scores = solved.split([v.shape[-1], k.shape[-1]], -1), q @ k.mT * between
    state, outputs = q.new_zeros(*q.shape[:2], k.shape[-1], v.shape[-1]), []
    for each in zip(*(x.unbind(2) for x in (u, w, scores, q * from_start, k * to_end, from_start[..., -1:, :]))):
        u_n, w_n, scores_n, q_n, k_n, decay = each
        change = u_n - w_n @ state
        outputs.append(q_n @ state + scores_n @ change)
        state = state * decay + k_n.mT @ change
    return torch.cat(outputs, 2).transpose(1, 2)
