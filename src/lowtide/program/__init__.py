"""Implements `lowtide.compile`, which turns a module of MLIR into an object whose functions are attributes."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from lowtide.dialects import control
from lowtide.dialects.core import position
from lowtide.errors import Error, located
from lowtide.frontends import c
from lowtide.frontends.tensor.compile import is_tensor_program
from lowtide.frontends.tensor.load import load_function
from lowtide.program.functions import as_written, takes_memory
from lowtide.program.origin import Origin
from lowtide.text.source import read_module


class Program:
    """`program.main(x, y)` calls a function, and `program.kernel[grid](x, y)` launches a `tt.func`."""

    def __init__(self, functions: Mapping[str, Any], origin: Origin) -> None:
        self.functions, self._origin = functions, origin

    def __reduce__(self) -> tuple[Any, ...]:
        return self._origin.recipe()

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            raise Error(f"the program has no function {name}; it has {', '.join(self.functions) or 'none'}")
        vars(function := self.functions[name])["pickled_as"] = self._origin, name
        return function

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("functions", ()):
            raise AttributeError(f"the program has no function {name}")
        return vars(self).setdefault(name, self[name])


class _OnDemand(Mapping[str, Any]):
    """Compiles each function when it is first asked for, and drops the source after the last."""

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
    """Compiles MLIR text, or the MLIR, C or `.pt2` file at a path, for this CPU."""
    return _compile(Origin.of(source))


def _compile(origin: Origin) -> Program:
    if origin.is_c:
        return Program(c.load(origin.path), origin)
    if origin.is_model:
        from lowtide.program.models import load_model

        return Program(load_model(origin.path).functions, origin)
    parsed = read_module(origin.path if origin.text is None else origin.text, origin.name)
    public = control.public_functions(module := parsed.module)
    if not public and (nested := control.nested_modules(module)):
        raise Error(located(position(nested[0]), "a nested module cannot be run; give each module a file of its own"))
    if any(each.name == "tt.func" for each in control.functions(module)):
        from lowtide.program.kernels import kernel  # Only these need Triton.

        return Program({name: kernel(module, each) for name, each in public.items()}, origin)
    if is_tensor_program(module) and not any(map(takes_memory, public.values())):
        loaded = _OnDemand(public, partial(load_function, parsed))
        return Program(dict(loaded) if len(loaded) == 1 else loaded, origin)
    return Program(as_written(module, public), origin)


def restore(name: str, text: str, function: str | None = None) -> Any:
    """Pickles name this function, so it keeps its place and its parameters."""
    program = _compile(Origin(name, text))
    return program if function is None else program[function]
