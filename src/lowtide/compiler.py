"""Runs a pipeline and the back end."""

from collections.abc import Sequence

from lowtide import pipeline
from lowtide.backend.codegen import check_supported, object_code
from lowtide.backend.support import add_support
from lowtide.dialects import text
from lowtide.dialects.core import ModuleOp
from lowtide.progress import Progress
from lowtide.reproducers import reproducible
from lowtide.rewrite.passes import Context, Pass, run_passes
from lowtide.runtime.abi import ASSUMPTIONS, Executable
from lowtide.target import Target


def run(passes: Sequence[Pass], module: ModuleOp, context: Context, progress: Progress) -> None:
    for each in passes:
        progress.step(each.name)
        run_passes([each], module, context)


def compile_ttir(ttir: str, target: Target, checks: bool, contract: bool, assumptions: frozenset[str]) -> Executable:
    options = {"checks": checks, "contract": contract} | {
        name.replace("_", "-"): name in assumptions for name in sorted(ASSUMPTIONS)
    }
    with reproducible(f"lowtide-compile-kernel={' '.join(f'{key}={on}' for key, on in options.items())}", lambda: ttir):
        return compile_kernel(
            text.parse(ttir, "<ttir>", generated=True), Context(target, checks, contract, assumptions)
        )


def compile_kernel(module: ModuleOp, context: Context) -> Executable:
    run_passes(pipeline.TRITON, module, context)
    code = object_code(module, context.target)
    return Executable(code, context.scratch, context.work, tuple(sorted(context.written)), tuple(context.sites))


def compile_program(module: ModuleOp, target: Target) -> bytes:
    with reproducible("lowtide-compile-functions", lambda: text.show(module, locations=True)):
        run_passes(pipeline.PROGRAM, own := module.clone(), Context(target, contract=False))
        check_supported(own)
        return object_code(own, target)


def compile_support(target: Target, is_linked: bool) -> bytes:
    return object_code(add_support(ModuleOp([]), target, is_linked=is_linked), target)
