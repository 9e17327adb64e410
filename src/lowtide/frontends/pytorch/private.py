"""Every private name of PyTorch that the front end uses. A test imports this file, so it fails when one changes."""

import contextlib
import traceback
from collections.abc import Iterator
from unittest.mock import patch

import torch
import torch._inductor.inductor_prims  # It defines `prims.fma`.
from torch._C._dynamo.guards import _empty_strided_cpu as empty_strided  # type: ignore[attr-defined]
from torch._decomp import get_decompositions
from torch._dispatch.python import no_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import aot_export_module
from torch._functorch.partitioners import default_partition
from torch._inductor import list_mode_options
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes, suggest_memory_format
from torch._subclasses.fake_tensor import FakeTensorMode, unset_fake_temporarily
from torch.export._trace import _ignore_backend_decomps as ignore_backend_decompositions
from torch.export.pt2_archive._package import load_pt2
from torch.utils._python_dispatch import is_traceable_wrapper_subclass
from torch.utils._pytree import SERIALIZED_TYPE_TO_PYTHON_TYPE, tree_leaves, tree_map_only
from torch.utils._sympy.functions import FloorDiv, Max, Min
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import ValueRanges, bound_sympy

__all__ = [
    "ELEMENTWISE_TYPE_PROMOTION_KIND",
    "SERIALIZED_TYPE_TO_PYTHON_TYPE",
    "FakeTensorMode",
    "FloorDiv",
    "Max",
    "Min",
    "OpOverload",
    "PythonPrinter",
    "ValueRanges",
    "aot_autograd",
    "aot_export_module",
    "bound_sympy",
    "default_partition",
    "elementwise_dtypes",
    "empty_strided",
    "get_decompositions",
    "guards_of",
    "ignore_backend_decompositions",
    "is_traceable_wrapper_subclass",
    "list_mode_options",
    "load_pt2",
    "no_python_dispatcher",
    "overloads",
    "recording_frames_below",
    "suggest_memory_format",
    "tree_leaves",
    "tree_map_only",
    "unset_fake_temporarily",
]
_LIBRARIES = f"{torch.__path__[0]}/", contextlib.__file__, "<eval_with_key>"
"""The files whose frames lie between the user's code and the tracer."""


@contextlib.contextmanager
def recording_frames_below(file: str) -> Iterator[None]:
    """Has tracing record where the user wrote each op. By itself it keeps only frames called `forward`."""
    usual = torch.fx.proxy.TracerBase._filter_traceback_frames

    def frames(tracer: object, stack: traceback.StackSummary) -> traceback.StackSummary:
        start = max((n + 1 for n, frame in enumerate(stack) if frame.filename == file), default=len(stack))
        own = [frame for frame in stack[start:] if not frame.filename.startswith(_LIBRARIES)]
        return traceback.StackSummary.from_list(own[-1:] or usual(tracer, stack))

    with patch.object(torch.fx.proxy.TracerBase, "_filter_traceback_frames", frames):
        yield


def guards_of(program: torch.export.ExportedProgram) -> list[str]:
    """Returns the Python expressions that must hold for the arguments of an exported program."""
    return [*program._guards_code]


def overloads(names: str) -> list[OpOverload]:
    """Looks up ops by names such as `relu`, `add.Tensor` and `prims.iota`."""
    found = []
    for name in names.split():
        namespace, _, rest = name.partition(".") if name.startswith("prims.") else ("aten", "", name)
        packet, _, overload = rest.partition(".")
        found.append(getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default"))
    return found
