"""The LLVM instructions for each op that reaches the back end.

LLVM calls some results poison where `arith` gives a value. Poison in an address could make a bounds
check vanish, so those ops are guarded or frozen here.
"""

from collections.abc import Callable, Sequence

from lowtide.backend.function import LIKELY, FunctionWriter, Instruction
from lowtide.backend.spelling import literal, overload, type_name
from lowtide.dialects import llvm_module, types
from lowtide.dialects.arith import DIVISIONS, constant
from lowtide.dialects.core import Operation, Value
from lowtide.dialects.math import TRANSCENDENTAL
from lowtide.dialects.spec import mixed, prop

INSTRUCTIONS: dict[str, Instruction] = {}


def writes(*names: str) -> Callable[[Instruction], Instruction]:
    def add(instruction: Instruction) -> Instruction:
        INSTRUCTIONS.update(dict.fromkeys(names, instruction))
        return instruction

    return add


_ARITHMETIC = llvm_module.instructions(llvm_module.WRAPPING, llvm_module.BINARY, llvm_module.FLOAT)
_DIVISIONS = {f"arith.{name}": _ARITHMETIC[f"arith.{name}"] for name in DIVISIONS}
_SHIFTS = {op: name for op, name in _ARITHMETIC.items() if "sh" in name}
_BINARY = {op: name for op, name in _ARITHMETIC.items() if op not in (*_DIVISIONS, *_SHIFTS, "arith.remf")}
_CASTS = (
    llvm_module.instructions(llvm_module.CASTS)
    | {op: op.partition(".")[2] for op in ("arith.bitcast", "vector.bitcast", "llvm.ptrtoint", "llvm.inttoptr")}
    | {"arith.index_cast": "sext", "arith.index_castui": "zext"}
)
_INTRINSICS = {
    op: name for op, name in llvm_module.instructions(llvm_module.INTRINSICS).items() if op not in TRANSCENDENTAL
} | {"math.absi": "abs", "math.ctlz": "ctlz", "math.cttz": "cttz", "llvm.intr.fmuladd": "fmuladd"}


def _arguments(w: FunctionWriter, values: Sequence[Value]) -> list[tuple[str, str]]:
    return [(type_name(value.type), w.name(value)) for value in values]


def _select(w: FunctionWriter, like: Value, condition: str, yes: str, no: str) -> str:
    type = type_name(like.type)
    return w.compute(f"select {type_name(types.like(like.type, types.i1))} {condition}, {type} {yes}, {type} {no}")


@writes("ub.poison")
def anything(w: FunctionWriter, op: Operation) -> str:
    return "zeroinitializer"


@writes(*_BINARY)
def binary(w: FunctionWriter, op: Operation) -> str:
    flags = " contract" if "contract" in prop(op, "fastmath", ()) else ""
    return w.compute(f"{_BINARY[op.name]}{flags} {w.typed(op.operands[0])}, {w.name(op.operands[1])}")


@writes("arith.negf")
def negate(w: FunctionWriter, op: Operation) -> str:
    return w.compute(f"fneg {w.typed(op.operands[0])}")


@writes(*_DIVISIONS)
def divide(w: FunctionWriter, op: Operation) -> str:
    """Writes an integer division that cannot trap: it divides by 1 in place of 0 or -1, and negates the
    result for -1.
    """
    (x, y), instruction = op.operands, _DIVISIONS[op.name]
    type, zero, one = type_name(x.type), literal(0, x.type), literal(1, x.type)
    if constant(y) not in (None, 0, -1):
        return w.compute(f"{instruction} {w.typed(x)}, {w.name(y)}")
    if instruction[0] == "u":
        traps = w.compute(f"icmp eq {w.typed(y)}, {zero}")
    else:
        traps = w.compute(f"icmp ule {type} {w.compute(f'add {w.typed(y)}, {one}')}, {one}")
    result = w.compute(f"{instruction} {w.typed(x)}, {_select(w, y, traps, one, w.name(y))}")
    if instruction != "sdiv":
        return result
    is_minus_one = w.compute(f"icmp eq {w.typed(y)}, {literal(-1, x.type)}")
    return _select(w, x, is_minus_one, w.compute(f"sub {type} {zero}, {w.name(x)}"), result)


@writes(*_SHIFTS)
def shift(w: FunctionWriter, op: Operation) -> str:
    (x, amount), instruction = op.operands, _SHIFTS[op.name]
    if constant(amount) in range(types.bits(x.type)):
        return w.compute(f"{instruction} {w.typed(x)}, {w.name(amount)}")
    last = literal(types.bits(x.type) - 1, x.type)
    fits = w.compute(f"icmp ule {w.typed(amount)}, {last}")
    if instruction == "ashr":
        return w.compute(f"ashr {w.typed(x)}, {_select(w, x, fits, w.name(amount), last)}")
    return _select(w, x, fits, w.compute(f"{instruction} {w.typed(x)}, {w.name(amount)}"), literal(0, x.type))


