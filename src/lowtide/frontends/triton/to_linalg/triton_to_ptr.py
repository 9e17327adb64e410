"""These rules of `triton_to_linalg` convert pointers and accesses. Gather and scatter handle any address."""

from lowtide.dialects import tt, types
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.spec import operand, optional, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Outcome, Rules

rules = Rules[Conversion]()

_ORDERINGS = {"relaxed": "monotonic"}
_ATOMICS = {"and": "_and", "or": "_or", "xor": "_xor", "exch": "xchg"}


@rules.on("tt.addptr")
def add_offset(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    pointer, offset = conversion.operands(b, op)
    return b.advance(pointer, b.mul(b.cast(offset, types.i64), types.size(tt.pointee(op.results[0].type))))


@rules.on("tt.bitcast")
def bitcast(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return b.value("arith.bitcast", conversion.operands(b, op), conversion.result_type(op))


@rules.on("tt.ptr_to_int", "tt.int_to_ptr")
def address(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    name = "rt.to_address" if op.name == "tt.ptr_to_int" else "rt.from_address"
    return b.value(name, conversion.operands(b, op), conversion.result_type(op))


def _mask(b: Builder, op: Operation) -> Value:
    return optional(op, "mask") or b.constant(1, types.like(operand(op, "ptr").type, types.i1))


def _hinted(new: Operation, old: Operation) -> Outcome:
    new.attributes = old.attributes
    return new.results


@rules.on("tt.load")
def load(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    pointer, type, other = conversion.operand(b, operand(op, "ptr")), conversion.result_type(op), optional(op, "other")
    operands = [pointer, _mask(b, op), conversion.operand(b, other) if other else b.zero(type)]
    return _hinted(b.op("ptr.gather", operands, [type], volatile_=prop(op, "isVolatile") or None), op)


@rules.on("tt.store")
def store(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    pointer, value, *_ = conversion.operands(b, op)
    return _hinted(b.op("ptr.scatter", [value, pointer, _mask(b, op)]), op)


def _ordering(op: Operation) -> str:
    semantics: str = prop(op, "sem")
    return _ORDERINGS.get(semantics, semantics)


@rules.on("tt.atomic_rmw")
def atomic_update(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (pointer, value, *_), kind = conversion.operands(b, op), prop(op, "atomic_rmw_op")
    operands = [pointer, value, _mask(b, op)]
    return _hinted(
        b.op("rt.atomic_rmw", operands, [value.type], operation=_ATOMICS.get(kind, kind), ordering=_ordering(op)), op
    )


@rules.on("tt.atomic_load", "tt.atomic_store")
def atomic_access(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    names = ("ptr",) if op.name == "tt.atomic_load" else ("ptr", "value")
    operands = [*(conversion.operand(b, operand(op, name)) for name in names), _mask(b, op)]
    return _hinted(b.op(op.name.replace("tt.", "rt."), operands, op.result_types, ordering=_ordering(op)), op)


@rules.on("tt.atomic_poll")
def poll(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    pointer, expected, *timeout = conversion.operands(b, op)
    deadline = [b.add(b.value("rt.clock", [], types.i64), b.apply("arith.minui", each, 1 << 62)) for each in timeout]
    return _hinted(b.op("rt.atomic_poll", [pointer, expected, deadline], op.result_types, ordering=_ordering(op)), op)


@rules.on("tt.atomic_cas")
def compare_and_swap(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return _hinted(b.op("rt.atomic_cas", conversion.operands(b, op), op.result_types, ordering=_ordering(op)), op)


@rules.on("gpu.barrier", "ttg.barrier")
def barrier(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """One thread runs a whole program, so only the order of its accesses is left to keep."""
    b.op("llvm.fence", ordering="acq_rel")
    return []
