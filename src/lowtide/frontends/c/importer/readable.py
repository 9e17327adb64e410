"""Finds how many bytes at a pointer can certainly be read while a nest runs, whether or not the nest reads them."""

import re
from collections.abc import Iterator
from contextlib import suppress

from lowtide.frontends.c.importer.layout import layout
from lowtide.frontends.c.importer.llvm_text import Instruction, Module, split
from lowtide.frontends.c.importer.loops import Graph
from lowtide.frontends.c.model.model import Unsupported


def readable_bytes(module: Module, graph: Graph, pointer: str, entry: str | None) -> int:
    """Only the first byte of the last value need be counted, since an aligned value lies in one page."""
    if pointer.startswith("@"):
        return int(pointer[1:] not in module.functions and f"\n{pointer} = extern_weak" not in module.text)
    with suppress(Unsupported):
        return max([_declared(module, graph, pointer), *_used(module, graph, pointer, entry)])
    return 0


def _declared(module: Module, graph: Graph, pointer: str) -> int:
    """Returns the size of a local variable, of a struct that is passed by value, or of what a reference refers to."""
    parameter = next((each for each in graph.function.parameters if each.endswith(f" {pointer}")), "")
    if found := re.search(r"dereferenceable\((\d+)\)", parameter):
        return int(found[1])
    first = next(iter(graph.function.blocks.values()))
    parts = next((split(x.operands) for x in first.instructions if x.result == pointer and x.opcode == "alloca"), [])
    type = (
        copied[1] if (copied := re.search(r"byval\((%[^)]*)\)", parameter)) else parts[0] if len(parts) == 2 else None
    )
    return layout(module, type).size if type else 0


def _used(module: Module, graph: Graph, pointer: str, entry: str | None) -> Iterator[int]:
    """Yields the reach of each field that is loaded just before the nest."""
    loaded = set[str]()
    for each in _backward(graph, entry):
        if each.opcode == "load":
            loaded.add(split(each.operands)[1].removeprefix("ptr "))
        field = re.fullmatch(rf"inbounds (?:nuw )?(%\S+), ptr {re.escape(pointer)}, i32 0, i32 (\d+)", each.operands)
        if field and each.result in loaded and (fields := layout(module, field[1]).fields):
            yield fields[int(field[2])][0] + 1
    yield int(pointer in loaded)


def _backward(graph: Graph, label: str | None) -> Iterator[Instruction]:
    """Yields the instructions that always lead up to a block's end, as far back as a call, which could free memory."""
    while label is not None:
        for each in reversed(graph.function.blocks[label].instructions):
            if each.opcode in ("call", "invoke") and "@llvm.lifetime.start" not in each.operands:
                return
            yield each
        label = graph.predecessors[label][0] if len(graph.predecessors[label]) == 1 else None
