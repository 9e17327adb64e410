"""Expands inline PTX into `arith` and `math` ops on whole blocks, which fuse like any others.

    tt.elementwise_inline_asm "shl.b32 $0, $1, 3;" %x      ->      arith.shli %x, 3

Only straight-line code on registers has a meaning without a GPU's threads and memory. `syntax` reads it, `machine`
holds the registers, and `integers`, `floats` and `conversions` have the instructions. With a `pack` above 1, each
group is that many neighbours along the last axis.
"""

from collections.abc import Sequence

from lowtide.dialects import tt, types
from lowtide.dialects.core import ModuleOp, Operation, Type, Value, position, walk
from lowtide.dialects.spec import prop
from lowtide.errors import Error, located
from lowtide.frontends.triton.to_linalg.ptx import conversions, floats, integers
from lowtide.frontends.triton.to_linalg.ptx.machine import Instruction, Machine, pack, unpack
from lowtide.frontends.triton.to_linalg.ptx.syntax import Declaration, Scope, Unsupported, statements
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[None]()
_WIDTHS = {"b": 1, "c": 8, "h": 16, "r": 32, "f": 32, "l": 64, "d": 64, "n": 64}
_WITHOUT_EFFECT = ("griddepcontrol", "prefetch")
"""Launches do not overlap, and a prefetch is only a hint."""


def expand_inline_ptx(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module, "tt.elementwise_inline_asm"), rules, None)


@rules.on("tt.elementwise_inline_asm")
def expand(b: Builder, op: Operation, _: None) -> Outcome:
    try:
        return _expand(b, op)
    except Unsupported as error:
        raise Error(located(position(op), f"cannot run this inline assembly: {error}")) from None


def _expand(b: Builder, op: Operation) -> list[Value]:
    group, block = prop(op, "packed_element"), op.results[0].type
    if group < 1 or group & group - 1 or types.count(block) % group:
        raise Unsupported(f"its pack of {group} does not divide its {types.count(block)} elements")
    lanes = block if group == 1 else types.tensor([types.count(block) // group], types.i1)
    inputs = []
    for value in op.operands:
        members, step = _deal(b, _bits(b, value), group), _per_register(value.type, group)
        inputs += [pack([Term(b, each) for each in members[at : at + step]]) for at in range(0, group, step)]
    counts = [group // _per_register(type, group) for type in op.result_types]
    machine = Machine(b, lanes)
    _bind(machine, prop(op, "constraints"), sum(counts), inputs)
    _run(machine, prop(op, "asm_string"))

    results, numbers = [], iter(range(sum(counts)))
    for type, count in zip(op.result_types, counts):
        bits, step = types.bits(type), group // count
        words = [machine.read(f"${next(numbers)}", bits * step) for _ in range(count)]
        whole = _collect(b, [part.value for word in words for part in unpack(word, step)], types.count(block))
        whole = whole if group == 1 else _reshape(b, whole, types.shape(block))
        results.append(
            b.convert("tt.int_to_ptr" if tt.is_pointer(type) else "arith.bitcast", whole, types.element(type))
        )
    return results


def _bind(machine: Machine, constraints: str, outputs: int, inputs: Sequence[Term]) -> None:
    """Declares a register for each operand, and fills the inputs."""
    letters = [each.strip().lstrip("=&") for each in constraints.split(",") if not each.strip().startswith("~")]
    if len(letters) != outputs + len(inputs):
        raise Unsupported(f"it has {len(letters)} constraints for {outputs} outputs and {len(inputs)} inputs")
    for number, letter in enumerate(letters):
        name = f"${number}"
        if letter.isdecimal() and int(letter) < outputs <= number:
            machine.alias(name, f"${letter}")
        elif letter in _WIDTHS:
            machine.declare(name, _WIDTHS[letter])
        else:
            raise Unsupported(f"the constraint '{letter}' is not one of PTX's")
        if number >= outputs:
            machine.write(name, inputs[number - outputs])


def _run(machine: Machine, text: str) -> None:
    for statement in statements(text):
        if isinstance(statement, Scope):
            machine.change_scope(statement)
        elif isinstance(statement, Declaration):
            machine.declare(*statement)
        else:
            try:
                _execute(Instruction(machine, statement))
            except Unsupported as error:
                raise Unsupported(f"in '{statement.text}', {error}") from None


def _execute(instruction: Instruction) -> None:
    name = instruction.name
    if name in _WITHOUT_EFFECT:
        return
    is_float = bool(instruction.kinds) and instruction.kinds[-1].is_float
    tables = (conversions.INSTRUCTIONS, floats.INSTRUCTIONS if is_float else integers.INSTRUCTIONS)
    run = next((table[name] for table in tables if name in table), None)
    if run is None:
        raise Unsupported(f"the instruction {instruction.opcode} is not supported")
    run(instruction)
    instruction.finish()


def _per_register(type: Type, group: int) -> int:
    return min(max(32 // types.bits(type), 1), group)


def _bits(b: Builder, value: Value) -> Value:
    return b.convert("tt.ptr_to_int", value, types.i64) if tt.is_pointer(value.type) else Term(b, value).bits().value


def _reshape(b: Builder, x: Value, shape: Sequence[int]) -> Value:
    if types.shape(x.type) == tuple(shape):
        return x
    return b.value("tt.reshape", [x], types.tensor(shape, types.element(x.type)))


def _deal(b: Builder, x: Value, group: int) -> list[Value]:
    """Returns the first element of each group, then the second of each, and so on."""
    if group == 1:
        return [x]
    count = types.count(x.type)
    half = types.tensor([count // 2], types.element(x.type))
    even, odd = (
        _deal(b, each, group // 2) for each in b.op("tt.split", [_reshape(b, x, [count // 2, 2])], [half] * 2).results
    )
    return [member for pair in zip(even, odd) for member in pair]


def _collect(b: Builder, members: Sequence[Value], count: int) -> Value:
    """Undoes `_deal` for a block of `count` elements."""
    if len(members) == 1:
        return members[0]
    halves = [_collect(b, members[first::2], count // 2) for first in (0, 1)]
    return _reshape(
        b, b.value("tt.join", halves, types.tensor([count // 2, 2], types.element(halves[0].type))), [count]
    )
