"""Puts code for several CPUs into one module, with the code that asks the CPU which of them it can run.

A variant may use only the instruction sets that are listed here, since only those are tested for. The CPU's name
serves for tuning alone: LLVM would take it as leave to use whatever else such a CPU has.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import llvmlite.binding as llvm

from lowtide.backend import machine_code
from lowtide.backend.data import stub_definition
from lowtide.backend.support.writer import WORD, SupportBuilder
from lowtide.dialects.core import ModuleOp, Value
from lowtide.float_modes import default_modes
from lowtide.target import Target


class _Register(NamedTuple):
    """One of the four results of the `cpuid` instruction."""

    leaf: int
    subleaf: int
    number: int


_EAX, _EBX, _ECX, _EDX = range(4)
_EXTENDED = 0x80000000
_BASIC = _Register(1, 0, _ECX)
_X86 = {
    _BASIC: {"sse3": 0, "ssse3": 9, "fma": 12, "sse4.1": 19, "sse4.2": 20, "movbe": 22, "popcnt": 23}
    | {"avx": 28, "f16c": 29},
    _Register(7, 0, _EBX): {"bmi": 3, "avx2": 5, "bmi2": 8, "avx512f": 16, "avx512dq": 17, "avx512cd": 28}
    | {"avx512bw": 30, "avx512vl": 31},
    _Register(7, 0, _ECX): {"avx512vbmi": 1, "avx512vbmi2": 6, "avx512vnni": 11, "avx512vpopcntdq": 14},
    _Register(7, 0, _EDX): {"avx512fp16": 23},
    _Register(7, 1, _EAX): {"avxvnni": 4, "avx512bf16": 5},
    _Register(_EXTENDED + 1, 0, _ECX): {"lzcnt": 5},
}
"""The bit that stands for each instruction set."""
_OSXSAVE, _SAVES_YMM, _SAVES_ZMM = 1 << 27, 0x06, 0xE6
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_AARCH64 = {
    _AT_HWCAP: {"neon": 1, "lse": 8, "fullfp16": 10, "rdm": 12, "dotprod": 20, "sve": 22},
    _AT_HWCAP2: {"sve2": 1, "i8mm": 13, "bf16": 14},
}
"""The bit that stands for each instruction set, in the words that Linux gives a process."""
_X86_STUBS = {
    # push rbx; mov r8, rdx; mov eax, edi; mov ecx, esi; cpuid; store rax, rbx, rcx and rdx at r8; pop rbx; ret
    "lowtide.cpuid": ("void", "i64, i64, ptr", "53 4989d0 89f8 89f1 0fa2 498900 49895808 49894810 49895018 5b c3"),
    # xor ecx, ecx; xgetbv; ret
    "lowtide.xgetbv": ("i64", "", "31c9 0f01d0 c3"),
}


def baseline(target: Target) -> Target:
    """Returns the target that every CPU of the architecture can run."""
    if target.is_x86:
        return Target(target.triple, "x86-64", frozenset())
    return Target(target.triple, "generic", frozenset({"neon"}))


def testable(target: Target) -> Target:
    """Returns the target without the instruction sets that `is_supported` cannot test for."""
    tables = _X86.values() if target.is_x86 else _AARCH64.values()
    return replace(target, features=target.features & {name for bits in tables for name in bits}, lacks=frozenset())


def _has_all(b: SupportBuilder, word: Value, mask: int) -> Value:
    return b.compare("eq", b.apply("arith.andi", word, mask), mask)


def _mask(bits: Mapping[str, int], target: Target) -> int:
    return sum(1 << bit for name, bit in bits.items() if name in target.features)


def is_supported(b: SupportBuilder, target: Target) -> Value:
    """Returns whether the CPU that runs the code has all of a target's instruction sets."""
    if not target.is_x86:
        words = {kind: b.call("getauxval", b.index(kind), results=[WORD])[0] for kind in _AARCH64}
        return b.all(*(_has_all(b, words[kind], _mask(bits, target)) for kind, bits in _AARCH64.items()))
    results = b.on_stack(32)

    def ask(register: _Register) -> Value:
        b.call("lowtide.cpuid", b.index(register.leaf), b.index(register.subleaf), results)
        return b.get(results, 8 * register.number)

    def read(register: _Register) -> Value:
        last = ask(_Register(register.leaf & _EXTENDED, 0, _EAX))
        return b.select(b.compare("sge", last, register.leaf), ask(register), 0)

    tests = [_has_all(b, read(register), _mask(bits, target)) for register, bits in _X86.items()]
    if any(name.startswith("avx") for name in target.features):  # The system must save the wide registers too.
        can_ask = _has_all(b, read(_BASIC), _OSXSAVE)
        (saved,) = b.branch(can_ask, lambda: b.call("lowtide.xgetbv", results=[WORD]), lambda: [b.index(0)])
        tests.append(_has_all(b, saved, _SAVES_ZMM if "avx512f" in target.features else _SAVES_YMM))
    return b.all(*tests)


@default_modes()
def joined(common: str, variants: Sequence[tuple[ModuleOp, Target]]) -> str:
    """Returns the LLVM IR of all the modules as one, for the baseline. Only `common` can be seen from outside."""
    context, base = llvm.create_context(), baseline(variants[0][1])
    whole, hidden = llvm.parse_assembly(common, context), list[str]()
    texts = []
    for module, target in variants:
        features = ",".join(f"+{name}" for name in sorted(target.features))
        cpu = f'"target-cpu"="{base.cpu}" "tune-cpu"="{target.cpu}" "target-features"="{features}"'
        texts.append(f"{machine_code.llvm_ir(module, target)}\nattributes #0 = {{ {cpu} }}")
    for name, (result, inputs, code) in _X86_STUBS.items() if base.is_x86 else ():
        stub = stub_definition(f"@{name}", result, inputs, bytes.fromhex(code))
        whole.link_in(llvm.parse_assembly(stub, context))
    for text in texts:
        part = llvm.parse_assembly(text, context)
        hidden += [each.name for each in part.functions if not each.is_declaration and each.linkage.name == "external"]
        whole.link_in(part)
    for name in hidden:
        whole.get_function(name).linkage = "internal"
    return str(whole)
