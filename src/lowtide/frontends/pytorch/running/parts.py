"""A compiled part, loaded into this process."""

import struct
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.fx import Node, map_arg

from lowtide import recording
from lowtide.backend import prebuilt
from lowtide.errors import RunError
from lowtide.frontends.pytorch.layouts import python, size_of
from lowtide.frontends.pytorch.nodes import is_size, value_of
from lowtide.frontends.pytorch.plan import Part
from lowtide.frontends.pytorch.running.arguments import Overlap
from lowtide.frontends.pytorch.running.weights import Constants, Unprepared
from lowtide.runtime import host
from lowtide.runtime.routines import Native

REFUSALS = RunError, Overlap, struct.error
"""What a call of a part may raise. The last means that a Python integer does not fit in 64 bits."""


class _Stopped(RunError, IndexError, RuntimeError):
    """A failed check, as either of the exceptions that PyTorch would raise for it."""


class LoadedPart:
    def __init__(self, part: Part, nodes: Sequence[Node]) -> None:
        self._part, self._nodes, main, support = part, nodes, part.code.main, prebuilt.support(host.target())
        self._native = Native(part.name, main, support)
        listener = recording.current()
        self._timer = listener and listener.timer(part.name, [(step.text, step.position) for step in main.steps])
        self.run = self._timed if main.steps else self._native
        self.constants = Constants(part.name, part.code, support) if part.code.prepare else None
        formats = [
            "d" if each.shape is None and each.dtype == "float64" else "q" * (1 + (each.shape or ()).count(None))
            for each in main.inputs[: len(part.arguments)]
        ]
        formats += [f"{8 * (len(main.inputs) - len(part.arguments))}s"] if self.constants else []
        self.pack = struct.Struct("".join(formats) + "q" * len(main.outputs)).pack

    def _timed(self, slots: bytes) -> None:
        times = np.zeros((len(self._part.code.main.steps), 2), np.int64)
        self._native(slots + struct.pack("q", times.ctypes.data))
        if self._timer:
            self._timer((np.diff(times @ [10**9, 1]) / 1e9).tolist())

    def in_pytorch(self, error: Exception, reads: Sequence[Any], results: Sequence[Any], scope: dict[str, Any]) -> None:
        """Runs the part's ops in PyTorch, because its code could not start or has stopped.

        After a failed check, that gives the user PyTorch's own exception. But an input may be half updated by then.
        """
        if isinstance(error, RunError) and self._part.updated and not isinstance(error, Unprepared):
            raise _Stopped(*error.args) from None
        values, updates = {self._nodes[number]: x for number, x in zip(self._part.reads, reads)}, []

        def value(node: Node) -> Any:
            if is_size(node):
                return eval(python(size_of(value_of(node))), scope)
            if node not in values:
                arguments, options = map_arg((node.args, node.kwargs), value)
                if node.target is torch.ops.aten.copy_.default:
                    updates.append((arguments[0], new := torch.ops.aten.copy(*arguments[:2])))
                    values[node] = new
                else:
                    values[node] = node.target(*arguments, **options)
            return values[node]

        try:
            for number in self._part.nodes:
                value(self._nodes[number])
        except Exception as own_error:
            raise own_error from None
        if isinstance(error, RunError):
            warnings.warn(f"Lowtide leaves a call to PyTorch, because its own code stopped: {error}", stacklevel=2)
        for target, source in (*zip(results, (value(self._nodes[n]) for n, _ in self._part.results)), *updates):
            target.copy_(source)
