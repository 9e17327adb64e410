"""Merges loops that run over the same indices, so that a block is read once and its streams of memory overlap.

    for i: e[i] = exp(x[i])               for i: t = exp(x[i]);  e[i] = t
    for i: s += e[i]               ->            s += t;  q += x[i] * x[i]
    for i: q += x[i] * x[i]

Two loops merge if each element that both touch, and one writes, belongs to the same iteration of both. Loops over rows
merge by the same rule, and then the loops inside them may.
"""

from collections.abc import Sequence

from lowtide.codegen.costs import EXPENSIVE, total_cost
from lowtide.codegen.memory import views
from lowtide.codegen.memory.allocations import accesses
from lowtide.dialects import control, simd, types
from lowtide.dialects.core import (
    Block,
    ModuleOp,
    Operation,
    Value,
    blocks,
    body,
    body_ops,
    erase,
    replace,
    terminator,
    walk,
)
from lowtide.dialects.spec import operand, variadic
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.to_loops.effects import Access, Summary, summarise
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.passes import Context

LOOK_BACK = 4
"""A loop is tried against this many of the loops before it."""
MAX_COST, MAX_TOTALS = 24 * EXPENSIVE, 4
"""A merged body costs at most this much and has at most this many totals, so that it still fits the registers."""


def fuse_loops(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        _Fuser(function).visit(body(function))
        for alloc in walk(function, "memref.alloc"):
            users = [use.operation for use in accesses(alloc.results[0])]
            if all(op.name in ("memref.store", "memref.subview") for op in users):
                for op in (*reversed(users), alloc):
                    erase(op)


def _range(loop: Operation) -> tuple[object, ...] | None:
    """Returns what is equal for loops that may merge, or None for any other op."""
    if loop.name in ("simd.map", "simd.reduce"):
        return (simplest(operand(loop, "count")),)
    return tuple(map(simplest, loop.operands)) if loop.name == "scf.for" and simd.ROWS in loop.attributes else None


class _Fuser:
    def __init__(self, function: Operation) -> None:
        self._origins = Origins(function)
        self._summaries: dict[Operation, Summary] = {}

    def visit(self, block: Block) -> None:
        loops: list[Operation] = []
        for op in list(block.ops):
            if (key := _range(op)) is None:
                continue
            for earlier in reversed(loops[-LOOK_BACK:]):
                if _range(earlier) == key and (merged := self._try(earlier, op)):
                    op, loops = merged, [each for each in loops if each is not earlier]
                    break
            loops.append(op)
        for op in block.ops:
            for inner in blocks(op) if op.name in control.STRUCTURED else ():
                self.visit(inner)

    def _summary(self, op: Operation) -> Summary:
        if op not in self._summaries:
            self._summaries[op] = summarise(op)
        return self._summaries[op]

    def _conflicts(self, first: Operation, second: Operation) -> list[tuple[Access, Access]]:
        def may_meet(x: Access, y: Access) -> bool:
            if x.is_private or y.is_private:
                return x.memory is y.memory
            return self._origins.may_alias(x.memory, y.memory)

        pairs = ((x, y) for x in self._summary(first).accesses for y in self._summary(second).accesses)
        return [(x, y) for x, y in pairs if (x.is_write or y.is_write) and may_meet(x, y)]

    def _followers(self, first: Operation, second: Operation) -> list[Operation] | None:
        """Returns the ops between two loops that must come after the first, or None if the second needs one of them."""
        followers, results, op = [first], set[Value](first.results), first.next_op
        while op is not None:
            summary, earlier = self._summary(op), followers[1:] if op is second else followers
            is_dependent = not results.isdisjoint(summary.inputs) or any(self._conflicts(x, op) for x in earlier)
            if summary.is_opaque or (is_dependent and (op is second or summary.checks)):
                return None
            if op is second:
                break
            if is_dependent:
                followers.append(op)
                results.update(op.results)
            op = op.next_op
        return followers[1:] if op is second else None

    def _try(self, first: Operation, second: Operation) -> Operation | None:
        if any(self._summary(each).checks or self._summary(each).is_opaque for each in (first, second)):
            return None
        conflicts, is_lanes = self._conflicts(first, second), first.name != "scf.for"
        if not all(_is_same_iteration(x.op, y.op, first, second) for x, y in conflicts):
            return None
        if is_lanes and not _fits(first, second):
            return None
        if (followers := self._followers(first, second)) is None:
            return None
        b = Builder.at(second)
        b.before = second.next_op
        b.move(*followers)
        for op in (second, *followers):
            self._summaries.pop(op, None)
        return _merge_lanes(first, second, conflicts) if is_lanes else _merge_rows(first, second)


def _is_same_iteration(x: Operation, y: Operation, first: Operation, second: Operation) -> bool:
    """Returns whether two accesses can only meet in the same iteration. Along lanes, they must then always meet."""
    if not {x.name, y.name} <= {"memref.load", "memref.store"}:
        return False
    memory, indices = views.whole(operand(x, "memref")), (body(first).args[0], body(second).args[0])
    pairs = [*zip(variadic(x, "indices"), variadic(y, "indices"))]
    if memory is not views.whole(operand(y, "memref")) or indices not in pairs or not views.is_injective(memory):
        return False
    is_unconditional = all(op.results or op.parent_op() is loop for op, loop in ((x, first), (y, second)))
    return first.name == "scf.for" or (
        is_unconditional and all(pair == indices or simplest(pair[0]) == simplest(pair[1]) for pair in pairs)
    )


def _fits(first: Operation, second: Operation) -> bool:
    loops = first, second
    has_simple_totals = all(len(body_ops(body(each, 1))) == len(each.results) for each in loops if each.results)
    if first.results and second.results and not has_simple_totals:
        return False
    return (
        sum(total_cost(body(each), 1) for each in loops) <= MAX_COST
        and sum(len(each.results) for each in loops) <= MAX_TOTALS
    )


def _merge_rows(first: Operation, second: Operation) -> Operation:
    body(first).args[0].replace_all_uses_with(body(second).args[0])
    Builder(body(second), body(second).first_op).move(*body_ops(body(first)))
    erase(first)
    return second


def _merge_lanes(first: Operation, second: Operation, conflicts: Sequence[tuple[Access, Access]]) -> Operation:
    """Builds one loop from two. A load of what the first has stored takes that value."""
    for load, store in {y.op: x.op for x, y in conflicts if not y.is_write}.items():
        replace(load, [operand(store, "value")])
    b, loops = Builder.at(second), (first, second)
    totals = [total for each in loops for total in each.results]

    def fill(lane: Value) -> list[Value]:
        for each in loops:
            body(each).args[0].replace_all_uses_with(lane)
            b.move(*body_ops(body(each)))
        return [value for each in loops for value in terminator(body(each)).operands]

    def combine(*arguments: Value) -> list[Value]:
        pairs = dict(zip(totals, zip(arguments, arguments[len(totals) :])))
        return [
            value
            for each in loops
            if each.results
            for value in b.inline(body(each, 1), [pairs[total][side] for side in (0, 1) for total in each.results])
        ]

    kinds, count = [total.type for total in totals], operand(first, "count")
    regions = [b.region([types.index], "simd.yield", fill)]
    if totals:
        merged = b.op("simd.reduce", [count], kinds, *regions, b.region(kinds * 2, "simd.yield", combine))
    else:
        merged = b.op("simd.map", [count], [], *regions)
        merged.properties = first.properties | second.properties
    for old, new in zip(totals, merged.results):
        old.replace_all_uses_with(new)
    for each in loops:
        erase(each)
    return merged
