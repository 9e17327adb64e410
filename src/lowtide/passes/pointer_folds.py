"""Polygeist's folds, which recover array accesses from C's pointer arithmetic.

%q = llvm.getelementptr %p[%i] : f32
memref.load (pointer2memref %q)[%j]      ->   memref.load (pointer2memref %p)[%j + %i]
"""

from dataclasses import dataclass
from functools import reduce
from math import gcd

from lowtide.dialects import control, llvm, llvm_types, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import AffineExpr, AffineMap, BlockArgument, ModuleOp, Operation, Type, Value, producer
from lowtide.dialects.spec import operand, operand_groups, prop, set_prop
from lowtide.passes import canonicalize
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.greedy import apply_greedily
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules

TO_MEMREF, TO_POINTER, GEP = "polygeist.pointer2memref", "polygeist.memref2pointer", "llvm.getelementptr"
rules = Rules[None](canonicalize.rules)


def canonicalize_pointers(module: ModuleOp, context: Context) -> None:
    apply_greedily(module, rules, None)
    canonicalize.gather_constants(module, context)


def _number(value: Value | int) -> int | None:
    op = None if isinstance(value, int) else producer(value, "llvm.mlir.constant")
    return int(prop(op, "value").value.data) if op and not types.is_shaped(op.results[0].type) else constant_int(value)


@rules.on(TO_MEMREF)
def view_of_pointer(b: Builder, op: Operation, state: None) -> Outcome:
    inner, type = producer(operand(op, "source")), op.results[0].type
    if inner is None or not inner.operands:
        return Declined("its pointer comes from nothing that it can look through")
    source, *_ = inner.operands
    if inner.name == TO_POINTER:
        if not (types.has_identity_layout(source.type) and types.has_identity_layout(type)):
            return Declined("the pointer includes an offset that a cast would add again")
        is_valid = types.can_cast(source.type, type)
        return b.value("memref.cast", [source], type) if is_valid else Declined("no cast joins the two types")
    stays = inner.name == GEP and all(_number(index) == 0 for index in llvm.indices(inner))
    if (stays or inner.name in ("llvm.bitcast", "llvm.addrspacecast")) and isinstance(
        source.type, llvm_types.PointerType
    ):
        return b.value(TO_MEMREF, [source], type)
    return Declined("its pointer has moved")


@rules.on(TO_POINTER)
def pointer_of_view(b: Builder, op: Operation, _: None) -> Outcome:
    inner, type = producer(operand(op, "source"), TO_MEMREF, "memref.cast"), op.results[0].type
    if inner and inner.name == "memref.cast" and types.is_shaped(operand(inner, "source").type):
        return b.value(TO_POINTER, inner.operands, type)
    if not inner or inner.name != TO_MEMREF or not types.has_identity_layout(operand(op, "source").type):
        return Declined("its memref is not a plain view of a pointer")
    return (
        operand(inner, "source")
        if operand(inner, "source").type == type
        else b.value("llvm.addrspacecast", inner.operands, type)
    )


@rules.on("memref.cast")
def cast_of_view(b: Builder, op: Operation, _: None) -> Outcome:
    inner, source, type = producer(operand(op, "source"), TO_MEMREF), operand(op, "source").type, op.results[0].type
    if not inner or not types.has_identity_layout(source) or not types.has_identity_layout(type):
        return Declined("it is not a cast of a plain view of a pointer")
    if types.DYNAMIC in types.shape(type)[1:]:
        return Declined("the strides would be lost")
    return b.value(TO_MEMREF, inner.operands, type)


@dataclass(frozen=True)
class PointerOffset:
    """A pointer, written as `base` plus `bytes` plus the sum of each index times its step in bytes."""

    base: Value
    bytes: int
    steps: dict[Value, int]

    def is_multiple_of(self, size: int) -> bool:
        return self.bytes % size == 0 and all(step * _factor(x) % size == 0 for x, step in self.steps.items())


def _factor(index: Value, depth: int = 4) -> int:
    """Returns a power of two that divides the index. No other factor survives overflow."""
    if (number := _number(index)) is not None:
        return gcd(number, 1 << 16)
    op = producer(index) if depth else None
    kind = op.name.partition(".")[2].rstrip("i") if op else ""
    if op is None or kind not in ("mul", "shl", "add", "sub", "exts", "sext", "index_cast"):
        return 1
    factors = [_factor(each, depth - 1) for each in op.operands]
    if kind == "shl":
        return factors[0] << min(max(_number(operand(op, "rhs")) or 0, 0), 16)
    return factors[0] * factors[1] if kind == "mul" else min(factors)


