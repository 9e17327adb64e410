"""Tells the exit that ends a loop from those that report an error.

An error exit leads to an abort or an exception, or returns a constant that the loop's own exit does not. The importer
assumes that none is taken. That is tested before the nest runs, and if one would be, the original loops take it.
"""

import re
from typing import NamedTuple

from lowtide.frontends.c.importer.llvm_text import Block, split
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop


class Edge(NamedTuple):
    source: str
    target: str


def _ending(graph: Graph, label: str, source: str = "") -> tuple[str, str]:
    """Goes on from a block for as long as the way is certain. Returns the last instruction's opcode and operand."""
    known = dict[str, str]()
    for _ in graph.successors:
        block, targets = graph.function.blocks[label], graph.successors[label]
        if source:
            known |= {phi.result or "": known.get(value := phi.incoming()[source], value) for phi in block.phis}
            targets = _fold(block, known) if known else targets
        if len(targets) != 1 and block.end.opcode != "invoke":
            word = block.end.operands.rpartition(" ")[2]
            return block.end.opcode, known.get(word, word)
        source, label = source and label, targets[0]
    return "br", ""


def _fold(block: Block, known: dict[str, str]) -> list[str]:
    """Follows the numbers by which clang leaves a scope. Adds to the known values, and returns the possible targets."""
    for each in block.instructions:
        if each.opcode not in ("icmp", "select", "br", "switch"):
            continue
        words = [known.get(word := part.rpartition(" ")[2], word) for part in split(each.operands.partition("[")[0])]
        if each.opcode == "icmp" and each.operands.startswith("eq ") and all(map(str.isdigit, words)):
            known[each.result or ""] = "true" if words[0] == words[1] else "false"
        elif each.opcode == "select" and words[0] in ("true", "false"):
            known[each.result or ""] = words[1] if words[0] == "true" else words[2]
        elif each.opcode == "br" and words[0] in ("true", "false"):
            return [words[1] if words[0] == "true" else words[2]]
        elif each.opcode == "switch" and words[0].isdigit():
            return re.findall(rf"i\d+ {words[0]}, label (\S+)", each.operands) or block.successors[:1]
    return block.successors


def is_fatal(graph: Graph, label: str) -> bool:
    """Returns whether a block leads straight to an exception or an abort, as a failed `assert` does."""
    return _ending(graph, label)[0] in ("unreachable", "resume")


def has_cleanups(graph: Graph, loop: NaturalLoop) -> bool:
    """Returns whether a loop has a jump that clang has sent through the end of a scope.

    clang notes the destination as a number, ends the lives of the scope's variables, and then branches on that number.
    """
    return any(_branches_on_a_number(graph, each) for each in loop.blocks - {*graph.loops})


def _branches_on_a_number(graph: Graph, label: str) -> bool:
    if len(graph.predecessors[label]) < 2 or len(graph.successors[label]) < 2:
        return False
    block = graph.function.blocks[label]
    numbers = {each.result for each in block.phis if re.match(r"i32 .*\[ \d+,", each.operands)}
    tests = (re.match(r"(?:eq )?i32 (%[-\w.$]+), ", each.operands) for each in block.instructions[-2:])
    return any(each and each[1] in numbers for each in tests)


def own_exits(graph: Graph, loop: NaturalLoop) -> list[Edge]:
    """Returns the exits that are not for errors, in order. The first that is not fatal is taken for the loop's test."""
    edges = sorted((Edge(*each) for each in graph.exits(loop)), key=lambda each: graph.order[each.source])
    edges = [each for each in edges if not is_fatal(graph, each.target)] or edges

    def returns_error(edge: Edge) -> bool:
        opcode, value = ending = _ending(graph, edge.target, edge.source)
        is_constant = re.fullmatch(r"-?\d.*|null|true|false", value) is not None
        return opcode == "ret" and is_constant and ending != _ending(graph, edges[0].target, edges[0].source)

    return edges[:1] + [each for each in edges[1:] if not returns_error(each)]
