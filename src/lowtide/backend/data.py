"""The LLVM instructions for structs, globals, the stack and calls, which whole programs have and kernels do not."""

from lowtide.backend.function import FunctionWriter
from lowtide.backend.instructions import writes
from lowtide.backend.spelling import literal, results_name, type_name
from lowtide.dialects import arith, llvm, llvm_types, types
from lowtide.dialects.core import Operation
from lowtide.dialects.spec import prop


def global_definition(op: Operation) -> str:
    """Returns the LLVM IR that defines a global, with its value written as bytes whatever its type."""
    size, value = llvm_types.allocation_size(prop(op, "global_type")), prop(op, "value")
    data = b"" if value is None else arith.raw_bytes(value)
    text = "".join(f"\\{byte:02X}" for byte in data.ljust(size, b"\0")[:size])
    initial = f'c"{text}"' if any(data) else "zeroinitializer"
    return (
        f"@{prop(op, 'sym_name')} = internal global [{size} x i8] {initial}, align {max(prop(op, 'alignment', 1), 64)}"
    )


def destructor(op: Operation) -> str:
    """Registers a destructor with priority 0, so that it runs after the program's own, which may need what it frees."""
    entry = "{ i32, ptr, ptr }"
    last = f"{{ i32 0, ptr @{prop(op, 'symbol')}, ptr null }}"
    return f"@llvm.global_dtors = appending global [1 x {entry}] [{entry} {last}]"


@writes("arith.constant")
def constant(w: FunctionWriter, op: Operation) -> str:
    type, number = op.results[0].type, arith.constant(op.results[0])
    if number is not None:
        return literal(number, type)
    element = types.element(type)
    return f"<{', '.join(f'{type_name(element)} {literal(x, element)}' for x in arith.elements(prop(op, 'value')))}>"


@writes("llvm.mlir.zero", "llvm.mlir.poison", "llvm.mlir.undef")
def zero(w: FunctionWriter, op: Operation) -> str:
    return "zeroinitializer"


@writes("llvm.getelementptr")
def address(w: FunctionWriter, op: Operation) -> str:
    indices = "".join(f", i32 {n}" if isinstance(n, int) else f", {w.typed(n)}" for n in llvm.indices(op))
    return w.compute(f"getelementptr {type_name(prop(op, 'elem_type'))}, {w.typed(op.operands[0])}{indices}")


@writes("llvm.bitcast", "llvm.addrspacecast")
def cast(w: FunctionWriter, op: Operation) -> str:
    """Writes an address space cast as a bitcast, since a CPU has one address space."""
    return w.compute(f"bitcast {w.typed(op.operands[0])} to {type_name(op.results[0].type)}")


@writes("llvm.extractvalue", "llvm.insertvalue")
def member(w: FunctionWriter, op: Operation) -> str:
    place = ", ".join(map(str, prop(op, "position")))
    return w.compute(f"{op.name.removeprefix('llvm.')} {w.typed(*op.operands)}, {place}")


@writes("llvm.alloca")
def allocate(w: FunctionWriter, op: Operation) -> str:
    type = prop(op, "elem_type")
    alignment = prop(op, "alignment") or llvm_types.alignment(type)
    return w.compute(f"alloca [{llvm_types.allocation_size(type)} x i8], {w.typed(op.operands[0])}, align {alignment}")


_X86_SYSTEM_CALL = bytes.fromhex("4989ca 488b442408 0f05 c3")
"""The machine code for `mov r10, rcx; mov rax, [rsp + 8]; syscall; ret`."""
_AARCH64_SYSTEM_CALL = bytes.fromhex("e80306aa 010000d4 c0035fd6")
"""The machine code for `mov x8, x6; svc 0; ret`."""


def stub_definition(name: str, result: str, inputs: str, code: bytes) -> str:
    """Returns the LLVM IR for a function that is given as bytes, since llvmlite has an assembler only for its own CPU.

    It is weak, so that LLVM concludes nothing from its empty body.
    """
    text = "".join(f"\\{byte:02X}" for byte in code)
    head = f"define weak hidden {result} {name}({inputs}) naked noinline nounwind"
    return f'{head} prologue [{len(code)} x i8] c"{text}" {{ unreachable }}'


@writes("rt.system_call")
def system_call(w: FunctionWriter, op: Operation) -> str:
    code, name = _X86_SYSTEM_CALL if w.target.is_x86 else _AARCH64_SYSTEM_CALL, "@lowtide.system_call"
    stub = stub_definition(name, "i64", ", ".join(["i64"] * len(op.operands)), code)
    w.declare(stub.replace("{", "{{").replace("}", "}}"), name)
    return w.compute(f"call i64 {name}({w.typed(*op.operands)})")


@writes("func.call")
def call(w: FunctionWriter, op: Operation) -> str | None:
    callee, arguments = prop(op, "callee"), [(type_name(value.type), w.name(value)) for value in op.operands]
    if len(op.results) < 2:
        return w.call(callee, next(iter(op.result_types), None), arguments)
    whole = w.call(callee, llvm_types.struct(op.result_types), arguments)
    for n, result in enumerate(op.results):
        w.bind(result, w.compute(f"extractvalue {results_name(op.result_types)} {whole}, {n}"))
    return None