@writes(*_CASTS)
def cast(w: FunctionWriter, op: Operation) -> str:
    source, to, instruction = op.operands[0], op.results[0].type, _CASTS[op.name]
    if type_name(source.type) == type_name(to):
        return w.name(source)
    if "index_cast" in op.name and types.bits(source.type) > types.bits(to):
        instruction = "trunc"
    result = w.compute(f"{instruction} {w.typed(source)} to {type_name(to)}")
    return w.compute(f"freeze {type_name(to)} {result}") if instruction.startswith("fpto") else result


@writes(*_INTRINSICS)
def intrinsic(w: FunctionWriter, op: Operation) -> str | None:
    name, type = _INTRINSICS[op.name], op.results[0].type
    never_poison = [("i1", "false")] if name in ("abs", "ctlz", "cttz") else []
    return w.call(f"llvm.{name}.{overload(type)}", type, _arguments(w, op.operands) + never_poison)


@writes("arith.cmpi", "arith.cmpf")
def compare(w: FunctionWriter, op: Operation) -> str:
    return w.compute(f"{op.name[-1]}cmp {prop(op, 'predicate')} {w.typed(op.operands[0])}, {w.name(op.operands[1])}")


@writes("arith.select")
def select(w: FunctionWriter, op: Operation) -> str:
    return w.compute(f"select {w.typed(*op.operands)}")


def _lanes(type: str, numbers: Sequence[int]) -> str:
    return f"<{', '.join(f'{type} {number}' for number in numbers)}>"


@writes("vector.broadcast")
def broadcast(w: FunctionWriter, op: Operation) -> str:
    type = op.results[0].type
    name, first = (
        type_name(type),
        w.compute(f"insertelement {type_name(type)} poison, {w.typed(op.operands[0])}, i32 0"),
    )
    return w.compute(f"shufflevector {name} {first}, {name} poison, <{types.count(type)} x i32> zeroinitializer")


@writes("vector.step")
def step(w: FunctionWriter, op: Operation) -> str:
    type = op.results[0].type
    return _lanes(type_name(types.element(type)), range(types.count(type)))


@writes("vector.shuffle")
def shuffle(w: FunctionWriter, op: Operation) -> str:
    lanes = prop(op, "mask")
    return w.compute(f"shufflevector {w.typed(*op.operands)}, <{len(lanes)} x i32> {_lanes('i32', lanes)}")


@writes("vector.extract", "vector.insert")
def element(w: FunctionWriter, op: Operation) -> str:
    (position,), kind = mixed(op, "position"), op.name.removeprefix("vector.")
    operands = [op.operands[0]] if kind == "extract" else [op.operands[1], op.operands[0]]
    return w.compute(
        f"{kind}element {w.typed(*operands)}, i64 {position if isinstance(position, int) else w.name(position)}"
    )


@writes("vector.reduction")
def reduction(w: FunctionWriter, op: Operation) -> str | None:
    kind = {"and": "and", "or": "or", "maxui": "umax"}[prop(op, "kind")]
    name = f"llvm.vector.reduce.{kind}.{overload(op.operands[0].type)}"
    return w.call(name, op.results[0].type, _arguments(w, op.operands))


def _access(op: Operation, operands: str) -> str:
    ordering = prop(op, "ordering", "")
    kind = ("atomic " if ordering else "") + ("volatile " if prop(op, "volatile_") else "")
    return f"{op.name.removeprefix('llvm.')} {kind}{operands} {ordering}, align {prop(op, 'alignment')}"


@writes("llvm.load")
def load(w: FunctionWriter, op: Operation) -> str:
    return w.compute(_access(op, f"{type_name(op.results[0].type)}, {w.typed(op.operands[0])}"))


@writes("llvm.store")
def store(w: FunctionWriter, op: Operation) -> None:
    w.line(_access(op, w.typed(*op.operands)))


def _not_constant(w: FunctionWriter, mask: Value) -> str:
    """Hides a mask from LLVM 22, which drops the truncation from a masked store with one known lane (bug 179489)."""
    true = w.compute('call i1 asm "", "=r,0"(i1 true) nounwind willreturn memory(none)')
    return w.compute(f"select i1 {true}, {w.typed(mask)}, {type_name(mask.type)} zeroinitializer")


