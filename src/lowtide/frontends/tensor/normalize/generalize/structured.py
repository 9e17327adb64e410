"""Lowers named and elementwise ops to generics, and the generics that no stage can express to loops."""

from lowtide.dialects import linalg, linalg_named, types
from lowtide.dialects.core import Operation, producer
from lowtide.dialects.properties import STRING
from lowtide.dialects.spec import SPECS, operand, operand_groups, prop
from lowtide.passes.linalg_to_loops import element_by_element
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, empty, filled
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.static_tensors import generic

rules = Rules[None]()


@rules.on(*linalg_named.NAMED)
def named(b: Builder, op: Operation, _: None) -> Outcome:
    if op.name == "linalg.fill":
        value, output = operand(op, "inputs"), operand(op, "outputs")
        if value.type == types.element(output.type):
            if producer(output, "tensor.empty"):
                return Declined("a plain fill stays")
            return filled(b, value, all_sizes(b, output), output.type)
    maps = linalg_named.maps(op)
    kept = {linalg.loop_of(each) for each in maps[-1].results}
    kinds = tuple("parallel" if loop in kept else "reduction" for loop in range(maps[0].num_dims))
    groups, block = [*operand_groups(op).values()], op.regions[0].detach_block(0)
    new = b.op("linalg.generic", groups, op.result_types, block, indexing_maps=maps, iterator_types=kinds)
    new.attributes[linalg.WRITTEN_AS] = STRING.encode(op.name)
    return new.results


@rules.on(*(name for name, spec in SPECS.items() if spec.elementwise and name.startswith(("arith.", "math."))))
def elementwise(b: Builder, op: Operation, _: None) -> Outcome:
    if not types.is_tensor(op.results[0].type):
        return Declined("it works on scalars")
    if op.name == "arith.select" and not types.is_tensor(operand(op, "condition").type):
        return b.branch(operand(op, "condition"), lambda: [operand(op, "yes")], lambda: [operand(op, "no")])
    sizes, scalars = all_sizes(b, op.operands[-1]), [*map(types.element, op.result_types)]
    every = range(len(sizes))
    inputs, outputs = [(x, every) for x in op.operands], [(empty(b, type, sizes), every) for type in op.result_types]
    new = generic(b, len(sizes), inputs, outputs, lambda *xs: b.remake(op, xs[: len(inputs)], scalars))
    new.attributes[linalg.WRITTEN_AS] = STRING.encode(op.name)
    return new.results


def _writes_each_element_once(op: Operation) -> bool:
    """Returns whether all the outputs are indexed by the same distinct loops, apart from axes of size 1."""
    kept = set()
    for output, map in zip(reversed(op.results), reversed(prop(op, "indexing_maps"))):
        pairs = zip(map.results, types.shape(output.type))
        loops = [linalg.loop_of(x) for x, size in pairs if (x, size) != (linalg.indexing(0, None).results[0], 1)]
        if None in loops or len(set(loops)) < len(loops):
            return False
        kept.add(frozenset(loops))
    return len(kept) == 1


@rules.on("linalg.generic")
def irregular(b: Builder, op: Operation, _: None) -> Outcome:
    return Declined("it can be a stage") if _writes_each_element_once(op) else element_by_element(b, op, None)
