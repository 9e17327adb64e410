"""C: clang gives LLVM IR, the loop nests in it that can be raised are optimised, and clang compiles the rest.

A nest passes through `importer`, `model`, `schedule` and `emit`; `optimise` runs the last three, and `pipeline` has the
passes that follow. `cc` is the command, and `library` makes a file's functions callable from Python.
"""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any


def load(path: Path | str, options: Sequence[str] = ()) -> Mapping[str, Callable[..., Any]]:
    """A file's functions, for `lowtide.compile`."""
    from lowtide.frontends.c import library

    return library.load(path, options)


def affine_text(path: Path | str, options: Sequence[str] = ()) -> str:
    """A file as MLIR, for `lowtide compile`."""
    from lowtide.frontends.c import clang

    source = clang.source_file(path)
    from lowtide.frontends.c import export

    return export.affine_text(source, options)
