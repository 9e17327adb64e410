"""Checks kernels that the installed Helion turns into Triton against PyTorch. They are not autotuned."""

import compare
import helion
import helion.language as hl
import torch
from torch import Tensor


@helion.kernel(autotune_effort="none")
def add(x: Tensor, y: Tensor) -> Tensor:
    total = torch.empty_like(x)
    for tile in hl.tile(x.size()):
        total[tile] = x[tile] + y[tile]
    return total


@helion.kernel(autotune_effort="none")
def softmax(x: Tensor) -> Tensor:
    shares = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        shares[rows, :] = torch.softmax(x[rows, :], -1)
    return shares


@helion.kernel(autotune_effort="none")
def matmul(a: Tensor, b: Tensor) -> Tensor:
    product = torch.empty([a.size(0), b.size(1)], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile(product.size()):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for terms in hl.tile(a.size(1)):
            total = torch.addmm(total, a[rows, terms], b[terms, columns])
        product[rows, columns] = total
    return product


CASES: dict[str, compare.Case] = {
    "add": (add, torch.add, [(50, 70)] * 2),
    "softmax": (softmax, lambda x: x.softmax(-1), [(50, 70)]),
    "matmul": (matmul, torch.matmul, [(50, 70), (70, 90)]),
}

if __name__ == "__main__":
    compare.main("helion", CASES, backward=False)
