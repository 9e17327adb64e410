"""Builds `func.func` ops."""

from collections.abc import Callable, Sequence

from lowtide.dialects import types
from lowtide.dialects.core import Block, Operation, Type, Value, terminator
from lowtide.rewrite.builder import Builder


def add_function(b: Builder, name: str, block: Block, visibility: str | None = None) -> Operation:
    """Adds a function whose body is a block that ends in its `func.return`."""
    type = types.function(block.arg_types, terminator(block).operand_types)
    return b.op("func.func", [], [], block, sym_name=name, function_type=type, sym_visibility=visibility)


def define_function(
    b: Builder, name: str, inputs: Sequence[Type], fill: Callable[..., Sequence[Value]], visibility: str | None = None
) -> Operation:
    """Adds a function whose body `fill` builds, given the builder and the arguments. `fill` returns the results."""
    return add_function(b, name, b.region(inputs, "func.return", lambda *given: fill(b, *given)), visibility)
