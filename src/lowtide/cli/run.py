"""`lowtide run`: compiles a file, calls one of its functions, and shows what came of it."""

import ast
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
import numpy as np

from lowtide.errors import Error
from lowtide.program import Kernel, compile
from lowtide.runtime.calls import View


def run(file: str, name: str | None, grid: str | None, texts: Sequence[str], folder: Path | None) -> None:
    program = compile(Path(file))
    if name is None and len(program.functions) > 1 and "main" not in program.functions:
        raise Error(f"choose a function with --function: {', '.join(program.functions)}")
    function = program[name or ("main" if len(program.functions) != 1 else next(iter(program.functions)))]
    if isinstance(function, Kernel) != (grid is not None):
        raise Error("a Triton kernel needs --grid" if grid is None else "only a Triton kernel takes --grid")
    dtypes = function.elements if grid else [kind.dtype if isinstance(kind, View) else None for kind in function.inputs]
    arguments = [_argument(text, dtype) for text, dtype in zip(texts, [*dtypes, *[None] * len(texts)])]
    before = [np.asarray(argument).tobytes() for argument in arguments]
    if grid and not all(size.strip().isdecimal() for size in grid.split(",")):
        raise Error(f"--grid takes whole numbers with commas between, not '{grid}'")
    results = (function[[*map(int, grid.split(","))]] if grid else function)(*arguments)
    count = 0 if grid else len(function.outputs)
    shown = {f"result{n}": result for n, result in enumerate(results if count > 1 else [results] * count)}
    shown |= {f"arg{n}": each for n, each in enumerate(arguments) if np.asarray(each).tobytes() != before[n]}
    for label, value in shown.items():
        click.echo(f"{label} = {value}")
        if folder:
            try:
                folder.mkdir(parents=True, exist_ok=True)
                np.save(folder / label, value)
            except OSError as error:
                raise Error(f"cannot write to {folder}: {error.strerror}") from None


def _argument(text: str, dtype: Any) -> Any:
    """A list takes the element type of the parameter, where that has one."""
    try:
        if text.endswith(".npy"):
            return np.load(text)
        if text.startswith("zeros:"):
            _, shape, *named = text.split(":")
            return np.zeros([*map(int, shape.split("x"))], named[0] if named else dtype)
        value = ast.literal_eval(text)
        return np.array(value, dtype) if isinstance(value, list) else value
    except (OSError, EOFError, ValueError, TypeError, SyntaxError, OverflowError, MemoryError) as error:
        raise Error(f"cannot read the argument '{text}' as a number, list, zeros:SHAPE or .npy file: {error}") from None
