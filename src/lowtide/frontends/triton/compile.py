"""Runs the pipeline and the back end on a Triton kernel."""

from collections.abc import Sequence

from lowtide import settings, text
from lowtide.backend.debuggable import debuggable_library
from lowtide.backend.machine_code import object_code
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp
from lowtide.frontends.triton import pipeline
from lowtide.reproducers import reproducible
from lowtide.rewrite.passes import Context, Pass, run_passes
from lowtide.runtime.abi import ALONE, ASSUMPTIONS, Executable
from lowtide.target import Target


def compile_ttir(ttir: str, target: Target, checks: bool, contract: bool, assumptions: frozenset[str]) -> Executable:
    options = {"checks": checks, "contract": contract} | {
        name.replace("_", "-"): name in assumptions for name in sorted({*ASSUMPTIONS, ALONE})
    }
    with reproducible(f"lowtide-compile-kernel={' '.join(f'{key}={on}' for key, on in options.items())}", lambda: ttir):
        return compile_kernel(
            text.parse(ttir, "<ttir>", generated=True), Context(target, checks, contract, assumptions)
        )


def compile_kernel(module: ModuleOp, context: Context, passes: Sequence[Pass] = ()) -> Executable:
    name = next(iter(control.public_functions(module)), "kernel")
    run_passes(passes or pipeline.TRITON, module, context)
    if settings.wants_debug_info() and not passes:  # Checked code imports addresses, which a library cannot be given.
        code = debuggable_library(module, name, context.target)
    else:
        code = object_code(module, context.target)
    return Executable(
        code,
        context.scratch,
        context.work,
        tuple(sorted(context.written)),
        tuple(context.sites),
        tuple(sorted(context.atomic)),
        context.accumulation,
        context.is_shareable,
        context.workspace,
        context.fastest_axis,
    )
