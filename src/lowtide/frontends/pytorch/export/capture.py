"""Has `torch.export` record the functions that the user names."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch.export import ExportedProgram

from lowtide.errors import Error
from lowtide.frontends.pytorch.export.assignments import Assignments
from lowtide.frontends.pytorch.private import recording_frames_below, tree_leaves, tree_map_only


class _Method(torch.nn.Module):  # type: ignore[misc]
    """Stands for a method of a module, since `torch.export` takes only `forward`."""

    def __init__(self, method: Any) -> None:
        super().__init__()
        self.owner, self.forward = method.__self__, method


def capture_all(module: Any, examples: Any, dynamic_shapes: Any) -> dict[str, ExportedProgram]:
    if not isinstance(module, Mapping):
        name = getattr(module, "__name__", "forward")
        return {name: _capture(name, module, examples, dynamic_shapes)}
    if not module or not all(isinstance(name, str) for name in module):
        raise Error("for several functions, give a mapping from each one's name to a module or a method of one")
    for title, given in (("example_args", examples), ("dynamic_shapes", dynamic_shapes)):
        if given is not None and not (isinstance(given, Mapping) and given.keys() <= module.keys()):
            raise Error(f"{title} must be a mapping from the names of the functions, which are {', '.join(module)}")
    examples, dynamic_shapes = examples or {}, dynamic_shapes or {}
    return {name: _capture(name, x, examples.get(name), dynamic_shapes.get(name)) for name, x in module.items()}


def _capture(name: str, module: Callable[..., Any], examples: Any, dynamic_shapes: Any) -> ExportedProgram:
    if isinstance(module, ExportedProgram):
        if examples or dynamic_shapes:
            raise Error(f"{name} is exported already, so it takes no example arguments or dynamic shapes")
        return module
    if isinstance(getattr(module, "__self__", None), torch.nn.Module):
        module = _Method(module)
    if not isinstance(module, torch.nn.Module):
        raise Error(f"{name} must be a module, a method of one or an ExportedProgram, not {type(module).__name__}")
    if not isinstance(examples, tuple | list | Mapping | torch.Tensor):
        raise Error(f"{name} needs example arguments, as a tuple or as a mapping from their names")
    arguments, named = ((), dict(examples)) if isinstance(examples, Mapping) else (examples, {})
    arguments, named = _distinct(((arguments,) if isinstance(arguments, torch.Tensor) else tuple(arguments), named))
    assignments = Assignments(module)
    try:
        with torch.no_grad(), recording_frames_below(__file__), assignments.watching():
            program = torch.export.export(module, arguments, named, dynamic_shapes=dynamic_shapes, strict=False)
    except Error:
        raise
    except Exception as error:
        raise Error(f"torch.export cannot capture {name}: {error}") from error
    assignments.check_attributes(program)
    return program


def _distinct(examples: Any) -> Any:
    """Copies each tensor, since `torch.export` takes one that is given twice for a single argument."""
    return tree_map_only(torch.Tensor, lambda x: x.detach().clone(), examples)


def states_a_minimum_of_two(dynamic_shapes: Any) -> bool:
    """PyTorch also gives that minimum to a size that has none, so a program does not show whether the user meant it."""
    return any(getattr(each, "min", None) == 2 for each in tree_leaves(dynamic_shapes))
