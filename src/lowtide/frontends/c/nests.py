"""The nests of one file for one CPU, from the importer's functions to machine code."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

from lowtide import text
from lowtide.backend.codegen import object_code
from lowtide.backend.support import use_linked_names
from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, body
from lowtide.dialects.spec import prop, set_prop
from lowtide.frontends.c import pipeline
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.optimise import Outcome, optimise
from lowtide.reproducers import reproducible
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context, run_passes
from lowtide.target import Target


class Nests:
    def __init__(self, target: Target) -> None:
        self.target, self.module, self._sources = target, ModuleOp([]), list[Operation]()

    def add(self, symbol: str, function: Operation) -> Outcome:
        """Raises `Unsupported` if the nest cannot be modelled."""
        with _reproducible([function]):
            outcome = optimise(function, self.target)
        if outcome.code:
            add_function(Builder(body(self.module)), symbol, outcome.code)
            self._sources.append(function)
        return outcome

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
