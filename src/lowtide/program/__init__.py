"""`lowtide.compile`: a module of MLIR as an object whose functions are attributes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lowtide.dialects import control
from lowtide.errors import Error
from lowtide.frontends.tensor.compiler import is_tensor_program
from lowtide.frontends.tensor.source import read
from lowtide.program.functions import as_written


class Program:
    """`program.main(x, y)` calls a function, and `program.kernel[grid](x, y)` launches a `tt.func`."""

    def __init__(self, functions: Mapping[str, Any]) -> None:
        self.functions = functions

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            raise Error(f"the program has no function {name}; it has {', '.join(self.functions) or 'none'}")
        return self.functions[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("functions", ()):
            raise AttributeError(f"the program has no function {name}")
        vars(self)[name] = self.functions[name]
        return self.functions[name]


class _OnDemand(Mapping[str, Any]):
    """Functions that are compiled when they are first asked for. After the last, the source is let go."""

    def __init__(self, names: Iterable[str], load: Callable[[str], Any]) -> None:
        self._entries: dict[str, Any] = {name: partial(load, name) for name in names}

    def __getitem__(self, name: str) -> Any:
        if isinstance(entry := self._entries[name], partial):
            entry = self._entries[name] = entry()
        return entry

    def __contains__(self, name: object) -> bool:
        return name in self._entries

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)


def compile(source: str | Path) -> Program:
    """Compile MLIR text, or the file at a path, for this CPU."""
    parsed = read(source)
    public = control.public_functions(module := parsed.module)
    if any(each.name == "tt.func" for each in control.functions(module)):
        from lowtide.program.kernels import kernel  # Only these need Triton.

        return Program({name: kernel(module, each) for name, each in public.items()})
    if is_tensor_program(module):
        loaded = _OnDemand(public, parsed.load)
        return Program(dict(loaded) if len(loaded) == 1 else loaded)
    return Program(as_written(module, public))
