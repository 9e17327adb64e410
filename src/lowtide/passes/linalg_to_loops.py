"""Lowers the structured ops of `linalg` to loops that compute one element at a time."""

from lowtide.dialects import linalg, linalg_named, types
from lowtide.dialects.core import AffineMap, ModuleOp, Operation, Value, ancestors, body, replace, walk
from lowtide.dialects.spec import prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, extract, insert
from lowtide.rewrite.loops import nest
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.shape_analysis import loop_lengths

on_memrefs = Rules[None]()


def linalg_to_loops(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, *linalg_named.STRUCTURED_OPS), on_memrefs, None)


@on_memrefs.on(*linalg_named.STRUCTURED_OPS)
def element_by_element(b: Builder, op: Operation, _: None) -> Outcome:
    outputs = linalg_named.outputs(op)
    first = len(op.operands) - len(outputs)

    def step(at: list[Value], *carried: Value) -> list[Value]:
        def subscripts(map: AffineMap) -> list[Value]:
            return [b.value("affine.apply", [at], types.index, map=linalg.indexing(len(at), x)) for x in map.results]

        def read(value: Value, place: list[Value]) -> Value:
            if not types.is_shaped(value.type):
                return value
            return extract(b, value, place) if types.is_tensor(value.type) else b.load(value, place)

        operands, places = [*op.operands[:first], *(carried or outputs)], [*map(subscripts, linalg_named.maps(op))]
        for index in walk(op, "linalg.index"):
            if next(each for each in ancestors(index) if each.name in linalg_named.STRUCTURED_OPS) is op:
                replace(index, [at[prop(index, "dim")]])
        results = b.inline(body(op), [*map(read, operands, places)])
        if carried:
            return [insert(b, *parts) for parts in zip(results, carried, places[first:])]
        for result, output, place in zip(results, outputs, places[first:]):
            b.store(result, output, place)
        return []

    return nest(b, loop_lengths(op, lambda value: all_sizes(b, value)), outputs if op.results else [], step)
