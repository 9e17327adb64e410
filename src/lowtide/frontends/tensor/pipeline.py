"""Lists the passes that compile a function on tensors. It is still right with all the optional ones left out."""

from functools import partial

from lowtide.codegen.pipeline import (
    LOOPS_TO_LLVM,
)
from lowtide.frontends.tensor.dispatch.fusion import form_dispatches
from lowtide.frontends.tensor.dispatch.hoist_constants import constants_to_arguments, hoist_constants
from lowtide.frontends.tensor.dispatch.outline_dispatches import outline_dispatches
from lowtide.frontends.tensor.normalize.attention import tile_attention
from lowtide.frontends.tensor.normalize.check_shapes import check_shapes, tie_shapes
from lowtide.frontends.tensor.normalize.check_types import check_types
from lowtide.frontends.tensor.normalize.generalize import generalize
from lowtide.frontends.tensor.normalize.tensor_to_flow import convert_linalg_tensor_ops
from lowtide.frontends.tensor.to_loops.flow_to_memory import flow_to_memory
from lowtide.frontends.tensor.to_loops.scans import form_scans
from lowtide.passes.canonicalize import cse
from lowtide.passes.pipeline import CANONICALIZE, EXPAND_ARITH, INLINE, LIFT_BRANCHES, LOWER_AFFINE, SIMPLIFY_SCF
from lowtide.rewrite.passes import Pass

_TO_FLOW = "iree-flow-convert-linalg-tensor-ops"
TENSORS_TO_FLOW = (
    LIFT_BRANCHES,
    INLINE,
    Pass("check-types", check_types),
    SIMPLIFY_SCF,
    LOWER_AFFINE,
    Pass("tile-attention", tile_attention, optional=True),
    Pass(
        "generalize",
        generalize,
        removes=("tm_tensor", "linalg_ext", "tensor.pad", "tensor.extract_slice", "linalg.matmul"),
    ),
    LOWER_AFFINE,
    Pass(_TO_FLOW, partial(convert_linalg_tensor_ops, run_before_dispatch_region_formation=True)),
    Pass("constants-to-arguments", constants_to_arguments),
    CANONICALIZE,
    Pass("tie-shapes", tie_shapes),
    Pass("check-shapes", check_shapes),
    EXPAND_ARITH,
    Pass("cse", cse),
    Pass("form-dispatches", form_dispatches, optional=True),
    Pass("form-plain-dispatches", partial(form_dispatches, fuse=False)),
    Pass(_TO_FLOW, partial(convert_linalg_tensor_ops, run_before_dispatch_region_formation=False)),
    Pass("outline-dispatches", outline_dispatches, removes=("flow.dispatch.workgroups",)),
    Pass("hoist-constants", hoist_constants),
)
FLOW_TO_LLVM = (
    Pass("flow-to-memory", flow_to_memory, removes=("flow", "linalg", "tensor", "util", "cf")),
    Pass("form-scans", form_scans, optional=True),
    *LOOPS_TO_LLVM,
)
"""These passes run on each of the two functions that `TENSORS_TO_FLOW` leaves."""
