"""Makes a kernel call the monitor around each write, and each read of memory that it may write.

    tt.store %p, %x, %mask   ->   call strided(%first, counts and steps)
                                  assert call prepare()
                                  tt.store %p, %x, %mask
                                  assert call record()

An access that is not a strided box stores its addresses in a buffer, and calls `listed` instead. Either way the access
itself stays as it is, and is compiled as in any other launch.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lowtide.dialects import control, ptr, tt, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import ModuleOp, Operation, Value, body, position, replace, walk
from lowtide.dialects.spec import Index, operand, optional, prop
from lowtide.frontends.triton.addresses.block_pointers import indices_along
from lowtide.frontends.triton.addresses.bounds_checks import OriginValues
from lowtide.frontends.triton.addresses.masks import MaskBox, Masks
from lowtide.frontends.triton.addresses.origins import NO_ALIAS, UNKNOWN, Origins, written
from lowtide.frontends.triton.addresses.strides import Affine, Strides
from lowtide.frontends.triton.addresses.triton_to_structured import evaluate, live_extents
from lowtide.frontends.triton.checking.demand import used_elements
from lowtide.frontends.triton.checking.orderings import Orderings
from lowtide.frontends.triton.to_linalg.contiguity import unit_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.static_tensors import is_uniform, uniform_element
from lowtide.runtime.abi import Frame, Slot
from lowtide.runtime.checked import layout
from lowtide.runtime.checked.layout import Access, Watch


@dataclass
class Watcher:
    """Holds the two passes that add calls to the monitor, and what the launcher needs to know of them."""

    finds_races: bool
    watches: list[Watch] = field(default_factory=list)
    largest_block: int = 1
    monitor_slot: int = -1
    addresses_slot: int = -1

    def watch_accesses(self, module: ModuleOp, context: Context) -> None:
        (kernel,) = control.functions(module)
        origins = Origins(kernel)
        orderings, accesses = Orderings(kernel, origins), walk(kernel, *tt.ACCESSES)
        targets = [*filter(None, map(written, accesses))]
        watched = {}
        for op in accesses:
            pointer, access = operand(op, "ptr"), orderings.of(op)
            may_race = self.finds_races and any(origins.may_alias(pointer, target) for target in targets)
            is_known = origins.of(pointer) != {UNKNOWN} or access & (Access.ACQUIRES | Access.RELEASES)
            if is_known and (written(op) or may_race):
                watched[op] = access, _mask(op, access)

        self.monitor_slot, self.addresses_slot = len(body(kernel).args), len(body(kernel).args) + 1
        calls = _Calls(kernel, origins)
        for number, (op, (access, mask)) in enumerate(watched.items()):
            pointer, b = operand(op, "ptr"), Builder.at(op)
            size, arguments = types.size(tt.pointee(pointer.type)), origins.of(pointer) - {UNKNOWN}
            self.watches.append(Watch(tt.ACCESSES[op.name], position(op), arguments, size, bool(written(op))))
            self.largest_block = max(self.largest_block, types.count(pointer.type))
            if access & Access.RELEASES:
                calls.call(b, layout.GIVE_WAY, [])
            if written(op):
                calls.describe(b, pointer, mask, size)
                calls.check(b, layout.PREPARE, number)
            b.before = op.next_op
            if not written(op):  # Other programs run during a poll, and describe accesses of their own.
                calls.describe(b, pointer, mask, size)
            if self.finds_races:
                calls.check(b, layout.RECORD, number, int(access), size)
        calls.begin_programs()

    def watch_waits(self, module: ModuleOp, context: Context) -> None:
        """Makes a loop that would offer its core to other threads offer its turn to other programs."""
        (function,) = control.functions(module)
        for op in walk(function, "llvm.call"):
            if prop(op, "callee") == "sched_yield":
                b = Builder.at(op)
                slot = b.advance(body(function).args[0], Frame.SLOTS + self.monitor_slot * Slot.SIZE)
                b.op("llvm.call", [[b.value("ptr.load", [slot], ptr.POINTER)]], callee=layout.WAIT)
                replace(op, [])


def _mask(op: Operation, access: Access) -> Value:
    b = Builder.at(op)
    if op.name == "tt.load" and not access:
        return used_elements(b, op)
    return optional(op, "mask") or b.constant(1, types.like(operand(op, "ptr").type, types.i1))


class _Calls:
    def __init__(self, kernel: Operation, origins: Origins) -> None:
        self._kernel, self._origins, entry = kernel, OriginValues(origins), body(kernel)
        self._monitor = entry.insert_arg(types.i64, len(entry.args))
        self._addresses = entry.insert_arg(tt.pointer_to(types.i64), len(entry.args))
        control.update_function_type(kernel)
        control.mark_arguments(kernel, [len(entry.args) - 1], NO_ALIAS)
        self._strides = Strides(kernel)
        self._masks, self._unit_axes = Masks(kernel, self._strides), unit_axes(kernel)

    def call(self, b: Builder, name: str, words: Sequence[Index], *, has_result: bool = False) -> Sequence[Value]:
        arguments = [self._monitor, *(b.cast(word, types.i64) for word in words)]
        return b.op("llvm.call", [arguments], [types.i64] if has_result else [], callee=name).results

    def check(self, b: Builder, name: str, *words: Index) -> None:
        (may_go_on,) = self.call(b, name, words, has_result=True)
        b.op("tt.assert", [b.compare("ne", may_go_on, 0)], message=layout.STOPPED)

    def begin_programs(self) -> None:
        entry, requirements = body(self._kernel), walk(self._kernel, "rt.require")
        b = Builder(entry, requirements[-1].next_op if requirements else entry.first_op, self._kernel.location)
        number = b.constant(0, types.i64)
        for axis in "zyx":
            size, at = (b.value(f"tt.get_{name}", [], types.i32, axis=axis) for name in ("num_programs", "program_id"))
            number = b.add(b.mul(number, b.cast(size, types.i64)), b.cast(at, types.i64))
        self.check(b, layout.BEGIN, number)

    def describe(self, b: Builder, pointer: Value, mask: Value, size: int) -> None:
        origin = self._origins.of(pointer)
        if not types.is_tensor(pointer.type):
            self._strided(
                b, _tagged(b, _address(b, pointer), origin), size, [(b.cast(mask, types.i64, signed=False), 0)]
            )
            return
        form, shape = self._strides.of(pointer), types.shape(pointer.type)
        box = MaskBox() if constant(mask) else self._masks.of(mask)
        axes = [axis for axis, count in enumerate(shape) if axis == 0 or count > 1]
        is_box = isinstance(box, MaskBox) and all(limit.axis in (None, *axes) for limit in box.limits)
        if not (isinstance(form, Affine) and is_box and is_uniform(origin) and len(axes) <= layout.STRIDED_AXES):
            self._listed(b, pointer, b.select(mask, _tagged(b, _address(b, pointer), origin), 0), size)
            return
        assert form.base is not None and isinstance(box, MaskBox)
        first = b.add(_address(b, form.base), b.cast(b.mul(evaluate(b, form.offset), size), types.i64))
        extents = live_extents(b, box, shape)
        levels = [(extents[axis], b.mul(evaluate(b, form.strides[axis]), size)) for axis in reversed(axes)]
        self._strided(b, _tagged(b, first, uniform_element(b, origin)), size, levels)

    def _strided(self, b: Builder, first: Value, size: int, levels: Sequence[tuple[Index, Index]]) -> None:
        levels = [*levels, *[(1, 0)] * (layout.STRIDED_AXES - len(levels))]
        self.call(b, layout.STRIDED, [first, size, *(word for level in levels for word in level)])

    def _listed(self, b: Builder, pointer: Value, addresses: Value, size: int) -> None:
        """Stores the addresses with the axis along which they are likely to be neighbours innermost."""
        shape = types.shape(pointer.type)
        inner = max((axis for axis in self._unit_axes.get(pointer, ()) if shape[axis] > 1), default=len(shape) - 1)
        places, step = b.value("tt.splat", [self._addresses], types.tensor(shape, self._addresses.type)), 1
        for axis in sorted(range(len(shape)), key=lambda axis: (axis != inner, -axis)):
            offsets = b.mul(b.cast(indices_along(b, shape, axis), types.i64), step)
            places, step = b.value("tt.addptr", [places, offsets], places.type), step * shape[axis]
        b.op("tt.store", [places, addresses])
        self.call(b, layout.LISTED, [_address(b, self._addresses), size, step])


def _address(b: Builder, pointer: Value) -> Value:
    return b.convert("tt.ptr_to_int", pointer, types.i64)


def _tagged(b: Builder, address: Value, origin: Value) -> Value:
    tag = b.apply("arith.shli", b.add(b.cast(origin, types.i64), 1), layout.ADDRESS_BITS)
    return b.apply("arith.ori", b.apply("arith.andi", address, (1 << layout.ADDRESS_BITS) - 1), tag)
