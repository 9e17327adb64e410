"""Checks the Triton kernels that the installed PyTorch's Inductor writes, forward and backward, with dynamic shapes."""

import compare
import torch
import torch.nn.functional as F
from torch._inductor.utils import run_and_get_code

OPTIONS = {"cpu_backend": "triton", "compile_threads": 1}


def through_inductor(function: compare.Function, *shapes: tuple[int, ...]) -> compare.Case:
    def run(*inputs: torch.Tensor) -> torch.Tensor:
        output, sources = run_and_get_code(torch.compile(function, dynamic=True, options=OPTIONS), *inputs)
        assert any("@triton.jit" in source for source in sources), "Inductor wrote no Triton kernel"
        return output

    return run, function, shapes


CASES = {
    "gelu_log_softmax": through_inductor(lambda x, w: F.gelu(x.T * w).log_softmax(-1), (33, 50), (33,)),
    "layer_norm_cumsum": through_inductor(lambda x: F.layer_norm(x, x.shape[1:]).cumsum(0), (33, 50)),
}

if __name__ == "__main__":
    compare.main("torch", CASES, backward=True)
