"""What a library is made from: a module of functions on tensors, how callers see each, and their state."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp
from lowtide.errors import Error
from lowtide.frontends.tensor.compile import parameters_of
from lowtide.runtime.abi import Parameter
from lowtide.text.source import read_module


@dataclass(frozen=True)
class Interface:
    inputs: Mapping[str, Parameter]
    outputs: Mapping[str, Parameter]
    state: Sequence[int] = ()
    """The buffers of the state that come before both the inputs and the outputs in the function's own signature."""
    conditions: Sequence[str] = ()
    """What the function checks about the sizes of its inputs, for the header to say."""


@dataclass(frozen=True)
class Source:
    module: ModuleOp
    resources: Mapping[str, bytes | memoryview]
    functions: Mapping[str, Interface]
    state: Sequence[memoryview] = ()
    """The bytes with which each buffer of a new context starts."""
    has_signs: bool = False
    """Whether a signed parameter must get signed numbers. MLIR's integers have no sign."""


def from_mlir(file: Path) -> Source:
    parsed, interfaces = read_module(file), {}
    for name, function in control.public_functions(parsed.module).items():
        inputs, outputs = parameters_of(function)
        interfaces[name] = Interface(
            {f"arg{n}": each for n, each in enumerate(inputs)}, {f"result{n}": each for n, each in enumerate(outputs)}
        )
    if not interfaces:
        raise Error(f"{file} has no public function")
    return Source(parsed.module, parsed.resources, interfaces)
