"""Translates each LLVM instruction to ops. An address becomes a chain of single-index GEPs, for Polygeist's folds."""

import re
import struct
from collections.abc import Callable
from functools import reduce
from typing import Protocol

from lowtide.dialects import llvm, llvm_module, llvm_types, math, types
from lowtide.dialects.arith import Number, constant, constant_int
from lowtide.dialects.core import Type, Value, producer
from lowtide.frontends.c.importer.callees import read_only_functions
from lowtide.frontends.c.importer.complex_products import RECOVERIES, recovered_product
from lowtide.frontends.c.importer.layout import layout
from lowtide.frontends.c.importer.llvm_text import Instruction, Module, called, split
from lowtide.frontends.c.model.model import ADDRESS, CHECKED_ROOT, CLEAR, Unsupported
from lowtide.passes.pointer_folds import GEP, TO_MEMREF
from lowtide.rewrite.builder import Builder


def _ops(*tables: dict[str, str]) -> dict[str, str]:
    """Returns the ops of the tables by their names in LLVM IR, without those that must stay library calls."""
    return {name: op for op, name in llvm_module.instructions(*tables).items() if op not in _FOR_THE_LIBRARY}


_FOR_THE_LIBRARY = ("arith.remf", *math.TRANSCENDENTAL)
_SCALARS = {"float": types.f32, "double": types.f64, "ptr": llvm.POINTER} | {
    f"i{bits}": types.integer(bits) for bits in (1, 8, 16, 32, 64)
}
_BINARY = _ops(llvm_module.WRAPPING, llvm_module.BINARY, llvm_module.FLOAT)
_CASTS = _ops(llvm_module.CASTS) | {"bitcast": "arith.bitcast", "ptrtoint": ADDRESS}
_INTRINSICS = _ops(llvm_module.INTRINSICS) | {
    "fmuladd": "llvm.intr.fmuladd",
    "abs": "math.absi",
    **dict.fromkeys(("rint", "nearbyint"), "math.roundeven"),
}
_TO_LONG = {"lrint": "math.roundeven", "lround": "math.round"}
_STEMS = ("sqrt", "pow", *(name.removeprefix("math.") for name in math.TRANSCENDENTAL if name != "math.powf"))
LIBRARY = frozenset(stem + suffix for stem in (*_STEMS, *_TO_LONG) for suffix in ("", "f"))
"""These functions of the C library have no side effect except on `errno`."""
_TYPE_NAMES = {"x86_fp80": "long double", "fp128": "128-bit floats", "i128": "__int128", "half": "_Float16"}
_OBSTACLES = {
    **dict.fromkeys(("atomicrmw", "cmpxchg", "fence"), "is atomic"),
    **dict.fromkeys(("extractelement", "insertelement", "shufflevector"), "computes with a vector type"),
    "invoke": "may throw an exception",
    "inttoptr": "makes a pointer of an integer",
    "frem": "calls fmod",
}
_INTRINSIC_OBSTACLES = {
    "threadlocal": "uses a thread-local variable",
    "is": "classifies a float",
    **dict.fromkeys(("sadd", "ssub", "smul", "uadd", "usub", "umul"), "checks for overflow, as under -ftrapv"),
}
_CLASSES = {0b0000000011: "uno", 0b1000000100: "oeq", 0b0111111000: "olt"}
"""These compare a float's size with infinity, for the masks of `is.fpclass` in `isnan`, `isinf` and `isfinite`."""
_INSERTION = re.compile(r"\{ (float|double), \1 \} (?P<pair>\S+), (?P<value>\1 \S+), (?P<part>[01])")
_NO_OPS = ("llvm.experimental.noalias.scope.decl", "llvm.assume")
_FLAG = "nsw|nuw|nusw|exact|disjoint|nneg|samesign|inbounds|fast|nnan|ninf|nsz|arcp|contract|afn|reassoc"
_FLAGS = re.compile(f"((?:(?:{_FLAG}) )*)(.*)", re.DOTALL)


