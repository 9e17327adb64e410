"""These rules turn memrefs into descriptors, for programs whose memrefs cross functions and blocks."""

from collections.abc import Sequence
from functools import reduce
from itertools import accumulate

from lowtide.codegen.to_llvm import descriptors
from lowtide.codegen.to_llvm.descriptors import ALIGNED, ALLOCATED, extract, has_descriptor
from lowtide.dialects import control, llvm, llvm_types, memref, ptr, types
from lowtide.dialects.core import Operation, Region, Type, Value, ancestors, body
from lowtide.dialects.spec import Index, operand, prop
from lowtide.rewrite.addressing import ACCESSES, VIEWS, Layout
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rule, Rules
from lowtide.target import CACHE_LINE

rules = Rules[Conversion]()


def as_descriptor(type: Type) -> Type | None:
    return descriptors.descriptor_type(type) if has_descriptor(type) else None


def _strided(rule: Rule[Conversion]) -> Rule[Conversion]:
    def guarded(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
        for value in (*op.operands, *op.results):
            if types.is_memref(value.type) and not has_descriptor(value.type):
                return Declined(f"{value.type} is not ranked and strided")
        return rule(b, op, conversion)

    return guarded


def _layout(b: Builder, conversion: Conversion, value: Value) -> Layout:
    whole, rank = conversion.operand(b, value), len(types.shape(value.type))
    listed = descriptors.numbers(value.type).items()
    offset, *rest = (b.index(extract(b, whole, place)) if known is None else known for place, known in listed)
    return Layout(b.unrealized_cast(extract(b, whole, (ALIGNED,)), ptr.POINTER), offset, rest[rank:], rest[:rank])


def _describe(b: Builder, type: Type, layout: Layout, allocated: Value | None = None) -> Value:
    base = b.unrealized_cast(layout.base, llvm.POINTER)
    fields = [allocated or base, base, layout.offset, *layout.sizes, *layout.strides]
    return descriptors.assemble(b, descriptors.descriptor_type(type), zip(descriptors.places(type), fields))


def _row_major(b: Builder, base: Value, sizes: Sequence[Index]) -> Layout:
    return Layout(base, 0, [*accumulate(reversed(sizes[1:]), b.mul, initial=b.index(1))][::-1][: len(sizes)], sizes)


def _call_libc(b: Builder, op: Operation, name: str, arguments: Sequence[Value], results: Sequence[Type]) -> Operation:
    top = body(next(each for each in ancestors(op) if each.name == "builtin.module"))
    if not any(each.name in control.FUNCTIONS and prop(each, "sym_name") == name for each in top.ops):
        type = types.function([value.type for value in arguments], results)
        Builder(top, top.first_op, op.location).op("llvm.func", sym_name=name, function_type=type).add_region(Region())
    return b.op("llvm.call", [arguments], results, callee=name)


@rules.on(*ACCESSES)
@_strided
def access(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return _layout(b, conversion, operand(op, "memref")).access(b, op)


@rules.on(*VIEWS)
@_strided
def view(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    source = operand(op, "source")
    allocated = extract(b, conversion.operand(b, source), (ALLOCATED,))
    return _describe(b, op.results[0].type, _layout(b, conversion, source).through(b, op), allocated)


@rules.on("memref.assume_alignment")
def hint(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return conversion.operands(b, op)


@rules.on("memref.dim")
@_strided
def size(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    result = b.index(0)
    for axis, extent in enumerate(_layout(b, conversion, operand(op, "source")).sizes):
        result = b.select(b.compare("eq", operand(op, "axis"), axis), extent, result)
    return result


@rules.on("memref.extract_strided_metadata")
@_strided
def metadata(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    layout = _layout(b, conversion, operand(op, "source"))
    buffer = _describe(
        b, op.results[0].type, Layout(layout.base), extract(b, conversion.operands(b, op)[0], (ALLOCATED,))
    )
    return [buffer, *map(b.index, (layout.offset, *layout.sizes, *layout.strides))]


@rules.on("memref.alloc", "memref.alloca")
def allocate(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    type, dynamic = op.results[0].type, iter(op.operands)
    if not types.has_identity_layout(type):
        return Declined("only a memref in row-major order can be allocated")
    sizes = [next(dynamic) if n == types.DYNAMIC else n for n in types.shape(type)]
    bytes = b.cast(reduce(b.mul, sizes, b.index(llvm_types.allocation_size(types.element(type)))), types.i64)
    alignment = max(prop(op, "alignment", 1), CACHE_LINE)
    if op.name == "memref.alloca":
        base = b.value("llvm.alloca", [bytes], llvm.POINTER, elem_type=types.i8, alignment=alignment)
    else:
        whole = b.apply("arith.andi", b.add(bytes, alignment - 1), -alignment)
        base = _call_libc(b, op, "aligned_alloc", [b.constant(alignment, types.i64), whole], [llvm.POINTER]).results[0]
    return _describe(b, type, _row_major(b, base, sizes))


@rules.on("memref.dealloc")
@_strided
def free(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    return _call_libc(b, op, "free", [extract(b, conversion.operands(b, op)[0], (ALLOCATED,))], []).results


@rules.on("memref.copy")
@_strided
def copy(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    source, target = op.operands
    with b.loops(_layout(b, conversion, source).sizes) as at:
        b.store(b.load(source, at), target, at)
    return []


@rules.on("memref.global")
def global_(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    memory, value = prop(op, "type"), memref.initial_value(op)
    type = conversion.convert(types.element(memory))
    for extent in reversed(types.shape(memory)):
        type = llvm_types.array(extent, type)
    is_private = prop(op, "sym_visibility") == "private" and "initial_value" in op.properties
    kept = {name: prop(op, name) for name in ("sym_name", "constant", "alignment")}
    linkage = (
        "private" if is_private else "common" if value is None and "initial_value" in op.properties else "external"
    )
    b.op("llvm.mlir.global", global_type=type, value=value, linkage=linkage, addr_space=0, **kept).add_region(Region())
    return []


@rules.on("memref.get_global")
def get_global(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    base, type = b.value("llvm.mlir.addressof", [], llvm.POINTER, global_name=prop(op, "name")), op.results[0].type
    return _describe(b, type, _row_major(b, base, types.shape(type)))


@rules.on("polygeist.memref2pointer")
@_strided
def first_element(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    first = b.unrealized_cast(
        _layout(b, conversion, operand(op, "source")).address(b, operand(op, "source").type, []), llvm.POINTER
    )
    return first if first.type == op.results[0].type else b.value("llvm.addrspacecast", [first], op.results[0].type)


@rules.on("polygeist.pointer2memref")
def array(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    (base,), type = conversion.operands(b, op), op.results[0].type
    if not has_descriptor(type) or None in types.strides(type) or types.offset(type) is None:
        return Declined("a pointer does not say what its dynamic strides or offset are")
    base = base if base.type == llvm.POINTER else b.value("llvm.addrspacecast", [base], llvm.POINTER)
    sizes = [-1 if n == types.DYNAMIC else n for n in types.shape(type)]  # Nor does it know its length.
    return _describe(b, type, Layout(base, types.offset(type) or 0, [n or 0 for n in types.strides(type)], sizes))
