"""Runs the pipeline and the back end on functions on memrefs and pointers."""

from lowtide import text
from lowtide.backend.machine_code import check_supported, object_code
from lowtide.dialects.core import ModuleOp
from lowtide.frontends.memref import pipeline
from lowtide.reproducers import reproducible
from lowtide.rewrite.passes import Context, run_passes
from lowtide.target import Target


def compile_program(module: ModuleOp, target: Target) -> bytes:
    with reproducible("lowtide-compile-functions", lambda: text.show(module, locations=True)):
        run_passes(pipeline.PROGRAM, own := module.clone(), Context(target, contract=False))
        check_supported(own)
        return object_code(own, target)
