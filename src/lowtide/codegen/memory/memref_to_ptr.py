"""Turns a kernel's accesses to strided views into pointer arithmetic.

    memref.load %view[%i, %j]   ->   ptr.load (%first + (%i * stride + %j) * size)

A loop or branch that carries a view carries its base, offset and strides instead. No view leaves a
kernel, so none needs the descriptor that `memref_to_llvm` builds.
"""

from collections.abc import Sequence

from lowtide.dialects import control, ptr, types
from lowtide.dialects.core import Block, ModuleOp, Type, Value, erase, position, producer, replace, walk
from lowtide.dialects.spec import operand
from lowtide.errors import Error, located
from lowtide.rewrite.addressing import ACCESSES, VIEWS, Layout
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.shadows import Shadows, incoming_values, sweep


class _Layouts:
    def __init__(self) -> None:
        self.are_carried = False
        self._shadows = Shadows(self._parts, _kinds)
        self._known: dict[tuple[Builder, Value], Layout] = {}

    def of(self, b: Builder, memref: Value) -> Layout:
        """Returns a view's layout. A builder only moves forwards in its block, so what it has computed stays valid."""
        if (b, memref) not in self._known:
            self._known[b, memref] = self._compute(b, memref)
        return self._known[b, memref]

    def _compute(self, b: Builder, memref: Value) -> Layout:
        if op := producer(memref, *VIEWS, control.CAST):
            source = op.operands[0]
            if op.name != control.CAST:
                return self.of(b, source).through(b, op)
            return self.of(b, source) if types.is_memref(source.type) else Layout(source)
        if op := producer(memref, "memref.view"):
            start = self.of(b, operand(op, "source")).address(
                b, operand(op, "source").type, [operand(op, "byte_shift")]
            )
            return Layout(start, 0, types.row_major(types.shape(memref.type)))
        if not incoming_values(memref):
            place = position(b.before) if b.before else None
            raise Error(located(place, "a memref in a kernel must be a view of a pointer"))
        self.are_carried = True
        base, offset, *strides = self._shadows.of(memref)
        return Layout(base, offset, strides)

    def _parts(self, memref: Value) -> Sequence[Value]:
        layout = self.of(b := Builder.after(memref), memref)
        return [layout.base, *map(b.index, (layout.offset, *layout.strides))]


def _kinds(memref: Value) -> list[Type]:
    return [ptr.POINTER, *[types.index] * (1 + len(types.shape(memref.type)))]


def memref_to_ptr(module: ModuleOp, context: Context) -> None:
    layouts, builders = _Layouts(), dict[Block | None, Builder]()
    for op in walk(module, *ACCESSES):
        b = builders.setdefault(op.parent, Builder.at(op))  # So the accesses of a block share their arithmetic.
        b.before, b.location = op, op.location
        replace(op, layouts.of(b, operand(op, "memref")).access(b, op))
    if layouts.are_carried:
        sweep(module, types.is_memref)
    for view in reversed(walk(module, *VIEWS, "memref.view", control.CAST)):
        if not view.results[0].uses:
            erase(view)
