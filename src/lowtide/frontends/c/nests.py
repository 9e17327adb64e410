"""Runs the pipeline on the nests of one file for one CPU, from the importer's functions to machine code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from lowtide import recording, text
from lowtide.backend.machine_code import object_code
from lowtide.backend.support import use_linked_names
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, body
from lowtide.dialects.spec import prop, set_prop
from lowtide.frontends.c import pipeline
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.outcomes import GATE_SUFFIX, LOOPS_SUFFIX, Missed
from lowtide.reproducers import reproducible
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context, Remark, run_passes
from lowtide.target import Target


class Nests:
    """Collects the new loops of a file's nests in `module`, and their gates in `gates`."""

    def __init__(self, target: Target, gates: ModuleOp | None = None) -> None:
        self.target, self.module, self._sources = target, ModuleOp([]), list[Operation]()
        self.gates = ModuleOp([]) if gates is None else gates

    def add(self, symbol: str, function: Operation) -> tuple[bool, list[Remark]]:
        """Returns whether the nest got new loops, and the remarks. Raises `Unsupported` if it cannot be modelled."""
        module, context = ModuleOp([copy := function.clone()]), Context(self.target)
        set_prop(copy, "sym_name", symbol)
        with _reproducible([function]), recording.paused():
            run_passes((*pipeline.POINTERS_TO_SUBSCRIPTS, *pipeline.OPTIMISE_NESTS), module, context)
        for remark in context.remarks:
            if isinstance(remark, Missed) and remark.is_refusal:
                raise Unsupported(remark.reason)
        made = control.public_functions(module)
        if loops := made.get(symbol + LOOPS_SUFFIX):
            set_prop(loops, "sym_name", symbol)
            Builder(body(self.module)).move(loops)
            set_prop(gate := made[symbol + GATE_SUFFIX], "sym_visibility", "private")
            Builder(body(self.gates)).move(gate)
            self._sources.append(function)
        return loops is not None, context.remarks

    def object_code(self) -> bytes:
        with _reproducible(self._sources):
            run_passes(pipeline.NESTS_TO_LLVM, self.module, Context(self.target, contract=False))
            for function in control.functions(self.module):
                set_prop(function, "sym_visibility", prop(function, "sym_visibility", "nested"))
            use_linked_names(self.module)
            return object_code(self.module, self.target)


def _reproducible(functions: Sequence[Operation]) -> AbstractContextManager[None]:
    def source() -> str:
        copies = [each.clone() for each in functions]
        for number, each in enumerate(copies):
            set_prop(each, "sym_name", f"nest{number}")
        return text.show(ModuleOp(copies), locations=True)

    return reproducible("lowtide-compile-nests", source, expected=Unsupported)
