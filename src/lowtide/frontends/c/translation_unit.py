"""Compiles one translation unit: each nest that gains goes through Lowtide, and all the rest stays with clang."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import llvmlite.binding as llvm

from lowtide import recording
from lowtide.backend import prebuilt
from lowtide.backend.machine_code import llvm_ir
from lowtide.dialects.core import ModuleOp, body
from lowtide.frontends.c import pipeline
from lowtide.frontends.c.emit.splice import Replacement, splice
from lowtide.frontends.c.importer.conventions import obstacle
from lowtide.frontends.c.importer.importer import import_loop
from lowtide.frontends.c.importer.llvm_text import Module
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.importer.prepare import prepare, target_of
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.nests import Nests
from lowtide.frontends.c.outcomes import Missed, left_alone
from lowtide.rewrite.passes import Context, Remark, run_passes
from lowtide.target import Target


@dataclass
class Unit:
    module: Module
    nests: dict[Target, Nests] = field(default_factory=dict)
    gates: ModuleOp = field(default_factory=lambda: ModuleOp([]))
    replacements: list[Replacement] = field(default_factory=list)
    done: list[Remark] = field(default_factory=list)
    missed: list[Remark] = field(default_factory=list)

    def write(self, folder: Path) -> list[Path]:
        """Returns a file of IR for clang, and then the object files that its code calls."""
        host, used = folder / "host.ll", [each for each in self.nests.values() if body(each.module).first_op]
        objects = [folder / f"{n}.o" for n in range(len(used) + 1)]
        for path, nests in zip(objects, used):
            path.write_bytes(nests.object_code())
        with recording.paused():
            run_passes(pipeline.NESTS_TO_LLVM, self.gates, Context(_baseline()))
        gates = Module(llvm_ir(self.gates, _baseline()))
        text = splice(self.module, self.replacements, gates)
        llvm.parse_assembly(text, llvm.create_context()).verify()
        host.write_text(text, encoding="utf-8")
        # The linker keeps one copy, so it suits any CPU.
        objects[-1].write_bytes(prebuilt.support_code(_baseline(), is_linked=True))
        return [host, *objects]


def _baseline() -> Target:
    triple = llvm.get_process_triple()
    return Target(triple, "x86-64" if triple.startswith("x86_64") else "generic", frozenset())


def translate(source: Path | str, bitcode: bytes) -> Unit:
    """Optimises the nests in the IR that clang's front end has made of the source."""
    unit = Unit(prepare(bitcode))
    digest = hashlib.sha256(unit.module.text.encode()).hexdigest()[:16]
    for function in unit.module.functions.values():
        if "available_externally" not in function.prefix and "optnone" not in unit.module.attributes(function):
            graph = Graph(function)
            for loop in graph.outermost:
                if reason := obstacle(unit.module, function):
                    unit.missed.append(left_alone(graph.position(unit.module, loop), reason))
                else:
                    _try_loop(unit, graph, loop, f"lowtide_nest_{digest}")
    if recording.listener:
        remarks = [Remark(each.position, f"loop {each.text}") for each in (*unit.done, *unit.missed)]
        recording.listener.begin(
            Path(source).name, "clang", [(line, None) for line in unit.module.text.splitlines()], remarks
        )
    return unit


def _try_loop(unit: Unit, graph: Graph, loop: NaturalLoop, stem: str) -> None:
    """Optimises the nest at a loop, or the nests inside it if it cannot be modelled."""
    symbol, target = f"{stem}_{len(unit.replacements)}", target_of(unit.module, graph.function)
    try:
        imported = import_loop(unit.module, graph, loop)
        is_replaced, remarks = unit.nests.setdefault(target, Nests(target, unit.gates)).add(symbol, imported.function)
    except Unsupported as reason:
        unit.missed.append(left_alone(graph.position(unit.module, loop), str(reason)))
        for inner in loop.inner:
            _try_loop(unit, graph, inner, stem)
        return
    unit.done += [each for each in remarks if not isinstance(each, Missed)]
    unit.missed += [each for each in remarks if isinstance(each, Missed)]
    if is_replaced:
        unit.replacements.append(Replacement(graph, loop, symbol, imported, target))
