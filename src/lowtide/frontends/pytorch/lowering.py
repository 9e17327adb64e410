"""From a graph of ATen ops to linalg, by torch-mlir. Its passes can abort, so they run in a process of their own."""

import re
import subprocess
import sys
from typing import Any

from torch_mlir import ir
from torch_mlir.dialects import torch as dialect
from torch_mlir.extras.fx_importer import FxImporter

_PIPELINE = (
    "builtin.module(torchdynamo-export-to-torch-backend-pipeline, torch-backend-to-linalg-on-tensors-backend-pipeline)"
)


class Unsupported(Exception):
    """Why a graph is left to PyTorch, worded to follow "because"."""


def to_linalg(graph: Any) -> str:
    dialect.register_dialect(context := ir.Context())
    importer = FxImporter(context=context)
    try:
        importer.import_stateless_graph(graph.graph)
    except Exception as error:
        raise Unsupported(f"torch-mlir cannot import it: {str(error).partition(chr(10))[0]}") from None
    command = [sys.executable, "-P", "-m", "torch_mlir.tools.opt", f"--pass-pipeline={_PIPELINE}"]
    finished = subprocess.run(command, input=str(importer.module), capture_output=True, text=True, check=False)
    if finished.returncode or not finished.stdout:
        if op := re.search(r"(?:name = \"|failed to legalize operation ')torch\.(aten\.[\w.]+)", finished.stderr):
            raise Unsupported(f"torch-mlir cannot lower {op[1]}")
        said = re.search(r"error: (.{1,200})", finished.stderr)
        raise Unsupported(f"torch-mlir cannot lower it: {said[1] if said else 'it crashed'}")
    return finished.stdout