@writes(*(f"llvm.intr.masked.{name}" for name in ("load", "gather", "store", "scatter")))
def masked_access(w: FunctionWriter, op: Operation) -> str | None:
    result = op.results[0].type if op.results else None
    at, arguments = int(result is None), _arguments(w, op.operands)
    arguments[at] = arguments[at][0], f"align {prop(op, 'alignment')} {arguments[at][1]}"
    stored = op.operands[0].type
    if op.name.endswith("store") and w.target.has_avx512 and types.is_integer(stored) and types.bits(stored) < 64:
        arguments[2] = arguments[2][0], _not_constant(w, op.operands[2])
    overloads = f"{overload(result or op.operands[0].type)}.{overload(op.operands[at].type)}"
    return w.call(f"{op.name.replace('.intr', '')}.{overloads}", result, arguments)


@writes("llvm.atomicrmw")
def atomic_update(w: FunctionWriter, op: Operation) -> str:
    return w.compute(f"atomicrmw {prop(op, 'bin_op').lstrip('_')} {w.typed(*op.operands)} {prop(op, 'ordering')}")


@writes("rt.compare_exchange")
def compare_exchange(w: FunctionWriter, op: Operation) -> str:
    ordering = prop(op, "ordering")
    on_failure = {"release": "monotonic", "acq_rel": "acquire"}.get(ordering, ordering)
    pair = w.compute(f"cmpxchg {w.typed(*op.operands)} {ordering} {on_failure}")
    return w.compute(f"extractvalue {{{type_name(op.results[0].type)}, i1}} {pair}, 0")


@writes("llvm.fence")
def fence(w: FunctionWriter, op: Operation) -> None:
    w.line(f"fence {prop(op, 'ordering')}")


@writes("llvm.call", "llvm.call_intrinsic")
def call(w: FunctionWriter, op: Operation) -> str | None:
    name, arguments = prop(op, "callee") or prop(op, "intrin"), _arguments(w, op.operands)
    return w.call(name or arguments.pop(0)[1], op.results[0].type if op.results else None, arguments)


@writes("llvm.mlir.addressof")
def address_of(w: FunctionWriter, op: Operation) -> str:
    return f"@{prop(op, 'global_name')}"


@writes("rt.exit_unless")
def exit_unless(w: FunctionWriter, op: Operation) -> None:
    (condition, report, *details), (onward, out) = op.operands, w.labels("ok", "exit")
    w.line(f"br {w.typed(condition)}, label %{onward}, label %{out}, !prof {LIKELY}")
    w.start(out)
    for n, detail in enumerate(details):
        w.line(f"store {w.typed(detail)}, ptr {w.compute(f'getelementptr i64, {w.typed(report)}, i64 {n}')}")
    w.line(f"ret i64 {prop(op, 'status')}")
    w.start(onward)


@writes("rt.exit_with")
def exit_with(w: FunctionWriter, op: Operation) -> None:
    status, (onward, out) = w.typed(op.operands[0]), w.labels("ok", "exit")
    w.line(f"br i1 {w.compute(f'icmp eq {status}, 0')}, label %{onward}, label %{out}, !prof {LIKELY}")
    w.start(out)
    w.line(f"ret {status}")
    w.start(onward)


@writes("rt.variable")
def variable(w: FunctionWriter, op: Operation) -> str:
    return w.declare(
        f"{{}} = internal global [{prop(op, 'size')} x i8] zeroinitializer, align 64", f"@{prop(op, 'symbol')}"
    )


@writes("rt.string")
def string(w: FunctionWriter, op: Operation) -> str:
    return _c_string(w, prop(op, "text"))


def _c_string(w: FunctionWriter, characters: str) -> str:
    text = characters.encode() + b"\0"
    escaped = "".join(f"\\{byte:02X}" for byte in text)
    return w.declare(f'{{}} = private constant [{len(text)} x i8] c"{escaped}"')


@writes("rt.print")
def print_(w: FunctionWriter, op: Operation) -> None:
    """Writes a call that prints straight to the file descriptor, so that each line comes out whole and at once."""
    name = _c_string(w, prop(op, "format"))
    w.declare("declare i32 {}(i32, ptr, ...)", "@dprintf")
    w.compute(f"call i32 (i32, ptr, ...) @dprintf(i32 1, ptr {name}, {w.typed(*op.operands)})")


@writes("rt.prefetch")
def prefetch(w: FunctionWriter, op: Operation) -> None:
    hints = [
        ("i32", str(int(prop(op, "write")))),
        ("i32", str(4 - prop(op, "level", 1))),
        ("i32", "1"),
    ]  # 1: it is data.
    w.call("llvm.prefetch.p0", None, _arguments(w, op.operands) + hints)
