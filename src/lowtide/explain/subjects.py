"""Makes the compiler work on each kind of file, with empty caches so that it has to."""

import os
import runpy
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from lowtide.errors import Error
from lowtide.explain import sampler
from lowtide.explain.record import Compilation
from lowtide.program import compile


@contextmanager
def _profiled(compilations: Sequence[Compilation]) -> Iterator[None]:
    """Gives each kernel that is compiled and run inside it the samples of its lines."""
    if not sampler.is_available():
        yield
        return
    os.environ["LOWTIDE_DEBUG_INFO"] = "1"
    with sampler.sampling() as counts:
        yield
    for each in compilations:
        if each.library:
            each.samples = sampler.by_line(counts, each.library)


def compile_file(path: Path, arguments: Sequence[str], compilations: Sequence[Compilation]) -> None:
    if not path.is_file():
        raise Error(f"cannot read {path}: there is no such file")
    if arguments and path.suffix != ".py":
        raise Error(f"only a Python script takes arguments, such as '{arguments[0]}'")
    with tempfile.TemporaryDirectory() as folder:
        os.environ.update(LOWTIDE_CACHE_DIR=folder, TRITON_CACHE_DIR=folder, TRITON_DEFAULT_BACKEND="cpu")
        if path.suffix == ".py":
            with _profiled(compilations):
                run_script(path, arguments)
            return
        for function in compile(path).functions.values():
            getattr(function, "loaded", None)  # A kernel is compiled only when it is needed.


def run_script(script: Path, arguments: Sequence[str]) -> None:
    """Runs a script as `python script` would."""
    sys.argv, sys.path[0] = [str(script), *arguments], str(script.absolute().parent)
    try:
        runpy.run_path(str(script), run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
