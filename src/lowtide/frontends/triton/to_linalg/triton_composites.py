"""These rules of `triton_to_linalg` convert the ops that become several others."""

import math
from functools import partial

from lowtide.dialects import ptr, types
from lowtide.dialects.core import Operation, Type, Value, body
from lowtide.dialects.spec import operand, optional, prop
from lowtide.frontends.triton.to_linalg import triton_combiners
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion
from lowtide.rewrite.rules import Declined, Outcome, Rules
from lowtide.rewrite.static_tensors import generate, loop_index, rearrange, reshape, swap_last_axes
from lowtide.rewrite.terms import Term

rules = Rules[Conversion](triton_combiners.rules)


@rules.on("tt.histogram")
def histogram(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    values, mask = operand(op, "x"), optional(op, "mask")
    return b.value("linalg_ext.histogram", [b.select(mask, values, -1) if mask else values], op.results[0].type)


@rules.on("tt.map_elementwise")
def map_elementwise(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """A function that takes a pack of elements gets the same one in every place, since any grouping is allowed."""
    pack, loops = prop(op, "pack"), range(len(types.shape(op.results[0].type)))
    inputs = [(each, loops) for each in conversion.operands(b, op)]

    def element(result: int, *scalars: Value) -> Value:
        arguments = [b.unrealized_cast(scalars[each.index // pack], each.type) for each in body(op).args]
        return conversion.operand(b, b.inline(body(op), arguments)[result * pack])

    results = [generate(b, conversion.convert(r.type), inputs, partial(element, r.index)) for r in op.results]
    for result in results:
        assert isinstance(result.owner, Operation)
        conversion.run(result.owner)
    return results


def _spread_out(b: Builder, x: Value, axis: int, copies: int) -> Value:
    """Broadcasts a tensor along a new axis that follows `axis`."""
    shape = types.shape(x.type)
    axes: list[int | None] = [*range(axis + 1), None, *range(axis + 1, len(shape))]
    return rearrange(b, x, [*shape[: axis + 1], copies, *shape[axis + 1 :]], axes)


def _unpack_fp4(b: Builder, x: Value, axis: int) -> Value:
    """Unpacks two E2M1 numbers from each byte, the low half first."""
    shape = list(types.shape(x.type))
    pairs = _spread_out(b, x, axis, 2)

    def decode(byte: Value) -> Value:
        code = Term(b, byte).cast(types.i32) >> Term(b, loop_index(b, axis + 1)).cast(types.i32) * 4
        size = code & 7
        bits = (size < 2).choose(size * 0x3F000000, (size << 22) + 0x3F000000)  # 0x3F000000 is 0.5.
        return (bits | (code & 8) << 28).bitcast(types.f32).value

    decoded = generate(b, types.like(pairs.type, types.f32), [(pairs, range(len(shape) + 1))], decode)
    shape[axis] *= 2
    return reshape(b, decoded, shape)


def _scaled_operand(b: Builder, op: Operation, side: str, narrow: Type) -> Value:
    """Returns an operand of `tt.dot_scaled` unpacked and multiplied by its scale."""
    x, scale = operand(op, side), optional(op, f"{side}_scale")
    last = len(types.shape(x.type)) - 1
    depth, other = (last, last - 1) if side == "a" else (last - 1, last)
    if prop(op, f"{side}_elem_type") == "e2m1":
        x = _unpack_fp4(b, x, depth if prop(op, f"{'l' if side == 'a' else 'r'}hs_k_pack", True) else other)
    else:
        x = b.convert("arith.extf", x, types.f32)
    if scale:
        factor = Term(b, scale if side == "a" else swap_last_axes(b, scale))
        if types.is_float(scale.type):
            factor = factor.convert("arith.extf", types.f32)
        else:  # E8M0: an exponent alone.
            exponent = factor.cast(types.i32, signed=False)
            factor = exponent.equals(255).choose(math.nan, (exponent << 23).bitcast(types.f32))
        shape = types.shape(x.type)
        x = b.mul(
            x, reshape(b, _spread_out(b, factor.value, depth, shape[depth] // types.shape(factor.type)[depth]), shape)
        )
    return b.convert("arith.truncf", x, narrow)


@rules.on("tt.dot_scaled")
def dot_scaled(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Scales the operands in 16 bits and then multiplies them, as a GPU without the instruction does."""
    formats = {prop(op, "a_elem_type"), prop(op, "b_elem_type")}
    if formats & {"e2m3", "e3m2"}:
        return Declined("6-bit floats are not supported")
    operands = [_scaled_operand(b, op, side, types.f16 if "fp16" in formats else types.bf16) for side in "ab"]
    return b.value("linalg_ext.matmul", [*operands, operand(op, "c")], op.results[0].type)


def _printable(b: Builder, value: Value, is_signed: bool, as_hex: bool) -> tuple[str, Value]:
    """Returns a `printf` conversion, and the value in the type that it takes."""
    if ptr.is_pointer(value.type):
        return "0x%llx", b.convert("rt.to_address", value, types.i64)
    if types.is_float(value.type):
        wide = value if types.bits(value.type) == 64 else b.convert("arith.extf", value, types.f64)
        digits = 17 if wide is value else 9  # These tell any two values apart.
        return "%a" if as_hex else f"%.{digits}g", wide
    is_signed = is_signed and not as_hex and not types.is_bool(value.type)
    conversion = f"0x%0{types.bits(value.type) // 4}llx" if as_hex else "%lld" if is_signed else "%llu"
    return conversion, b.cast(value, types.i64, signed=is_signed)


@rules.on("tt.print")
def print_(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Prints a line for each element, as Triton does on a GPU, but with floats in full."""
    prefix = prop(op, "prefix").replace("%", "%%")
    program = [b.value("rt.program_id", [], types.i32, axis=axis) for axis in range(3)]
    if not op.operands:
        b.op("rt.print", [program], format=f"pid (%d, %d, %d) {prefix}\n")
    for n, value in enumerate(conversion.operands(b, op)):
        shape = types.shape(value.type)
        indices = [
            generate(b, types.like(value.type, types.index), [], partial(loop_index, b, a)) for a in range(len(shape))
        ]
        place = ", ".join(f"%{len(str(size - 1))}lld" for size in shape)
        label = f"(operand {n}) " if len(op.operands) > 1 else ""
        conversion_text, shown = _printable(b, value, prop(op, "isSigned")[n], prop(op, "hex"))
        line = f"pid (%d, %d, %d) idx ({place}){prefix}{label}{conversion_text}\n"
        ptr.set_unit_axis(b.op("rt.print", [[*program, *indices, shown]], format=line), len(shape) - 1)
    return []


@rules.on("tt.grid_dependency_wait", "tt.grid_dependency_launch_dependents")
def grid_dependency(b: Builder, op: Operation, conversion: Conversion) -> Outcome:
    """Launches do not overlap, so there is nothing to wait for."""
    return []
