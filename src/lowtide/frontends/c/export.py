"""Writes a C file as affine MLIR, for `lowtide compile kernel.c`.

A function that raises as a whole becomes one `func.func`. Of any other, each nest that raises becomes a function
named after its line, and a comment says what was left out.
"""

from collections.abc import Callable, Sequence
from functools import partial

from lowtide import text
from lowtide.dialects.core import ModuleOp, body
from lowtide.errors import Error
from lowtide.frontends.c import clang, pipeline
from lowtide.frontends.c.emit.nest_to_affine import nest_to_affine
from lowtide.frontends.c.importer.importer import Imported, import_function, import_loop
from lowtide.frontends.c.importer.llvm_text import Module
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.importer.prepare import prepare
from lowtide.frontends.c.model.model import Unsupported
from lowtide.frontends.c.optimise import limited_effort
from lowtide.passes.canonicalize import canonicalize
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context, run_passes
from lowtide.runtime import host


def affine_text(path: str, options: Sequence[str] = ()) -> str:
    """Returns the MLIR for a file. The options are a C compiler's, such as `-I` and `-D`."""
    source = prepare(clang.bitcode(path, ["-O2", "-fno-math-errno", *options]), propagate=False).module
    exporter = _Exporter(source)
    for function in source.functions.values():
        graph = Graph(function)
        if "available_externally" in function.prefix:
            continue
        if not exporter.add(function.name, partial(import_function, source, graph), is_whole=True):
            for loop in graph.outermost:
                exporter.add_loop(graph, loop)
    if not exporter.names:
        raise Error("\n".join([f"{path}: nothing in it can be raised to affine loops", *exporter.notes]))
    canonicalize(exporter.module, Context(host.target(), exporting=True))
    return "".join(f"// {' '.join(note.splitlines())}\n" for note in exporter.notes) + text.show(exporter.module)


class _Exporter:
    def __init__(self, source: Module) -> None:
        self.source, self.module = source, ModuleOp([])
        self.names: list[str] = []
        self.notes: list[str] = []

    def add_loop(self, graph: Graph, loop: NaturalLoop) -> None:
        place = graph.position(self.source, loop)
        name = f"{graph.function.name}.line{place.line if place else 0}"
        if name in self.names:
            name += f".{len(self.names)}"
        if not self.add(name, partial(import_loop, self.source, graph, loop), is_whole=False):
            for inner in loop.inner:
                self.add_loop(graph, inner)

    def add(self, name: str, read: Callable[[], Imported], is_whole: bool) -> bool:
        try:
            imported = read()
            run_passes(pipeline.POINTERS_TO_SUBSCRIPTS, imported.module, Context(host.target()))
            results = list(imported.outputs.values())
            with limited_effort():
                block = nest_to_affine(imported.function, results)
        except Unsupported as reason:
            self.notes.append(f"{name} is left out because {reason}")
            return False
        if is_whole and (extra := [each for each in imported.inputs if not each.startswith("%")]):
            self.notes.append(f"after its parameters, {name} takes {', '.join(extra)}")
        add_function(Builder(body(self.module)), name, block)
        self.names.append(name)
        return True
