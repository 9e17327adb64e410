"""Puts a call to a nest's new code before its loop, which stays for when that code declines to run.

    entry -> header <-> body          entry -> gate -> modes -> try -> done -> exit
               |                                 |       |       |              |
              exit                               +-------+-------+---------> header <-> body

The results of the loop reach the code after it through the phis in `exit`.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from lowtide.backend.spelling import type_name
from lowtide.frontends.c.importer.importer import Imported
from lowtide.frontends.c.importer.llvm_text import LOCAL, Module
from lowtide.frontends.c.importer.loops import Graph, NaturalLoop
from lowtide.frontends.c.outcomes import GATE_SUFFIX
from lowtide.target import Target

CREDIT = "lowtide.credit"
INLINING_ALLOWANCE = '"call-threshold-bonus"="200"'
"""This attribute gives back what a gate and its calls cost in the eyes of LLVM's inliner.

A function that clang would inline, and so specialise for constant sizes, then still gets that for its original loops.
"""


@dataclass(frozen=True)
class Replacement:
    graph: Graph
    loop: NaturalLoop
    symbol: str
    imported: Imported
    target: Target


def splice(module: Module, replacements: Sequence[Replacement], gates: Module) -> str:
    """Returns the file's IR with the calls added. The gates go in as IR, so a small nest costs only inlined tests."""
    text = module.text
    for gate in gates.functions.values():
        text += "\n" + re.sub(r", !prof !\d+| #\d+(?= \{)", "", gate.text)
    for graph in dict.fromkeys(each.graph for each in replacements):
        own = [each for each in replacements if each.graph is graph]
        text = text.replace(graph.function.text, _function(graph, own))
    for each in {each.symbol: each for each in replacements}.values():
        text += f"\ndeclare hidden i64 @{each.symbol}({', '.join(type for type, _ in _arguments(each))}) nounwind"
    text += f"\n@{CREDIT} = internal global i64 0\n"
    if not re.search(r"^declare .*@__errno_location\(", text, re.MULTILINE):
        text += "declare ptr @__errno_location()\n"
    return text


def _arguments(each: Replacement) -> list[tuple[str, str]]:
    """Returns a call's arguments: a null thread pool, the inputs, pointers for the outputs, and one for `errno`."""
    inputs = [(type_name(type), text) for text, type in each.imported.inputs.items()]
    places = [("ptr", f"{name}.place") for name in each.imported.outputs]
    return [("ptr", "null"), *inputs, *places, ("ptr", f"{each.loop.header}.flag")]


def _test_float_modes(stem: str, target: Target) -> list[str]:
    """Returns the lines that compute `is_usual`: whether the thread rounds to nearest and traps no exception.

    The new code takes both for granted: it rounds with fixed instructions, and computes lanes that it then drops.
    """
    if target.is_x86:
        type, mask, usual = "i32", 0x7F80, 0x1F80
        read = [f"call void @llvm.x86.sse.stmxcsr(ptr {stem}.flag)", f"{stem}.control = load i32, ptr {stem}.flag"]
    else:
        type, mask, usual = "i64", 0xC09F00, 0
        read = [f"{stem}.control = call i64 @llvm.aarch64.get.fpcr()"]
    test = f"{stem}.is_usual = icmp eq {type} {stem}.bits, {usual}"
    return [*read, f"{stem}.bits = and {type} {stem}.control, {mask}", test]


def _rename(text: str, names: dict[str, str]) -> str:
    return re.sub(rf'"[^"]*"|{LOCAL.pattern}', lambda match: names.get(match[0], match[0]), text)


def _function(graph: Graph, replacements: Sequence[Replacement]) -> str:
    function = graph.function
    code = {label: list(block.lines.values()) for label, block in function.blocks.items()}
    entry = next(iter(code))

    for each in replacements:
        header, outputs = each.loop.header, {name: type_name(type) for name, type in each.imported.outputs.items()}
        (before,), (last, after) = each.loop.entries, each.imported.exit
        gate, modes, attempt, done = (f"{header}.{word}" for word in ("gate", "modes", "try", "done"))
        code[before][-1] = _rename(code[before][-1], {header: gate})
        for n, phi in enumerate(function.blocks[header].phis):
            first = phi.incoming()[before]
            code[header][n] = code[header][n].replace(
                f"[ {first}, {before} ]", ", ".join(f"[{first}, {label}]" for label in (gate, modes, attempt))
            )
        for n, phi in enumerate(function.blocks[after].phis):
            old = phi.incoming()[last]
            new = f"{old}.new" if old in outputs else old
            code[after][n] = code[after][n].replace(f"[ {old}, {last} ]", f"[ {old}, {last} ], [{new}, {done}]")
        code[entry][:0] = [f"{header}.flag = alloca i32", *(f"{n}.place = alloca {t}" for n, t in outputs.items())]
        arguments = [*map(" ".join, _arguments(each))]
        gate_arguments = ", ".join([*arguments[:-1], f"ptr @{CREDIT}"])
        code[gate] = [
            f"{header}.refusal = call i64 @{each.symbol}{GATE_SUFFIX}({gate_arguments})",
            f"{header}.is_large = icmp eq i64 {header}.refusal, 0",
            f"br i1 {header}.is_large, label {modes}, label {header}",
        ]
        code[modes] = [
            *_test_float_modes(header, each.target),
            f"br i1 {header}.is_usual, label {attempt}, label {header}",
        ]
        code[attempt] = [
            f"{header}.errno = call ptr @__errno_location() {INLINING_ALLOWANCE}",
            f"{header}.before = load i32, ptr {header}.errno",
            f"store i32 {header}.before, ptr {header}.flag",
            f"{header}.status = call i64 @{each.symbol}({', '.join(arguments)})",
            f"{header}.after = load i32, ptr {header}.flag",
            f"store i32 {header}.after, ptr {header}.errno",
            f"{header}.ran = icmp eq i64 {header}.status, 0",
            f"br i1 {header}.ran, label {done}, label {header}",
        ]
        code[done] = [
            *(f"{name}.new = load {type}, ptr {name}.place" for name, type in outputs.items()),
            f"br label {after}",
        ]
        if place := function.blocks[header].end.attached("dbg"):  # A backtrace then names the loop's line.
            for label in (gate, modes, attempt, done):
                code[label] = [f"{line}, !dbg {place}" for line in code[label]]
    return "\n".join([function.head, *(line for label in code for line in (f"{label[1:]}:", *code[label])), "}"])
