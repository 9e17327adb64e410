"""Finds the functions of a file that a call through a pointer may reach without changing memory.

A nest may make such a call, if the pointer turns out to be one of these. Sums that lead up to the calls can then be
computed ahead of them, as with the activation function of a layer of neurons.
"""

import re

from lowtide.frontends.c.importer.llvm_text import Instruction, LlvmFunction, Module, called
from lowtide.frontends.c.importer.loops import Graph
from lowtide.frontends.c.importer.screen import is_final

MAX_CALLEES = 24
_READING = re.compile(
    r"f?(add|sub|mul|neg)|[fsu](div|rem)|shl|[la]shr|and|x?or|[if]cmp|select|phi|freeze|getelementptr|bitcast"
    r"|(fp)?trunc|(s|z|fp)ext|fpto[su]i|[su]itofp|br|switch|ret"
)
_ABORTS = ("abort", "__assert_fail")
"""Neither of these runs any more of the program, as `exit` and `longjmp` do."""


def read_only_functions(module: Module, signature: list[str], library: frozenset[str]) -> list[str]:
    """Returns the names of those with the given result and parameter types. They may call the `library`."""

    def is_reading(instruction: Instruction, callers: tuple[str, ...]) -> bool:
        if instruction.opcode == "load":
            return not instruction.operands.startswith(("volatile", "atomic"))
        if instruction.opcode != "call" or (found := called(instruction.operands)) is None:
            return bool(_READING.fullmatch(instruction.opcode))
        _, name, arguments = found
        if name in module.functions:
            return name not in callers and only_reads(module.functions[name], callers)
        is_intrinsic = name.startswith("llvm.") and not any(each.startswith("ptr") for each in arguments)
        return (is_intrinsic and instruction.result is not None) or (name in library and module.is_from_library(name))

    def only_reads(function: LlvmFunction, callers: tuple[str, ...]) -> bool:
        graph = Graph(function)
        blocks = (block for block in function.blocks.values() if not _aborts(graph, block.label))
        code = (each for block in blocks for each in block.instructions)
        return (
            is_final(module, function)
            and not graph.loops
            and all(is_reading(each, (*callers, function.name)) for each in code)
        )

    fitting = (each for each in module.functions.values() if _signature(each) == signature)
    return [each.name for each in fitting if re.fullmatch(r"[\w.]+", each.name, re.ASCII) and only_reads(each, ())][
        :MAX_CALLEES
    ]


def _signature(function: LlvmFunction) -> list[str] | None:
    if re.search(r"\b(byval|sret|available_externally|\w+cc)\b", function.prefix + " ".join(function.parameters)):
        return None
    return [function.prefix.split()[-1], *(each.split()[0] for each in function.parameters)]


def _aborts(graph: Graph, label: str) -> bool:
    block = graph.function.blocks[label]
    last = called(block.calls[-1].operands) if block.calls else None
    return block.end.opcode == "unreachable" and (not block.calls or (last is not None and last[1] in _ABORTS))
