"""Runs the pipeline and the back end on a Triton kernel."""

from collections.abc import Sequence

from lowtide import text
from lowtide.backend.machine_code import object_code
from lowtide.dialects.core import ModuleOp
from lowtide.frontends.triton import pipeline
from lowtide.reproducers import reproducible
from lowtide.rewrite.passes import Context, Pass, run_passes
from lowtide.runtime.abi import ASSUMPTIONS, Executable
from lowtide.target import Target


def compile_ttir(ttir: str, target: Target, checks: bool, contract: bool, assumptions: frozenset[str]) -> Executable:
    options = {"checks": checks, "contract": contract} | {
        name.replace("_", "-"): name in assumptions for name in sorted(ASSUMPTIONS)
    }
    with reproducible(f"lowtide-compile-kernel={' '.join(f'{key}={on}' for key, on in options.items())}", lambda: ttir):
        return compile_kernel(
            text.parse(ttir, "<ttir>", generated=True), Context(target, checks, contract, assumptions)
        )


def compile_kernel(module: ModuleOp, context: Context, passes: Sequence[Pass] = ()) -> Executable:
    run_passes(passes or pipeline.TRITON, module, context)
    code = object_code(module, context.target)
    return Executable(
        code,
        context.scratch,
        context.work,
        tuple(sorted(context.written)),
        tuple(context.sites),
        tuple(sorted(context.atomic)),
        context.accumulation,
    )
