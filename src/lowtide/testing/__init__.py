"""Stands in for a GPU, so that code written for one runs on the CPU and is held to the GPU's rules.

`cuda` deceives users of PyTorch, and `kernels` deceives users of Triton and checks their launches. Every pytest run
imports this module, so it imports neither until it is asked to.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lowtide import gpu_model
from lowtide.errors import Error
from lowtide.testing.tally import Tally


@contextmanager
def stand_in(model: gpu_model.GpuModel) -> Iterator[Tally]:
    """Pretends that the machine has this GPU, and counts the launches. Checks may change inside; the GPU may not."""
    try:
        from lowtide.testing.cuda.patches import patch_torch
        from lowtide.testing.kernels.patches import patch_triton
    except ModuleNotFoundError as error:
        raise Error(f"standing in for a GPU needs {error.name}, which is not installed") from None
    with gpu_model.standing_in_for(model), ExitStack() as stack:
        tally = Tally()
        patch_torch(stack, model)
        patch_triton(stack, model, tally)
        yield tally