class ImportScope(Protocol):
    b: Builder
    module: Module
    pairs: dict[str, list[Value]]
    """These are the parts of the complex numbers that calls have returned."""

    def value(self, text: str, type: Type) -> Value: ...


def scalar_type(text: str) -> Type:
    if text not in _SCALARS:
        name = "a vector type" if text.startswith("<") else _TYPE_NAMES.get(text, f"the type {text}")
        raise Unsupported(f"{{}} computes with {name}")
    return _SCALARS[text]


def phi_type(phi: Instruction) -> Type:
    return scalar_type(split(without_flags(phi)[1], " ")[0])


def memory_type(module: Module, text: str) -> Type:
    """Returns an array of integers with the size and alignment of a type."""
    size, alignment, *_ = layout(module, text)
    return llvm_types.array(size // alignment, types.integer(8 * alignment))


def literal(text: str) -> Number | None:
    if text.startswith("0x"):
        return float(struct.unpack(">d", int(text, 16).to_bytes(8))[0])
    if re.fullmatch(r"-?\d[\d.e+-]*", text):
        return float(text) if "." in text else int(text)
    return {"true": 1, "false": 0, "undef": 0, "poison": 0}.get(text)


def without_flags(instruction: Instruction) -> tuple[list[str], str]:
    match = _FLAGS.fullmatch(instruction.operands)
    assert match is not None
    return match[1].split(), match[2]


def typed(scope: ImportScope, text: str) -> Value:
    type, _, value = text.partition(" ")
    return scope.value(value, scalar_type(type))


def unknown(instruction: Instruction) -> Unsupported:
    return Unsupported("{} " + _OBSTACLES.get(instruction.opcode, f"needs LLVM's {instruction.opcode} instruction"))


def translate(scope: ImportScope, instruction: Instruction) -> Value | list[Value] | None:
    """Returns the instruction's result, or the parts of a complex one."""
    if instruction.opcode in ("extractvalue", "extractelement"):
        whole, part = (each.rpartition(" ")[2] for each in split(instruction.operands)[:2])
        if whole in scope.pairs and part in ("0", "1"):
            return scope.pairs[whole][int(part)]
    if instruction.opcode == "insertvalue" and (match := _INSERTION.fullmatch(instruction.operands)):
        value = typed(scope, match["value"])
        parts = [*scope.pairs.get(match["pair"], [value, value])]  # A part of `poison` may be anything.
        if match["pair"] in (*scope.pairs, "poison"):
            parts[int(match["part"])] = value
            return parts
    if instruction.opcode not in _RULES:
        raise unknown(instruction)
    flags, text = without_flags(instruction)
    return _RULES[instruction.opcode](scope, instruction.opcode, flags, text)


def _pair(scope: ImportScope, text: str) -> list[Value]:
    first, second = split(text)
    return [x := typed(scope, first), scope.value(second, x.type)]


def _relaxations(flags: list[str]) -> tuple[str, ...] | None:
    return tuple(flag for flag in ("reassoc", "nnan", "nsz", "contract") if flag in flags or "fast" in flags) or None


def _binary(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value:
    hints = {"overflowFlags": ("nsw",) if "nsw" in flags else None, "fastmath": _relaxations(flags)}
    return scope.b.apply(_BINARY[opcode], *_pair(scope, text), **hints)


def _compare(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value:
    predicate, _, rest = text.partition(" ")
    operands = _pair(scope, rest)
    if llvm_types.is_pointer(operands[0].type):
        return scope.b.value("llvm.icmp", operands, types.i1, predicate=predicate)
    if opcode == "fcmp":
        return scope.b.value("arith.cmpf", operands, types.i1, predicate=predicate, fastmath=_relaxations(flags))
    return scope.b.compare(predicate, *operands)


def _cast(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value:
    source, _, type = text.rpartition(" to ")
    return scope.b.convert(_CASTS[opcode], typed(scope, source), scalar_type(type))


def _select(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value:
    condition, yes, no = (typed(scope, each) for each in split(text))
    return scope.b.value("arith.select", [condition, yes, no], yes.type)


def advanced(b: Builder, pointer: Value, index: Value, size: int) -> Value:
    """Returns the pointer moved by `index` steps of `size` bytes, as a single-index GEP."""
    if constant_int(index) == 0:
        return pointer
    element = llvm_types.array(size, types.i8)
    return b.value(GEP, [pointer, [index]], llvm.POINTER, elem_type=element, rawConstantIndices=(llvm.DYNAMIC_INDEX,))


def _address(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value:
    element, base, *indices = split(text)
    b, pointer, type = scope.b, typed(scope, base), f"[0 x {element}]"
    for index in (typed(scope, each) for each in indices):
        if (outer := layout(scope.module, type)).element:
            type = outer.element
            pointer = advanced(b, pointer, index, layout(scope.module, type).size)
        else:
            offset, type = outer.fields[constant_int(index) or 0]
            pointer = advanced(b, pointer, b.constant(offset, types.i64), 1)
    return pointer


def _array(b: Builder, pointer: Value, type: Type) -> Value:
    return b.value(TO_MEMREF, [pointer], types.plain_memref([types.DYNAMIC], type))


def _access(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value | None:
    if text.startswith(("volatile", "atomic")):
        raise Unsupported(f"{{}} is {text.split()[0]}")
    b, (data, pointer, alignment) = scope.b, split(text)
    type = scalar_type(split(data, " ")[0])
    if int(alignment.removeprefix("align ")) < types.size(type) or types.is_bool(type):
        raise Unsupported("{} may not be aligned")
    array = _array(b, typed(scope, pointer), type)
    if opcode == "load":
        return b.load(array, [b.index(0)])
    b.store(typed(scope, data), array, [b.index(0)])
    return None


def _call_through_pointer(scope: ImportScope, text: str) -> Value:
    """Builds the call after an assumption that it reaches a function of this file which changes no memory."""
    if (match := re.fullmatch(r"(?:.* )?(float|double) (%[-\w.$]+)\((.*)\)(?: #\d+)?", text)) is None:
        raise Unsupported("{} is inline assembly" if " asm " in text else "{} calls a function through a pointer")
    b, arguments = scope.b, [split(each, " ") for each in split(match[3])]
    kinds = [match[1], *(each[0] for each in arguments)]
    names = (
        []
        if re.search(r"\b(signext|zeroext|byval|\w+cc)\b", text)
        else read_only_functions(scope.module, kinds, LIBRARY)
    )
    if not names:
        raise Unsupported("{} calls a function through a pointer, and this file has none for it that only reads")
    callee, values = scope.value(match[2], llvm.POINTER), [typed(scope, f"{x[0]} {x[-1]}") for x in arguments]
    tests = (
        b.value("llvm.icmp", [callee, scope.value(f"@{x}", llvm.POINTER)], types.i1, predicate="eq") for x in names
    )
    b.op("rt.assert", [reduce(lambda x, y: b.apply("arith.ori", x, y), tests)], message="the callee only reads")
    return b.value("llvm.call", [[callee, *values]], scalar_type(match[1]))


def _piece(pointers: list[str]) -> Type:
    """Returns an integer type as wide as the alignment of a call's arguments, which is usually their element's size."""
    alignments = (int(found[1]) if (found := re.search(r"align (\d+)", each)) else 1 for each in pointers)
    return types.integer(8 * min(8, *alignments))


def _fill(b: Builder, piece: Type, size: Value, target: Value, source: Value | None = None) -> None:
    """Builds `memcpy`, or without a source `memset` to zero, as a loop. One over a small struct is then unrolled."""
    width = types.size(piece)
    b.op("rt.assert", [b.compare("eq", b.apply("arith.remui", size, width), 0)], message="whole elements are set")

    def step(n: Value) -> list[Value]:
        value = b.load(_array(b, source, piece), [b.index(n)]) if source else b.constant(0, piece)
        b.store(value, _array(b, target, piece), [b.index(n)])
        return [b.apply("arith.addi", n, 1, overflowFlags=("nsw",))]

    b.repeat([b.constant(0, size.type)], lambda n: b.compare("ult", b.mul(n, width), size), step)


def _call(scope: ImportScope, opcode: str, flags: list[str], text: str) -> Value | list[Value] | None:
    if (found := called(text)) is None:
        return _call_through_pointer(scope, text)
    b, (_, name, arguments) = scope.b, found

    def operands(count: int | None = None) -> list[Value]:
        return [typed(scope, f"{each.split()[0]} {each.split()[-1]}") for each in arguments[:count]]

    stem = name.split(".")[1] if name.startswith("llvm.") else ""
    function = "math.powf" if stem == "pow" else f"math.{stem}"
    if name in _NO_OPS:
        return None
    if stem == "expect":
        return operands(1)[0]
    if name.startswith("llvm.is.fpclass.") and (predicate := _CLASSES.get(constant_int(operands()[1]) or 0)):
        return b.compare(predicate, b.apply("math.absf", *operands(1)), float("inf"))
    if name in RECOVERIES and name not in scope.module.functions:
        return recovered_product(b, *operands())
    if stem == "memcpy" and arguments[-1] == "i1 false":
        target, source, size = operands(3)
        _fill(b, _piece(arguments[:2]), size, target, source)
        return None
    if stem in _INTRINSICS:
        hints = {"fastmath": _relaxations(flags)} if stem.endswith("num") else {}
        return b.apply(_INTRINSICS[stem], *operands(1 if stem == "abs" else None), **hints)
    if function in math.TRANSCENDENTAL:
        values = operands()
        if "afn" in flags or "fast" in flags:
            return b.apply(function, *values)
        if stem == "pow" and constant(values[1]) == 0.5:
            raise Unsupported("clang takes {} as a square root, which can round differently")
        return b.value("rt.libm", [values], values[0].type, callee=f"{stem}f" if values[0].type == types.f32 else stem)
    if (rounding := _TO_LONG.get(stem or name.removesuffix("f"))) and (stem or scope.module.is_from_library(name)):
        return b.convert("arith.fptosi", b.apply(rounding, *operands()), types.i64)
    if name in LIBRARY and scope.module.is_from_library(name):
        values = operands()
        if name.startswith("sqrt"):
            return b.value("rt.libm", [values], values[0].type, callee=CHECKED_ROOT)
        return b.value("llvm.call", [values], values[0].type, callee=name)
    if stem == "memset":
        pointer, byte, size, is_volatile = operands()
        if constant_int(byte) == 0 and constant_int(is_volatile) == 0:
            if producer(pointer, "llvm.alloca"):
                b.op("llvm.call", [[pointer, size]], callee=CLEAR)
            else:
                _fill(b, _piece(arguments[:1]), size, pointer)
            return None
    raise Unsupported("{} " + _INTRINSIC_OBSTACLES.get(stem, f"calls {stem or name}"))


_RULES: dict[str, Callable[[ImportScope, str, list[str], str], Value | list[Value] | None]] = {
    **dict.fromkeys(_BINARY, _binary),
    **dict.fromkeys(_CASTS, _cast),
    **dict.fromkeys(("icmp", "fcmp"), _compare),
    **dict.fromkeys(("load", "store"), _access),
    "fneg": lambda scope, opcode, flags, text: scope.b.apply("arith.negf", typed(scope, text)),
    "freeze": lambda scope, opcode, flags, text: typed(scope, text),
    "select": _select,
    "getelementptr": _address,
    "call": _call,
}