def _is_flat(type: Type) -> bool:
    scalar = type.data[1] if isinstance(type, llvm_types.ArrayType) else type
    return not types.is_shaped(scalar) and (
        types.is_integer(scalar) or types.is_float(scalar) or llvm_types.is_pointer(scalar)
    )


def offsets_from_bases(pointer: Value) -> list[PointerOffset]:
    """Returns the pointer's offset from itself, then from each earlier pointer in its chain of single-index GEPs."""
    found = [offset := PointerOffset(pointer, 0, {})]
    while (gep := producer(offset.base, GEP)) and len(llvm.indices(gep)) == 1 and _is_flat(prop(gep, "elem_type")):
        (index,), step = llvm.indices(gep), llvm_types.allocation_size(prop(gep, "elem_type"))
        number, steps = _number(index), dict(offset.steps)
        if number is None and isinstance(index, Value):
            steps[index] = steps.get(index, 0) + step
        found.append(offset := PointerOffset(operand(gep, "base"), offset.bytes + (number or 0) * step, steps))
    return found


def foldable_offset(pointer: Value, size: int) -> PointerOffset | None:
    """Returns the offset from the earliest base that is known to be a whole number of elements away, if there is one.

    A negative constant does not count, since it would be a subscript outside the memref.
    """
    earliest_first = reversed(offsets_from_bases(pointer)[1:])
    return next((x for x in earliest_first if x.is_multiple_of(size) and (x.steps or x.bytes >= 0)), None)


def variable_part(b: Builder, offset: PointerOffset, size: int) -> Value:
    """Returns the offset without its constant, in elements. The bytes are summed before the one, exact, division."""
    unit = gcd(size, *offset.steps.values())
    terms = (b.mul(b.index(index), step // unit) for index, step in reversed(offset.steps.items()))
    return b.div(reduce(b.add, terms, b.index(0)), size // unit)


def _affine_source(index: Value) -> Value | None:
    """Returns the induction variable or function argument that a GEP's index is cast from, or None."""
    if cast := producer(index, "arith.index_cast"):
        source = operand(cast, "x")
        owner = source.block.parent_op() if isinstance(source, BlockArgument) else None
        if owner and types.bits(index.type) == 64 and types.is_index(source.type):
            return source if owner.name in ("affine.for", *control.FUNCTIONS) else None
    return None


@rules.on("memref.load", "memref.store", "affine.load", "affine.store")
def absorb_steps(b: Builder, op: Operation, _: None) -> Outcome:
    groups = operand_groups(op)
    (memref,), stored = groups["memref"], groups.get("value", ())
    view, element = producer(memref, TO_MEMREF), types.element(memref.type)
    if not view or len(types.shape(memref.type)) != 1 or not types.has_identity_layout(memref.type):
        return Declined("it is not an access to a plain array behind a pointer")
    size = llvm_types.allocation_size(element)
    if (offset := foldable_offset(operand(view, "source"), size)) is None:
        return Declined("its pointer is not known to have moved by whole elements")
    array = b.value(TO_MEMREF, [offset.base], types.plain_memref([types.DYNAMIC], element, memref.type))
    indices, shift = list(groups["indices"]), offset.bytes // size
    if map := prop(op, "map"):
        sources = {index: _affine_source(index) for index in offset.steps}
        if all(sources.values()) and not any(step % size for step in offset.steps.values()):
            added = (
                AffineExpr.dimension(map.num_dims + n) * (step // size) for n, step in enumerate(offset.steps.values())
            )
            subscript = reduce(AffineExpr.__add__, added, map.results[0]) + shift
            indices[map.num_dims : map.num_dims] = filter(None, sources.values())
            set_prop(op, "map", AffineMap(map.num_dims + len(sources), map.num_symbols, (subscript,)))
            op.operands = [*stored, array, *indices]
            return CHANGED
        indices = [b.value("affine.apply", [indices], types.index, map=map)]
    at = b.add(variable_part(b, offset, size), b.add(indices[0], shift))
    if map:
        return b.op(op.name.replace("affine", "memref"), [stored, array, at], op.result_types).results
    op.operands = [*stored, array, at]
    return CHANGED
