"""Decides whether a loop's pragmas let Lowtide take it. One that only asks for vectors does."""

import re
from math import inf

from lowtide.frontends.c.importer.llvm_text import Module
from lowtide.frontends.c.importer.loop_facts import LoopFacts
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop

_PLAIN = re.compile(r'"llvm\.loop\.(mustprogress|parallel_accesses|unroll\.disable)"')
"""clang adds these by itself, the last at `-O1` and with `-fno-unroll-loops`."""
_FOR_VECTORS = re.compile(r'"llvm\.loop\.vectorize\.(enable", i1 true|width", i32 (?!1\b)|scalable\.enable")')
_FLOAT = re.compile(r"(\w+ )*(float|double)\b")


def objection(module: Module, graph: Graph, loop: NaturalLoop) -> str | None:
    """Returns why a loop is left to clang, with a place for its text, or None."""
    hints = [module.nodes.get(each, "") for each in graph.hints(module, loop)]
    pragmas = [each for each in hints if '"llvm.loop.' in each and not _PLAIN.search(each)]
    if not all(map(_FOR_VECTORS.search, pragmas)):
        return "{} has a pragma that does more than ask for vectors"
    if pragmas and _may_be_reordered(module, graph, loop):
        return "{} has a pragma that lets clang reorder its sum"
    return None


def _may_be_reordered(module: Module, graph: Graph, loop: NaturalLoop) -> bool:
    """Returns whether the pragma alone lets clang round differently. Its loops and Lowtide's must agree.

    clang vectorizes only innermost loops, but a loop becomes one if those inside it are unrolled.
    """
    if any(LoopFacts(module, graph, each).trips == inf for each in loop.inner):
        return False
    facts = LoopFacts(module, graph, loop)
    totals = [*graph.function.blocks[loop.header].phis, *(each for each in facts.stores if not facts.is_varying(each))]
    sums = [
        each for each in facts.instructions if each.opcode in ("fadd", "fsub", "fmul") or "@llvm.fm" in each.operands
    ]
    is_relaxed = all(re.match(r"fast |reassoc ", each.operands) for each in sums)
    return not is_relaxed and any(_FLOAT.match(each.operands) for each in totals)
