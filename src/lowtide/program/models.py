"""Compiles the models that `torch.export.save` has written. PyTorch is imported only when one arrives."""

import importlib.util
import tempfile
from collections.abc import Callable
from pathlib import Path

from lowtide.errors import Error, failing_to
from lowtide.frontends.tensor.library import write_library
from lowtide.frontends.tensor.library.source import Source, from_mlir
from lowtide.runtime import host
from lowtide.runtime.libraries import Library, load


def reader_for(file: Path) -> Callable[[Path], Source]:
    if file.suffix != ".pt2":
        return from_mlir
    if not importlib.util.find_spec("torch"):
        raise Error(f"reading {file} needs PyTorch; install Lowtide's extra `torch`")
    from lowtide.frontends.pytorch.export import from_archive

    return from_archive


def load_model(file: Path) -> Library:
    """Compiles a model to a library for this CPU, and loads that."""
    with failing_to(f"compile {file}"), tempfile.TemporaryDirectory() as folder:
        write_library(file, library := Path(folder, "model.so"), [host.target()], read=reader_for(file))
        return load(library)
