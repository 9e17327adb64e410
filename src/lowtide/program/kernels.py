"""Makes the Triton kernels of a module launchable from Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import triton  # noqa: F401  It imports the launcher itself, as part of its back end.

from lowtide import opt, settings
from lowtide.buffers import buffer
from lowtide.dialects import control, tt
from lowtide.dialects.core import ModuleOp, Operation, position
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.frontends.triton.plugin.launcher import Launcher
from lowtide.frontends.triton.plugin.versions import may_fuse
from lowtide.frontends.triton.source import KernelSource
from lowtide.program.functions import dtype_of
from lowtide.runtime.calls import Pickled

_PLAIN_LAUNCH = SimpleNamespace(launch_cooperative_grid=False)


@dataclass(frozen=True)
class TritonKernel(Pickled):
    """Launches a `tt.func`, which is compiled at its first launch."""

    source: KernelSource
    elements: Sequence[np.dtype[Any] | None]
    """This holds the element type of each pointer argument, and None for each number."""
    launcher: Launcher

    @cached_property
    def loaded(self) -> Any:
        return self.source.load()

    def __getitem__(self, grid: int | Sequence[int]) -> Callable[..., None]:
        sizes = [grid] if isinstance(grid, int) else list(grid)
        if not 1 <= len(sizes) <= 3:
            raise Error(f"{self.source.name}: a grid has one to three sizes, not {len(sizes)}")
        x, y, z, *_ = *sizes, 1, 1
        return lambda *arguments: self.launcher.launch(
            x, y, z, 0, self.loaded, None, None, None, None, *self._wrap(arguments)
        )

    def __call__(self, *arguments: Any) -> None:
        raise Error(f"{self.source.name} is a Triton kernel, and needs a grid: {self.source.name}[grid](...)")

    def _wrap(self, arguments: Sequence[Any]) -> list[Any]:
        name = self.source.name
        if len(arguments) != len(self.elements):
            raise Error(f"{name} takes {len(self.elements)} arguments, not {len(arguments)}")
        for n, (argument, wanted) in enumerate(zip(arguments, self.elements)):
            given = str(getattr(argument, "dtype", "")).removeprefix("torch.").removeprefix("u")
            if wanted is not None and given != wanted.name:
                raise Error(f"{name}: argument {n} must be an array of {wanted}")
        return [
            buffer(x) if isinstance(x, np.ndarray) and kind is not None else x
            for x, kind in zip(arguments, self.elements)
        ]


def kernel(module: ModuleOp, function: Operation) -> TritonKernel:
    """Returns a launchable kernel, whose source is the module with `function` as its only public function."""
    name, (inputs, outputs) = prop(function, "sym_name"), control.signature(function)
    if outputs:
        raise Error(located(position(function), f"the kernel {name} cannot return values; make it private"))
    own = control.with_one_entry(module, name)
    is_pointer = [isinstance(type, tt.PointerType) for type in inputs]
    dtypes = [dtype_of(function, tt.pointee(type) if points else type) for type, points in zip(inputs, is_pointer)]
    names = [f"*{tt.pointee(type)}" if points else str(type) for type, points in zip(inputs, is_pointer)]
    signature = {f"%arg{n}": "fp16" if each == "f16" else each for n, each in enumerate(names)}
    source = KernelSource(name, opt.show(own, locations=True), settings.checks_enabled(), may_fuse())
    elements = [dtype if points else None for dtype, points in zip(dtypes, is_pointer)]
    return TritonKernel(source, elements, Launcher(SimpleNamespace(signature=signature), _PLAIN_LAUNCH))
