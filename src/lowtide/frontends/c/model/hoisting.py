"""Finds when a size or a pointer can be loaded ahead of the nest, although the source loads it only for some data.

    for (i = 0; i < m->rows; i++) if (x[i] > 0) m->data[i] = x[i];

Nothing says that `m->data` can be read if no `x[i]` is positive. But `m->rows` is read whatever the data, and a load
from the same page cannot fault. That access is the load's *anchor*.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from lowtide.frontends.c.model.model import Access, Array, Hoisted, Nest, Range, Scope, Symbol, needs

PAGE = 4096
"""No system has smaller pages than this."""
Certain = dict[Access, Sequence[Range]]
"""These accesses do not depend on data. Each has the ranges outside which an error before it would end the nest."""


def anchor_loads(nest: Nest, certain: Certain, readable: Mapping[Array, int]) -> Access | None:
    """Gives each such load the scope in which it is safe, and orders the invariants. Returns a load that has none.

    `readable` has the number of bytes of some arrays that can be read at any time.
    """
    loads = [each for each in nest.invariants if isinstance(each, Hoisted) and not each.access.is_certain]
    waits = {each: inputs(each) for each in nest.invariants}
    for load in loads:
        access, offset = load.access, load.access.offset.poly.number
        load.others.append(access.scope)
        if offset is not None and 0 <= offset < readable.get(access.array, 0):
            load.access = replace(access, scope=Scope())
            waits[load] = inputs(load)
        elif anchor := _anchor(load, certain):
            load.access, load.anchor = replace(access, scope=anchor.scope), anchor
            tested = (each.inputs for each in certain[anchor])
            waits[load] = inputs(load).union(*tested)
        else:
            return access
    return _reorder(nest, waits) if loads else None


def _anchor(load: Hoisted, certain: Certain) -> Access | None:
    """Returns the access that is likeliest to happen whenever the load is wanted, and then the nearest."""
    own, ranked = load.access, list[tuple[tuple[bool, int, int], Access]]()
    for each in certain:
        distance, conditions = (each.offset.poly - own.offset.poly).number, each.scope.constraints
        if each.array is not own.array or distance is None or abs(distance) >= PAGE:
            continue
        if load not in needs(*conditions).union(*(error.inputs for error in certain[each])):
            ranked.append(((not {*conditions} <= {*own.scope.constraints}, len(conditions), abs(distance)), each))
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def inputs(invariant: Symbol | Hoisted) -> set[Symbol | Hoisted]:
    if isinstance(invariant, Symbol):
        return needs(invariant.value) if invariant.value else set()
    access = invariant.access
    return needs(*filter(None, [access.array.pointer]), access.offset, *access.scope.constraints)


def _reorder(nest: Nest, left: dict[Symbol | Hoisted, set[Symbol | Hoisted]]) -> Access | None:
    """Delays each invariant until those that it needs are known. Returns a load that would have to wait for itself."""
    ordered = list[Symbol | Hoisted]()
    while left:
        if (ready := next((each for each, needed in left.items() if needed.isdisjoint(left)), None)) is None:
            return next(each.access for each in left if isinstance(each, Hoisted) and each.anchor)
        ordered.append(ready)
        del left[ready]
    nest.invariants = ordered
    return None
