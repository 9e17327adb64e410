"""Checks attention kernels of the installed vLLM against PyTorch. They need none of its compiled extensions.

Unless it is a CPU build, vLLM turns Triton off when it finds no GPU, so set `CUDA_VISIBLE_DEVICES=` for this.
"""

import compare
import torch
import torch.nn.functional as F
from torch import Tensor
from vllm.v1.attention.ops.triton_decode_attention import decode_attention_fwd
from vllm.v1.attention.ops.triton_merge_attn_states import merge_attn_states

HEADS, SIZE, PAGE, SPLITS = 4, 64, 16, 2
PAGES, LENGTHS = torch.tensor([[3, 0, 5], [1, 4, 2]]).int(), torch.tensor([40, 21]).int()
CACHE = (PAGES.numel(), PAGE, HEADS, SIZE)


def paged_decode(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    output, sums, parts = torch.empty_like(q), torch.empty(q.shape[:2]), torch.empty(*q.shape[:2], SPLITS, SIZE + 1)
    decode_attention_fwd(q, k, v, output, sums, PAGES, LENGTHS, parts, SPLITS, SIZE**-0.5, PAGE)
    return output


def gathered_decode(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    outputs = []
    for query, pages, length in zip(q, PAGES, LENGTHS):
        keys, values = (cache[pages].flatten(0, 1)[:length].transpose(0, 1) for cache in (k, v))
        outputs.append(F.scaled_dot_product_attention(query[:, None], keys, values)[:, 0])
    return torch.stack(outputs)


def merged(a: Tensor, a_sums: Tensor, b: Tensor, b_sums: Tensor) -> Tensor:
    merge_attn_states(output := torch.empty_like(a), a, a_sums.float(), b, b_sums.float())
    return output


CASES: dict[str, compare.Case] = {
    "paged_decode": (paged_decode, gathered_decode, [(2, HEADS, SIZE), CACHE, CACHE]),
    "merge_attn_states": (
        merged,
        lambda a, a_sums, b, b_sums: torch.lerp(b, a, (a_sums - b_sums).sigmoid().T[..., None]),
        [(9, HEADS, SIZE), (HEADS, 9)] * 2,
    ),
}

if __name__ == "__main__":
    compare.main("vllm", CASES, backward=False)
