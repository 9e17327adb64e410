"""Compares a library's functions, run through Lowtide, with references that are written in PyTorch."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version

import torch

os.environ["TRITON_DEFAULT_BACKEND"] = "cpu"
TOLERANCES = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}
"""The largest error that is accepted, as a share of the reference's largest magnitude."""

Function = Callable[..., torch.Tensor]
Case = tuple[Function, Function, Sequence[tuple[int, ...]]]
"""The library's function, its reference, and the shapes of the random tensors that both are given."""


def _results(function: Function, inputs: Sequence[torch.Tensor], backward: bool) -> list[torch.Tensor]:
    leaves = [x.clone().requires_grad_(backward) for x in inputs]
    output = function(*(x.clone() for x in leaves))  # Some kernels overwrite their inputs.
    results = [output.detach().clone()]
    if backward:
        weights = torch.randn(output.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
        results += torch.autograd.grad(output, leaves, weights.to(output.dtype))
    return results


def error(case: Case, dtype: torch.dtype, backward: bool) -> float:
    """Returns the worst relative error of the output and the gradients, against the reference in f64."""
    function, reference, shapes = case
    torch.manual_seed(0)
    inputs = [torch.randn(shape).to(dtype) for shape in shapes]
    got, wanted = _results(function, inputs, backward), _results(reference, [x.double() for x in inputs], backward)
    assert [x.shape for x in got] == [x.shape for x in wanted]
    return torch.stack([(x - y).abs().max() / y.abs().max() for x, y in zip(got, wanted)]).max().item()


def report(cases: Mapping[str, Case], dtypes: Sequence[torch.dtype], backward: bool) -> int:
    """Prints a line for each case and type, and returns how many of them are wrong."""
    failures = 0
    for name, case in cases.items():
        for dtype in dtypes:
            worst = error(case, dtype, backward)
            is_right = worst <= TOLERANCES[dtype]
            failures += not is_right
            print(f"{name:28} {dtype!s:15} {worst:.1e} {'ok' if is_right else 'WRONG'}", flush=True)
    return failures


def main(package: str, cases: Mapping[str, Case], backward: bool) -> None:
    """Runs every case in f32 and bf16, and exits with 1 if any result is wrong."""
    print(f"{package} {version(package)}, Triton {version('triton')}, forward{' and backward' if backward else ''}")
    sys.exit(1 if report(cases, [torch.float32, torch.bfloat16], backward) else 0)
