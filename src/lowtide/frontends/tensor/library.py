"""Implements `lowtide compile`, which writes a tensor program as a library that needs no Python.

It holds each function's code, a C entry for each, the prepared constants, and `backend.support`.
"""

import tempfile
from pathlib import Path

import numpy as np

from lowtide import garbage
from lowtide.backend import machine_code, prebuilt
from lowtide.backend.linker import link_library
from lowtide.backend.support import add_support
from lowtide.backend.support.writer import POINTER, WORD, SupportBuilder
from lowtide.dialects import control, types
from lowtide.dialects.core import ModuleOp, Type, Value, body
from lowtide.dialects.spec import set_prop
from lowtide.errors import Error, check_replaceable, failing_to, located
from lowtide.frontends.tensor.compile import compile_function
from lowtide.frontends.tensor.header import FIRST_LINE, Prototype, header, identifier
from lowtide.rewrite.functions import define_function
from lowtide.rewrite.symbols import rename_symbols
from lowtide.runtime import host, tensors
from lowtide.runtime.abi import ENTRY, OUT_OF_MEMORY, Parameter
from lowtide.runtime.calls import Array
from lowtide.target import Target
from lowtide.text.source import ParsedSource, read_module

SUFFIXES = (".so", ".o", ".s", ".ll")
_MARKER = "Lowtide's constants number {:05}."
"""This marks where the constants are patched into the object file, since passing them through LLVM is slow."""


def _argument_types(parameter: Parameter) -> list[Type]:
    if parameter.shape is not None:
        return [POINTER, *[WORD] * parameter.shape.count(None)]
    return [
        {"float32": types.f32, "float64": types.f64}.get(parameter.dtype)
        or types.integer(8 * np.dtype(parameter.dtype).itemsize)
    ]


class _Library:
    def __init__(self, prefix: str, target: Target) -> None:
        self.prefix, self.target, self.module = prefix, target, ModuleOp([])
        self.functions: dict[str, Prototype] = {}
        self.constants: list[Array] = []
        self.messages: list[str] = []

    def add(self, source: ParsedSource, name: str) -> None:
        number, symbol = len(self.functions), f"{self.prefix}_{identifier(name)}"
        if symbol in (*self.functions, f"{self.prefix}_error") or symbol.startswith("lowtide_"):
            raise Error(f"the function {name} would be {symbol} in C, which is taken; rename it or the output")

        def adopt(module: ModuleOp, target: Target) -> bytes:
            rename_symbols(module, lambda old: f"part{number}.{old}")
            for function in control.functions(module):
                set_prop(function, "sym_visibility", "private")
                SupportBuilder(body(self.module)).move(function)
            return b""

        code = compile_function(source.module, name, self.target, adopt)
        memory, offsets = tensors.prepare(name, code, source.resources, prebuilt.support(host.target()))
        function = self.functions[symbol] = Prototype(
            code.main.inputs[: len(code.main.inputs) - len(offsets)], code.main.outputs
        )
        inputs, first = [type for each in function.inputs for type in _argument_types(each)], len(self.messages)

        def enter(b: SupportBuilder, *arguments: Value) -> list[Value]:
            prepared = [b.field(b.function(f"{self.prefix}.constants{number}"), offset) for offset in offsets]
            words = [*arguments[: len(inputs)], *prepared, *arguments[len(inputs) :]]
            slots = b.value("llvm.alloca", [b.index(len(words))], POINTER, elem_type=types.i64)
            for n, word in enumerate(words):
                b.set(slots, 8 * n, word)
            (status,) = b.call(f"part{number}.{ENTRY}", b.zero(POINTER), slots, results=[WORD])
            return [b.cast(b.select(b.compare("sgt", status, 0), b.add(status, first), status), types.i32)]

        define_function(SupportBuilder(body(self.module)), symbol, [*inputs, *[POINTER] * len(function.outputs)], enter)
        self.constants.append(memory)
        self.messages += [located(site.position, f"in {name}: {site.text}") for site in code.main.sites]

    def finish(self, *, with_data: bool) -> str:
        """Returns the library as LLVM IR. Without the data, each function's constants are a marker and then zeros."""

        def explain(b: SupportBuilder, status: Value) -> list[Value]:
            result = b.value("rt.string", [], POINTER, text="no error")
            for number, text in [(OUT_OF_MEMORY, "there is not enough memory"), *enumerate(self.messages, 1)]:
                result = b.select(b.compare("eq", status, number), b.value("rt.string", [], POINTER, text=text), result)
            return [result]

        define_function(SupportBuilder(body(self.module)), f"{self.prefix}_error", [types.i32], explain)
        lines = [machine_code.llvm_ir(add_support(self.module, self.target), self.target)]
        for number, memory in enumerate(self.constants):
            head = memory.tobytes() if with_data else _MARKER.format(number).encode()[: memory.size]
            kinds = f"[{len(head)} x i8]", f"[{memory.size - len(head)} x i8]"
            text = "\\" + head.hex("\\") if head else ""
            value = f'<{{ {", ".join(kinds)} }}> <{{ {kinds[0]} c"{text}", {kinds[1]} zeroinitializer }}>'
            lines.append(f"@{self.prefix}.constants{number} = hidden externally_initialized global {value}, align 64")
        return "\n".join(lines) + "\n"

    def write_object(self, path: Path) -> None:
        code = machine_code.object_code(self.finish(with_data=False), self.target)
        with path.open("wb") as file:
            file.write(code)
            for number, memory in enumerate(self.constants):
                if memory.size:
                    file.seek(code.index(_MARKER.format(number).encode() + bytes(16)))
                    file.write(memory.data)


def write_library(file: Path, output: Path, target: Target, header_file: Path | None = None) -> None:
    if output.suffix not in SUFFIXES:
        raise Error(f"cannot tell what to write to {output}: its name must end in one of {', '.join(SUFFIXES)}")
    if header_file is None:
        header_file, ours = output.with_suffix(".h"), FIRST_LINE.encode()
        check_replaceable(header_file, lambda text: text.startswith(ours), "name the header with --header")
    if len({each.resolve() for each in (file, output, header_file)}) < 3:
        raise Error(f"{file}, {output} and {header_file} must be three different files")
    source, library = read_module(file), _Library(identifier(output.stem.removeprefix("lib") or "lib"), target)
    if not (names := control.public_functions(source.module)):
        raise Error(f"{file} has no public function")
    with garbage.without_collections():
        for name in names:
            library.add(source, name)
    del source
    with failing_to(f"write {output}"), tempfile.TemporaryDirectory(dir=output.parent) as folder:
        draft = Path(folder).absolute() / f"draft{output.suffix}"
        if output.suffix in (".s", ".ll"):
            text = library.finish(with_data=True)
            draft.write_text(text if output.suffix == ".ll" else machine_code.assembly(text, target), encoding="utf-8")
        else:
            library.write_object(draft.with_suffix(".o"))
        if output.suffix == ".so":
            link_library(draft.with_suffix(".o"), draft, target)
        with failing_to(f"write {header_file}"):
            header_file.write_text(header(library.functions, f"{library.prefix}_error"))
        draft.replace(output)
