"""Chooses an autotuner's config without timing any, since the CPU's times say nothing about a GPU."""

from collections.abc import Iterator
from typing import Any

import torch
from triton.compiler.errors import CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

from lowtide import gpu_model
from lowtide.errors import Error
from lowtide.testing.deception import Method
from lowtide.testing.kernels.driver import tensors_in

TOLERANCES = {8: 1e-9, 4: 2e-3, 2: 2e-2, 1: 0.25}
"""How far two configs' floats may differ, as a share of the tensor's largest, by the bytes in an element."""


def choose(original: Method, tuner: Any, keywords: dict[str, Any]) -> Any:
    """Takes the place of `Autotuner.prune_configs`, and leaves the first config that fits the GPU."""
    configs = original(tuner, keywords)
    if keywords.get("warmup", True):
        return configs
    fitting = _fitting(tuner, configs, keywords)
    first = next(fitting, configs[0])  # If none fits, the launch raises the first one's error.
    if gpu_model.is_checked("configs"):
        _compare(tuner, first, [*fitting], keywords)
    return [first]


def _run(tuner: Any, config: Any, keywords: dict[str, Any]) -> Any:
    if config.pre_hook:
        config.pre_hook(tuner.nargs | keywords | config.all_kwargs())
    return tuner.fn.run(*tuner.nargs.values(), **keywords, **config.all_kwargs())


def _fitting(tuner: Any, configs: list[Any], keywords: dict[str, Any]) -> Iterator[Any]:
    for config in configs:
        try:
            _run(tuner, config, keywords | {"warmup": True}).run  # noqa: B018 (It loads the kernel.)
        except (OutOfResources, CompileTimeAssertionFailure, PTXASError):  # Triton's autotuner passes over these.
            continue
        yield config


def _compare(tuner: Any, first: Any, others: list[Any], keywords: dict[str, Any]) -> None:
    """Runs each config on the same inputs, and leaves the tensors as they were."""
    if not others:
        return
    tensors = [(name, tensor) for name, value in (tuner.nargs | keywords).items() for tensor in tensors_in(value)]
    with torch._C.DisableTorchFunction():
        memory = {storage: storage.clone() for storage in (tensor.untyped_storage() for _, tensor in tensors)}

    def results(config: Any) -> list[Any]:
        try:
            _run(tuner, config, keywords)
            return [tensor.detach().to("cpu", copy=True) for _, tensor in tensors]
        except Error as error:
            error.add_note(f"The config was {config}")
            raise
        finally:
            for storage, saved in memory.items():
                storage.copy_(saved)

    expected = results(first)
    for config in others:
        for (name, _), want, got in zip(tensors, expected, results(config)):
            if (index := _first_difference(want, got)) is not None:
                raise Error(
                    f"{tuner.base_fn.__name__}: two configs disagree about {name}{list(index)}:\n"
                    f"  {want[index].item()} with {first}\n  {got[index].item()} with {config}"
                )


def _first_difference(want: Any, got: Any) -> tuple[int, ...] | None:
    if want.is_floating_point() and want.numel():
        tolerance, want, got = TOLERANCES[want.itemsize], want.double(), got.double()
        largest = want.nan_to_num(0, 0, 0).abs().max().item()
        differs = ~torch.isclose(want, got, rtol=0, atol=tolerance * largest, equal_nan=True)
    else:
        differs = want != got
    return tuple(differs.nonzero()[0].tolist()) if differs.any() else None
