"""Prepares a `flow.attention` for its dispatch: stores what cannot be read in place, and lays out the results."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lowtide.dialects import attention, types
from lowtide.dialects.core import Type
from lowtide.frontends.tensor.formulas.attention import AttentionFormulas
from lowtide.frontends.tensor.formulas.indices import count, estimate, stride, substitute
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import ONE, Formula, cost, in_order, loads
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula, by_stride

CHEAP_MASK = 8
"""A mask whose elements cost more than this is stored, since every head reads it."""
SMALL_MASK = 1 << 20
"""A part of a mask that several heads or samples share may be copied to this many elements, whatever it comes from."""
_LAID_OUT_LIKE = {"key_gradient": "key", "value_gradient": "value"}
"""Each result lies in memory as one of the inputs does: as the queries, unless it is listed here."""


@dataclass(frozen=True)
class TiledAttention:
    formulas: AttentionFormulas

    @property
    def stage(self) -> Stage:
        """Returns a stage with all the loops and formulas that the dispatch needs."""
        a = self.formulas
        return Stage((), tuple(a.inputs.values()), (*a.batch, *a.axes.values()))

    @property
    def layouts(self) -> dict[str, Loops]:
        """Returns the loops of each result, in the order in which it is stored."""
        a = self.formulas
        inputs = {name: a.inputs[_LAID_OUT_LIKE.get(name, "query")] for name in attention.outputs(a.op)}
        return {name: _in_memory_order(a.loops(name), like) for name, like in inputs.items()}

    @property
    def results(self) -> list[tuple[Type, Formula]]:
        """Returns the type and the number of the elements of each result."""
        return [(types.element(x.type), count(y)) for x, y in zip(self.formulas.op.results, self.layouts.values())]


def _in_memory_order(loops: Loops, like: Formula) -> Loops:
    """Orders loops as a formula reads memory, except that the last stays last."""
    address = Stage(loops, (like,)).main_address()
    return (*by_stride(loops[:-1], address), loops[-1]) if address else loops


def _is_ready(name: str, x: Formula, loops: Loops) -> bool:
    if name == "mask":  # A check must not be skipped with a tile.
        return cost(x) <= CHEAP_MASK and all(each.kind != "assert" for each in in_order([x]))
    if x.kind != "load":
        return False
    is_contiguous = name == "logarithm" or loops[-1].length is ONE or stride(x.address, loops[-1]) is ONE
    return is_contiguous and (not attention.is_per_key(name) or stride(x.address, loops[-2]) is not None)


def _is_worth_copying(x: Formula, loops: Loops) -> bool:
    """Returns whether a load of a mask is strided or gathered along the keys, and a copy would take little memory."""
    size = count([*filter(x.uses, loops)])
    is_scattered = x.uses(loops[-1]) and stride(x.address, loops[-1]) is not ONE
    is_small = size.static is not None and size.static <= SMALL_MASK and size is not count(loops)
    return is_scattered and (is_small or estimate(size) <= estimate(x.data.count))


def prepare(a: AttentionFormulas, store: Callable[[TensorFormula], TensorFormula]) -> TiledAttention:
    """`store` adds a job that writes a tensor in row-major order, and returns the stored tensor."""

    def stored(x: Formula, loops: Loops) -> Formula:
        loops = _in_memory_order((*filter(x.uses, loops[:-1]), loops[-1]), x)
        return store(TensorFormula(loops, x)).at(loops)

    inputs = dict(a.inputs)
    for name, x in a.inputs.items():
        if not _is_ready(name, x, loops := a.loops(name)):
            inputs[name] = stored(x, loops)
        elif name == "mask" and all(each.kind != "scf.if" for each in in_order([x])):  # A guard keeps a load in bounds.
            copies = {each: stored(each, loops) for each in loads(x) if _is_worth_copying(each, loops)}
            (inputs[name],) = substitute([x], copies)
    return TiledAttention(replace(a, inputs=inputs))
