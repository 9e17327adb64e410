"""Compiles one translation unit: each nest that gains goes through Lowtide, and all the rest stays with clang."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import islpy
import llvmlite.binding as llvm

from lowtide import recording, text
from lowtide.dialects.core import Operation
from lowtide.frontends.c.emit.splice import Replacement, splice
from lowtide.frontends.c.importer.conventions import Conventions, conventions_of, obstacle
from lowtide.frontends.c.importer.importer import Imported, import_loop
from lowtide.frontends.c.importer.llvm_text import Module
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.importer.screen import Screen
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.nests import NestCode, OptimisedNest, runtime_code
from lowtide.frontends.c.outcomes import Missed, left_alone
from lowtide.rewrite.passes import Remark
from lowtide.runtime import cache


@dataclass
class Unit:
    screen: Screen
    explains: bool
    """Whether the remarks are wanted. If not, the screen's word is final, and nests come from the cache."""
    replacements: list[Replacement] = field(default_factory=list)
    nests: dict[str, Callable[[], NestCode]] = field(default_factory=dict)
    """This gives the code for each symbol. Equal nests have one symbol."""
    conventions: Conventions | None = None
    done: list[Remark] = field(default_factory=list)
    missed: list[Remark] = field(default_factory=list)

    @property
    def module(self) -> Module:
        return self.screen.module

    def files(self) -> dict[str, bytes]:
        """Returns, by name, a file of IR for clang and then the object files that its code calls."""
        codes = [each() for each in self.nests.values()]
        host = splice(self.module, self.replacements, Module("\n".join(each.gate for each in codes)))
        llvm.parse_assembly(host, llvm.create_context()).verify()
        runtime = {"runtime.o": runtime_code(self.conventions)} if self.conventions else {}
        return {"host.ll": host.encode(), **{f"nest{n}.o": each.loops for n, each in enumerate(codes)}, **runtime}


def translate(source: Path | str, screen: Screen, *, explains: bool = True) -> Unit:
    """Optimises the nests in the prepared IR of the source."""
    unit = Unit(screen, explains)
    for graph in screen.graphs():
        for loop in graph.outermost:
            if reason := obstacle(unit.module, graph.function):
                unit.missed.append(left_alone(graph.position(unit.module, loop), reason))
            else:
                _try_loop(unit, graph, loop)
    if recording.listener:
        remarks = [Remark(each.position, f"loop {each.text}") for each in (*unit.done, *unit.missed)]
        recording.listener.begin(
            Path(source).name, "clang", [(line, None) for line in unit.module.text.splitlines()], remarks
        )
    return unit


def _try_loop(unit: Unit, graph: Graph, loop: NaturalLoop) -> None:
    """Optimises the nest at a loop, or the nests inside it if it cannot be modelled."""
    try:
        _replace(unit, graph, loop)
    except Unsupported as reason:
        unit.missed.append(left_alone(graph.position(unit.module, loop), str(reason)))
        for inner in loop.inner:
            _try_loop(unit, graph, inner)


def _replace(unit: Unit, graph: Graph, loop: NaturalLoop) -> None:
    """A loop that the screen turns away is analysed only for a better reason, so remarks never change the code."""
    objection = unit.screen.objection(graph, loop)
    if objection and (reason := unit.screen.stubborn_call(graph, loop) if unit.explains else objection):
        raise Unsupported(reason)
    imported, name = import_loop(unit.module, graph, loop), _name(unit.module, graph, loop)
    conventions = conventions_of(unit.module, graph.function, name)
    key = _key(name, imported, conventions)
    symbol = f"{re.sub(r'[^A-Za-z0-9_.]', '_', name)}.{key[:16]}"
    if unit.explains:
        nest = OptimisedNest(symbol, imported.function, conventions)
        if objection and (nest.gains or loop.inner):
            raise Unsupported(objection)
        unit.done += [each for each in nest.remarks if not isinstance(each, Missed)]
        unit.missed += [each for each in nest.remarks if isinstance(each, Missed)]
        if not nest.gains:
            return
        unit.nests[symbol] = nest.code
    else:
        code = cache.cached(key, lambda: _compiled(symbol, imported.function, conventions))
        if isinstance(code, str):
            raise Unsupported(code)
        if code is None:
            return
        unit.nests[symbol] = lambda: code
    unit.conventions = unit.conventions or conventions
    unit.replacements.append(Replacement(graph, loop, symbol, imported, conventions.target))


def _compiled(symbol: str, function: Operation, conventions: Conventions) -> NestCode | str | None:
    """Returns the code, or why the nest cannot be modelled, or None if it would not gain."""
    try:
        nest = OptimisedNest(symbol, function, conventions)
    except Unsupported as reason:
        return str(reason)
    return nest.code() if nest.gains else None


def _key(name: str, imported: Imported, conventions: Conventions) -> str:
    """Returns a digest of all that a nest's code depends on. Without `-g`, that leaves out its place in the file."""
    code = text.show(imported.module, locations=conventions.debug is not None)
    return cache.key(conventions.target, "C nest", name, code, conventions[1:], islpy.__version__)


def _name(module: Module, graph: Graph, loop: NaturalLoop) -> str:
    """Names a nest after the function in which it was written, so that its inlined copies share their code."""
    scope = module.field(graph.function.blocks[loop.header].end.attached("dbg"), "scope")
    while scope and not module.nodes[scope].startswith("!DISubprogram"):
        scope = module.field(scope, "scope")
    return (module.field(scope, "name") or graph.function.name).partition(".omp_")[0] + ".lowtide_nest"
