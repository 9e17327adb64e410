"""`lowtide.export`: a PyTorch model becomes a library that needs neither Python nor PyTorch.

A model meets the files in this order:

- `capture` has `torch.export` record it, with its `assignments`, or `archives` reads such a record from a `.pt2`;
- `tensors` tells its weights from the buffers that it updates, and finds those that functions share;
- `graphs` traces it into the same ATen ops that `torch.compile` gives, and `bounds` settles the range of each size;
- `functions` lowers the whole graph to one function on tensors, which computes its own sizes with `arithmetic`.

From there it is a tensor program, and `tensor.library` writes it.
"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch.export import ExportedProgram

from lowtide import garbage
from lowtide.dialects.core import ModuleOp
from lowtide.float_modes import default_modes
from lowtide.frames import with_room_for_frames
from lowtide.frontends.pytorch.export.archives import read_archive
from lowtide.frontends.pytorch.export.capture import capture_all, states_a_minimum_of_two
from lowtide.frontends.pytorch.export.functions import lower_function
from lowtide.frontends.pytorch.export.graphs import trace
from lowtide.frontends.pytorch.export.tensors import Tensors
from lowtide.frontends.tensor.library import targets_named, write_source
from lowtide.frontends.tensor.library.source import Source

__all__ = ["export", "from_archive"]


def export(
    module: Any,
    example_args: Any,
    path: str | os.PathLike[str],
    *,
    dynamic_shapes: Any = None,
    target: str | Sequence[str] | None = None,
    header: str | os.PathLike[str] | None = None,
) -> None:
    """Compiles a model to a `.so`, `.o`, `.s` or `.ll` with a C header, or lowers it to `.mlir`.

    `module` is a module, a method of one, or an `ExportedProgram`. `example_args` is a tuple of positional arguments
    or a mapping of named ones, and `dynamic_shapes` is as for `torch.export.export`. For several functions that share
    weights and buffers, each of those three is a mapping from the functions' names. `target` names one CPU or several.
    """

    def make() -> Source:
        programs = capture_all(module, example_args, dynamic_shapes)
        return _lowered(programs, may_be_one=not states_a_minimum_of_two(dynamic_shapes))

    write_source(make, Path(path), targets_named(target), None if header is None else Path(header))


def from_archive(file: Path) -> Source:
    return _lowered({"forward": read_archive(file)}, may_be_one=True)


@default_modes()
@with_room_for_frames
@garbage.without_collections()
def _lowered(programs: Mapping[str, ExportedProgram], *, may_be_one: bool) -> Source:
    graphs = {name: trace(program) for name, program in programs.items()}
    module, tensors = ModuleOp([]), Tensors([*graphs.values()])
    interfaces = {name: lower_function(module, name, graph, tensors, may_be_one) for name, graph in graphs.items()}
    return Source(module, tensors.resources, interfaces, tensors.initial_state(), has_signs=True)
