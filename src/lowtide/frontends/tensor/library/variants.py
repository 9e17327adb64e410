"""Compiles all the functions of a library for one CPU, and prepares their constants in the layouts that it wants."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lowtide.backend import prebuilt
from lowtide.backend.support import use_linked_names
from lowtide.dialects import control, linalg
from lowtide.dialects.core import ModuleOp, body
from lowtide.errors import located
from lowtide.frontends.tensor.compile import compile_function
from lowtide.frontends.tensor.library.data import Data
from lowtide.frontends.tensor.library.source import Source
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.symbols import rename_symbols
from lowtide.runtime import host, tensors
from lowtide.runtime.abi import ENTRY
from lowtide.runtime.passing import byte_count
from lowtide.target import Target


@dataclass(frozen=True)
class Compiled:
    symbol: str
    """The name of an `abi.Routine` in the variant's module."""
    constants: Sequence[int]
    """The offsets in the library's data of the routine's last arguments."""
    messages: Sequence[str]
    """What each of its statuses means, from 1 on."""


@dataclass(frozen=True)
class Variant:
    target: Target
    module: ModuleOp = field(default_factory=lambda: ModuleOp([]))
    functions: dict[str, Compiled] = field(default_factory=dict)


def compile_variant(source: Source, target: Target, label: str, data: Data) -> Variant:
    variant = Variant(target)
    for number, name in enumerate(source.functions):
        variant.functions[name] = _compile(source, name, variant, f"{label}.function{number}", data)
    use_linked_names(variant.module)
    return variant


def _compile(source: Source, name: str, variant: Variant, label: str, data: Data) -> Compiled:
    def adopt(module: ModuleOp, target: Target) -> bytes:
        rename_symbols(module, lambda old: f"{label}.{old}")
        Builder(body(variant.module)).move(*control.functions(module))
        return b""

    if state := source.functions[name].state:
        linalg.mark(control.public_functions(source.module)[name], linalg.STATE, len(state))
    code = compile_function(source.module, name, variant.target, adopt)
    memory, offsets = tensors.prepare(name, code, source.resources, prebuilt.support(host.target()))
    sizes = map(byte_count, code.prepare.outputs if code.prepare else ())
    constants = [data.add(memory[start : start + size].data) for start, size in zip(offsets, sizes)]
    messages = [located(site.position, f"in {name}: {site.text}") for site in code.main.sites]
    return Compiled(f"{label}.{ENTRY}", constants, messages)
