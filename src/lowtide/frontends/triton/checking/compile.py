"""Compiles a kernel with the checks of a GPU model."""

from dataclasses import replace

from lowtide import text
from lowtide.frontends.triton import pipeline
from lowtide.frontends.triton.checking.hints import check_hints
from lowtide.frontends.triton.checking.numerics import use_gpu_numerics
from lowtide.frontends.triton.checking.watches import Watcher
from lowtide.frontends.triton.compile import compile_kernel
from lowtide.frontends.triton.source import KernelSource
from lowtide.gpu_model import GpuModel
from lowtide.rewrite.passes import Context, Pass
from lowtide.runtime.checked.layout import MONITORED, CheckedCode
from lowtide.target import Target

_ORDINARY_ONLY = ("share-main-loop", "reuse-operands", "order-grid", "unlock-accumulators")
"""These passes rely on how an ordinary grid is launched."""


def compile_checked(source: KernelSource, target: Target, assumptions: frozenset[str], model: GpuModel) -> CheckedCode:
    """The monitor reads the memory that it is told of, so with it the bounds checks are always on."""
    context = Context(target, source.checks or bool(model.checks & MONITORED), source.contract, assumptions)
    watcher = Watcher(finds_races="races" in model.checks)
    additions = [
        ("check-blocks", {"hints"}, Pass("check-hints", check_hints)),
        ("inline", {"numerics"}, Pass("gpu-numerics", lambda module, _: use_gpu_numerics(module, model.name))),
        ("insert-bounds-checks", MONITORED, Pass("watch-accesses", watcher.watch_accesses)),
        ("insert-polls", MONITORED, Pass("watch-waits", watcher.watch_waits)),
    ]
    passes = [each for each in pipeline.TRITON if each.name not in _ORDINARY_ONLY]
    for after, checks, addition in additions:
        if model.checks & checks:
            passes.insert([each.name for each in passes].index(after) + 1, addition)
    executable = compile_kernel(text.parse(source.ttir, "<ttir>", generated=True), context, passes)
    written = tuple(index for index in executable.written if index != watcher.addresses_slot)
    return CheckedCode(
        replace(executable, written=written), tuple(watcher.watches), watcher.largest_block, watcher.synchronises
    )
