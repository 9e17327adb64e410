"""Implements triton-shared's two flags as stretches of the compiler's pipeline."""

from dataclasses import replace

from lowtide.dialects.core import ModuleOp
from lowtide.frontends.triton import pipeline
from lowtide.frontends.triton.export import export, export_to_triton
from lowtide.passes.canonicalize import canonicalize, dce, gather_constants, reconcile_casts
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime.abi import IN_RANGE

_CUT = [each.name for each in pipeline.TRITON_TO_TENSORS].index("structured-to-memref")


def to_structured(module: ModuleOp, context: Context, assume_in_range: bool) -> None:
    context = replace(context, assumptions=frozenset([IN_RANGE] if assume_in_range else []))
    run_passes(pipeline.TRITON_TO_TENSORS[:_CUT], module, context)
    for step in (export_to_triton, dce, gather_constants):
        step(module, context)


def to_linalg(module: ModuleOp, context: Context, assume_in_range: bool) -> None:
    to_structured(module, context, assume_in_range)
    run_passes(pipeline.TRITON_TO_TENSORS[_CUT:], module, context)
    for step in (reconcile_casts, canonicalize, export, canonicalize, gather_constants):
        step(module, context)
