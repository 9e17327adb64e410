"""Runs the pipeline on one nest, from the importer's function to machine code."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from lowtide import recording, text
from lowtide.backend.debug_lines import DebugLines
from lowtide.backend.machine_code import llvm_ir, object_code, record
from lowtide.backend.support import add_support, use_linked_names
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, body, position
from lowtide.dialects.spec import prop, set_prop
from lowtide.frontends.c import pipeline
from lowtide.frontends.c.importer.conventions import Conventions
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.outcomes import GATE_SUFFIX, LOOPS_SUFFIX, Missed
from lowtide.reproducers import reproducible
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import cache
from lowtide.target import Target


@dataclass(frozen=True)
class NestCode:
    gate: str
    """This is the LLVM IR of the function that decides whether to call the new loops."""
    loops: bytes
    """This is the object file of the new loops."""


class OptimisedNest:
    """Holds a nest's new loops, if it gains, and the remarks. Raises `Unsupported` if it cannot be modelled."""

    def __init__(self, symbol: str, function: Operation, conventions: Conventions) -> None:
        self._symbol, self._source, self._conventions = symbol, function, conventions
        module = ModuleOp([copy := function.clone()])
        context = Context(conventions.target, may_start_threads=conventions.may_start_threads)
        set_prop(copy, "sym_name", symbol)
        with _reproducible(function), recording.paused():
            run_passes((*pipeline.POINTERS_TO_SUBSCRIPTS, *pipeline.OPTIMISE_NESTS), module, context)
        for remark in context.remarks:
            if isinstance(remark, Missed) and remark.is_refusal:
                raise Unsupported(remark.reason)
        self.remarks, self._made = context.remarks, control.public_functions(module)
        self.gains = symbol + LOOPS_SUFFIX in self._made

    def code(self) -> NestCode:
        with _reproducible(self._source):
            return NestCode(self._gate(), self._loops())

    def _gate(self) -> str:
        set_prop(gate := self._made[self._symbol + GATE_SUFFIX], "sym_visibility", "private")
        module, target = _alone(gate), _baseline(self._conventions.target)
        with recording.paused():
            run_passes(pipeline.NESTS_TO_LLVM, module, Context(target))
        return llvm_ir(module, target)

    def _loops(self) -> bytes:
        set_prop(loops := self._made[self._symbol + LOOPS_SUFFIX], "sym_name", self._symbol)
        module, target, place = _alone(loops), self._conventions.target, position(self._source)
        run_passes(pipeline.NESTS_TO_LLVM, module, Context(target, contract=False))
        for function in control.functions(module):
            set_prop(function, "sym_visibility", prop(function, "sym_visibility", "nested"))
        use_linked_names(module)
        record(module, target)
        debug = self._conventions.debug
        lines = DebugLines(place.file, debug.directory, debug.name) if debug and place else None
        return object_code(self._conventions.applied(llvm_ir(module, target, lines)), target)


def runtime_code(conventions: Conventions) -> bytes:
    """Returns the object file of the threads and memory that nests call. A link keeps one copy, so it suits any CPU."""
    target = _baseline(conventions.target)

    def compile() -> bytes:
        return object_code(conventions.applied(llvm_ir(add_support(ModuleOp([]), target), target)), target)

    return cache.cached(cache.key(target, "C runtime", conventions.attributes, conventions.flags), compile)


def _baseline(target: Target) -> Target:
    return replace(target, cpu="x86-64" if target.is_x86 else "generic", features=frozenset(), lacks=frozenset())


def _alone(function: Operation) -> ModuleOp:
    Builder(body(module := ModuleOp([]))).move(function)
    return module


def _reproducible(function: Operation) -> AbstractContextManager[None]:
    return reproducible(
        "lowtide-compile-nests", lambda: text.show(ModuleOp([function.clone()]), locations=True), expected=Unsupported
    )
