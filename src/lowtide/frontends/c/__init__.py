"""C: clang gives LLVM IR, the loop nests in it that can be raised are optimised, and clang compiles the rest.

`pipeline` lists the passes. Those before `optimise-nests` are in `importer`, and that one goes through `model`,
`schedule` and `emit`. `cc` is the command, and `library` makes a file's functions callable from Python.
"""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any


def load(path: PathLike[str] | str, options: Sequence[str] = ()) -> Mapping[str, Callable[..., Any]]:
    """Compiles a C file and returns its functions by name, for `lowtide.compile`."""
    from lowtide.frontends.c import library

    return library.load(path, options)


def affine_text(path: PathLike[str] | str, options: Sequence[str] = ()) -> str:
    """Returns a C file as affine MLIR, for `lowtide compile`."""
    from lowtide.frontends.c import clang

    source = clang.source_file(path)
    from lowtide.frontends.c import export

    return export.affine_text(source, options)
