"""Every private name of PyTorch that the front end uses. A test imports this file, so it fails when one changes."""

import torch
import torch._inductor.inductor_prims  # It defines `prims.fma`.
from torch._C._dynamo.guards import _empty_strided_cpu as empty_strided  # type: ignore[attr-defined]
from torch._decomp import get_decompositions
from torch._dispatch.python import no_python_dispatcher
from torch._dynamo.backends.common import aot_autograd
from torch._inductor import list_mode_options
from torch._ops import OpOverload
from torch._prims_common import ELEMENTWISE_TYPE_PROMOTION_KIND, elementwise_dtypes
from torch.utils._pytree import tree_leaves
from torch.utils._sympy.functions import FloorDiv, Max, Min
from torch.utils._sympy.printers import PythonPrinter
from torch.utils._sympy.value_ranges import bound_sympy

__all__ = [
    "ELEMENTWISE_TYPE_PROMOTION_KIND",
    "FloorDiv",
    "Max",
    "Min",
    "OpOverload",
    "PythonPrinter",
    "aot_autograd",
    "bound_sympy",
    "elementwise_dtypes",
    "empty_strided",
    "get_decompositions",
    "list_mode_options",
    "no_python_dispatcher",
    "overloads",
    "tree_leaves",
]


def overloads(names: str) -> list[OpOverload]:
    """Looks up ops by names such as `relu`, `add.Tensor` and `prims.iota`."""
    found = []
    for name in names.split():
        namespace, _, rest = name.partition(".") if name.startswith("prims.") else ("aten", "", name)
        packet, _, overload = rest.partition(".")
        found.append(getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default"))
    return found
