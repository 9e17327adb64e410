"""`lowtide run`: compiles a file, calls one of its functions, and shows what came of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from lowtide.cli import values
from lowtide.errors import Error
from lowtide.program import compile
from lowtide.runtime.calls import NativeFunction, View
from lowtide.runtime.libraries import LibraryFunction, load
from lowtide.runtime.tensors import TensorFunction

_OnTensors = TensorFunction | LibraryFunction


def run(
    file: str, name: str | None, grid: str | None, texts: Sequence[str], outputs: Sequence[str], folder: Path | None
) -> None:
    if file.endswith(".c"):
        raise Error(f"this command runs MLIR; build {file} with `lowtide cc`, or call it through `lowtide.compile`")
    program = load(file) if file.endswith(".so") else compile(Path(file))
    if name is None and len(program.functions) > 1 and "main" not in program.functions:
        raise Error(f"choose a function with --function: {', '.join(program.functions)}")
    function: Any = program[name or ("main" if len(program.functions) != 1 else next(iter(program.functions)))]
    if isinstance(function, NativeFunction | _OnTensors) == (grid is not None):
        raise Error("a Triton kernel needs --grid" if grid is None else "only a Triton kernel takes --grid")
    if grid and not all(size.strip().isdecimal() for size in grid.split(",")):
        raise Error(f"--grid takes whole numbers with commas between, not '{grid}'")
    count = 0 if grid else len(function.outputs)
    if outputs and len(outputs) != count:
        raise Error(f"the function has {count} results, but --output is given {len(outputs)} times")
    if odd := [each for each in outputs if each not in ("", "-") and not each.startswith(("@", "+"))]:
        raise Error(f"--output takes @FILE, +FILE, - or nothing, not '{odd[0]}'")
    arguments = [values.parse(text, dtype) for text, dtype in zip(texts, [*_dtypes(function), *[None] * len(texts)])]
    before = [] if isinstance(function, _OnTensors) else [np.asarray(each).tobytes() for each in arguments]
    results = (function[[*map(int, grid.split(","))]] if grid else function)(*arguments)
    shown = {f"result{n}": result for n, result in enumerate(results if count > 1 else [results] * count)}
    shown |= {f"arg{n}": arguments[n] for n, old in enumerate(before) if np.asarray(arguments[n]).tobytes() != old}
    for n, (label, value) in enumerate(shown.items()):
        dtype, where = (
            function.outputs[n].dtype if isinstance(function, _OnTensors) else None,
            [*outputs[n:], "-"][0],
        )
        value = shown[label] = value if dtype is None else np.asarray(value, dtype)
        if where == "-":
            click.echo(f"{label} = {value}" if dtype is None else f"result[{n}]: {values.show(value, dtype)}")
        elif where:
            values.save(value, Path(where[1:]), append=where[0] == "+")
    if folder:
        values.save_all(shown, folder)


def _dtypes(function: Any) -> Sequence[Any]:
    if isinstance(function, _OnTensors):
        return [each.dtype for each in function.inputs]
    if isinstance(function, NativeFunction):
        return [kind.dtype if isinstance(kind, View) else None for kind in function.inputs]
    return list(function.elements)
