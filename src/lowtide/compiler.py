"""Runs a pipeline and the back end."""

from lowtide import pipeline
from lowtide.backend.codegen import check_supported, object_code
from lowtide.backend.support import add_support
from lowtide.dialects import text
from lowtide.dialects.core import ModuleOp
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime.abi import Executable
from lowtide.target import Target


def compile_ttir(ttir: str, target: Target, checks: bool, contract: bool, assumptions: frozenset[str]) -> Executable:
    module, context = text.parse(ttir, "<ttir>", generated=True), Context(target, checks, contract, assumptions)
    run_passes(pipeline.TRITON, module, context)
    code = object_code(module, target)
    return Executable(code, context.scratch, context.work, tuple(sorted(context.written)), tuple(context.sites))


def compile_program(module: ModuleOp, target: Target) -> bytes:
    run_passes(pipeline.PROGRAM, module, Context(target, contract=False))
    check_supported(module)
    return object_code(module, target)


def compile_support(target: Target) -> bytes:
    return object_code(add_support(ModuleOp([]), target), target)
