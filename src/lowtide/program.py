"""`lowtide.compile`: a module of MLIR as an object whose functions are attributes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from lowtide import compiler, opt, settings
from lowtide.buffers import buffer
from lowtide.conversions.entry_points import entry_name
from lowtide.dialects import arith, control, llvm_types, ptr, tt, types
from lowtide.dialects.core import ModuleOp, Operation, Type, position
from lowtide.dialects.spec import prop, set_prop
from lowtide.driver import KernelSource
from lowtide.errors import Error, located
from lowtide.frontends.triton.launcher import Launcher
from lowtide.runtime import calls, host
from lowtide.runtime.loader import Library

_PLAIN_LAUNCH = SimpleNamespace(launch_cooperative_grid=False)


class Program:
    """`program.main(x, y)` calls a function, and `program.kernel[grid](x, y)` launches a `tt.func`."""

    def __init__(self, functions: dict[str, Any]) -> None:
        self.functions = functions

    def __getitem__(self, name: str) -> Any:
        if name not in self.functions:
            raise Error(f"the program has no function {name}; it has {', '.join(self.functions) or 'none'}")
        return self.functions[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("functions", ()):
            raise AttributeError(f"the program has no function {name}")
        return self.functions[name]


def compile(source: str | Path) -> Program:
    """Compile MLIR text, or the file at a path, for this CPU."""
    is_text = isinstance(source, str) and ("{" in source or "\n" in source)
    module = opt.parse(str(source).removeprefix("\ufeff")) if is_text else opt.parse(opt.read(source), str(source))
    functions = control.functions(module)
    public = {prop(each, "sym_name"): each for each in functions if prop(each, "sym_visibility") != "private"}
    if any(each.name == "tt.func" for each in functions):
        return Program({name: _kernel(module, each) for name, each in public.items()})
    kinds = {
        each: [[_kind(each, type) for type in side] for side in control.signature(each)] for each in public.values()
    }
    symbols = {each: entry_name(number) for number, each in enumerate(functions)}
    code = compiler.compile_program(module, host.target())
    try:
        library = Library(code, *symbols.values())
    except RuntimeError as error:
        raise Error(f"the program calls a function that this process does not have: {error}") from None
    return Program({name: calls.Function(name, library, symbols[each], *kinds[each]) for name, each in public.items()})


def _dtype(function: Operation, type: Type) -> np.dtype[Any]:
    if isinstance(type, llvm_types.StructType):
        return np.dtype([(f"f{n}", _dtype(function, field)) for n, field in enumerate(type.data)], align=True)
    if isinstance(type, llvm_types.ArrayType):
        return np.dtype((_dtype(function, type.data[1]), type.data[0]))
    if not types.is_shaped(type) and not types.is_memref(type):
        if ptr.is_pointer(type) or llvm_types.is_pointer(type):
            return np.dtype(np.uint64)
        if types.is_integer(type) and types.bits(type) in (1, 8, 16, 32, 64):
            return np.dtype(bool if types.is_bool(type) else f"i{types.size(type)}")
        if arith.has_dtype(type):
            return cast(np.dtype[Any], np.dtype(arith.float_dtype(type)))
    raise Error(located(position(function), f"a value of type {type} cannot be passed to or from Python"))


def _kind(function: Operation, type: Type) -> calls.Kind:
    if isinstance(type, types.MemRefType):
        shape = tuple(None if size == types.DYNAMIC else size for size in types.shape(type))
        layout = types.strides(type), types.offset(type), types.has_identity_layout(type)
        return calls.View(_dtype(function, types.element(type)), shape, *layout)
    if types.is_vector(type) and not types.is_bool(type):
        return calls.Plain(_dtype(function, types.element(type)), types.shape(type))
    dtype = _dtype(function, type)
    return calls.Pointer() if dtype == np.uint64 else calls.Plain(dtype)


@dataclass(frozen=True)
class Kernel:
    """It is compiled at its first launch."""

    source: KernelSource
    elements: Sequence[np.dtype[Any] | None]
    """What each pointer points to; None for a number."""
    launcher: Launcher

    @cached_property
    def _loaded(self) -> Any:
        return self.source.load()

    def __getitem__(self, grid: int | Sequence[int]) -> Callable[..., None]:
        sizes = [grid] if isinstance(grid, int) else list(grid)
        if not 1 <= len(sizes) <= 3:
            raise Error(f"{self.source.name}: a grid has one to three sizes, not {len(sizes)}")
        x, y, z, *_ = *sizes, 1, 1
        return lambda *arguments: self.launcher(
            x, y, z, 0, self._loaded, None, None, None, None, *self._wrap(arguments)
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


def _kernel(module: ModuleOp, function: Operation) -> Kernel:
    """A kernel's text has it as the only public function."""
    name, (inputs, outputs), own = prop(function, "sym_name"), control.signature(function), module.clone()
    if outputs:
        raise Error(located(position(function), f"the kernel {name} cannot return values; make it private"))
    for other in control.functions(own):
        set_prop(other, "sym_visibility", "public" if prop(other, "sym_name") == name else "private")
    is_pointer = [isinstance(type, tt.PointerType) for type in inputs]
    dtypes = [_dtype(function, tt.pointee(type) if points else type) for type, points in zip(inputs, is_pointer)]
    names = ["*" * points + str(tt.pointee(type) if points else type) for type, points in zip(inputs, is_pointer)]
    signature = {f"%arg{n}": "fp16" if each == "f16" else each for n, each in enumerate(names)}
    source = KernelSource(name, opt.show(own, locations=True), settings.checks_enabled(), True)
    elements = [dtype if points else None for dtype, points in zip(dtypes, is_pointer)]
    return Kernel(source, elements, Launcher(SimpleNamespace(signature=signature), _PLAIN_LAUNCH))
