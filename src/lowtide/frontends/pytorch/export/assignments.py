"""Keeps the state that a model updates by assignment, as in `self.hidden = step(self.hidden)`.

`torch.export` records that only for a buffer of the outermost module, and forgets the others without a word. So when
the traced call returns, each new buffer is copied into the old one, which is an update that it records for any module.
"""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import torch
from torch.export import ExportedProgram

from lowtide.errors import Error
from lowtide.frontends.pytorch.private import tree_map_only

_STANDARD = vars(torch.nn.Module()).keys()
"""The attributes that every module has."""


def _buffers(model: Any) -> dict[str, Any]:
    return dict(model.named_buffers(remove_duplicate=False))


def _storages(model: Any) -> dict[str, Any]:
    return {name: x.untyped_storage() for name, x in _buffers(model).items() if x.layout is torch.strided}


def _parts(value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, torch.nn.Module):
        return [*value.named_children(), *((name, x) for name, x in vars(value).items() if name not in _STANDARD)]
    if isinstance(value, dict):
        return value.items()
    if isinstance(value, list | tuple | deque):
        return enumerate(value)
    return () if isinstance(value, type | ModuleType) else getattr(value, "__dict__", {}).items()


def _attributes(model: Any) -> dict[str, Any]:
    """Returns the plain tensors and numbers that the model reaches through submodules, containers and other objects."""
    found, seen, pending = {}, set(), deque([("", model)])
    while pending:
        path, value = pending.popleft()
        if isinstance(value, torch.Tensor | int | float):
            found[path.removeprefix(".")] = value
        elif id(value) not in seen:
            seen.add(id(value))
            pending.extend((f"{path}.{key}", part) for key, part in _parts(value))
    return found


def _is_tied(x: Any, buffers: dict[str, Any]) -> bool:
    return sum(x is other for other in buffers.values()) > 1


class Assignments:
    """Watches one traced call of a model."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._old_buffers: dict[str, Any] = {}
        self._old_storages: dict[str, Any] = {}
        self._old_attributes = _attributes(model)
        self._new_attributes = self._old_attributes

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            self._model.register_forward_pre_hook(self._before, prepend=True),
            self._model.register_forward_hook(self._after),
        ):
            yield

    def _before(self, model: Any, arguments: Any) -> None:
        self._old_buffers = _buffers(model)  # These are the tracer's stand-ins for the real ones.
        self._old_storages = _storages(model)

    def _after(self, model: Any, arguments: Any, results: Any) -> Any:
        old, new, self._new_attributes = self._old_buffers, _buffers(model), _attributes(model)
        assigned = [name for name in old if new.get(name) is not old[name]]
        for name, storage in _storages(model).items():
            if name not in assigned and self._old_storages.get(name, storage) is not storage:
                raise Error(f"the model assigns to {name}.data, which PyTorch does not record; use `copy_`")
        for name in assigned:
            if name not in new or (new[name].shape, new[name].dtype) != (old[name].shape, old[name].dtype):
                raise Error(f"the model gives its buffer {name} another shape or type, and state must keep both")
            if _is_tied(old[name], old) or _is_tied(new[name], new):
                raise Error(f"the model assigns to its buffer {name}, which is also another buffer; use `copy_`")
        if not assigned:
            return results
        # Any of these may be a view of a buffer that is about to be overwritten.
        results, values = tree_map_only(torch.Tensor, torch.clone, (results, [new[name] for name in assigned]))
        for name, value in zip(assigned, values):
            old[name].copy_(value)
            path, _, attribute = name.rpartition(".")
            setattr(model.get_submodule(path), attribute, old[name])
        return results

    def check_attributes(self, program: ExportedProgram) -> None:
        """Refuses a plain tensor that the call both read and replaced. Whether it read a number cannot be told."""
        advice = "keep it in a buffer, with `register_buffer`"
        for name, old in self._old_attributes.items():
            new = self._new_attributes.get(name)
            if isinstance(old, torch.Tensor):
                if new is not old and any(old is read for read in program.constants.values()):
                    raise Error(f"the model reads and replaces {name}, so it is state; {advice}")
            elif isinstance(new, int | float) and new is not old and new != old:
                message = f"the model changes the number {name}, but every call will start from {old}; {advice}"
                warnings.warn(message, stacklevel=2)
