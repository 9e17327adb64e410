"""Writes the functions that a library exports. They, and the threads, are compiled for any CPU of the architecture.

int model_forward(context, x, x_size0, result) {
  variant = choose();                    once: is the file whole, and which variant can this CPU run?
  slots = {state..., x, x_size0, that variant's constants..., state..., result};
  return variants[variant].forward(null, slots);
}
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import numpy as np

from lowtide.backend.elf import round_up
from lowtide.backend.support import add_support, memory
from lowtide.backend.support.writer import POINTER, WORD, SupportBuilder
from lowtide.backend.variants import baseline, is_supported
from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Type, Value, body
from lowtide.errors import Error
from lowtide.frontends.tensor.library.data import Data
from lowtide.frontends.tensor.library.header import identifier, own_names
from lowtide.frontends.tensor.library.source import Source
from lowtide.frontends.tensor.library.variants import Compiled, Variant
from lowtide.rewrite.functions import define_function
from lowtide.runtime.abi import OUT_OF_MEMORY, Parameter
from lowtide.runtime.manifest import NO_CONTEXT, TRUNCATED, WRONG_CPU, Manifest, Signature
from lowtide.target import CACHE_LINE

_END = b"Lowtide."
"""The last bytes of a library's data."""
_FUTEX_WAIT, _EAGAIN = 128, 11
_CHOOSE = "lowtide.choose"


def manifest_of(source: Source, prefix: str) -> Manifest:
    taken, functions = own_names(prefix, bool(source.state)), {}
    for name, interface in source.functions.items():
        if (symbol := f"{prefix}_{identifier(name)}") in taken or symbol.startswith("lowtide_"):
            raise Error(f"the function {name} would be {symbol} in C, which is taken; rename it or the output")
        taken.add(symbol)
        functions[name] = Signature(symbol, interface.inputs, interface.outputs)
    return Manifest(prefix, bool(source.state), source.has_signs, functions)


def entries(source: Source, manifest: Manifest, variants: Sequence[Variant], data: Data) -> ModuleOp:
    """Returns the module with the exported functions and the support code. Nothing may be added to the data after."""
    module, target = ModuleOp([]), baseline(variants[0].target)
    b = SupportBuilder(body(module))
    b.target, b.is_linked = target, True
    _Entries(b, source, manifest, variants, data).write()
    return add_support(module, target)


def _argument_types(parameter: Parameter) -> list[Type]:
    if parameter.shape is not None:
        return [POINTER, *[WORD] * parameter.shape.count(None)]
    floats = {"float32": types.f32, "float64": types.f64}
    return [floats.get(parameter.dtype) or types.integer(8 * np.dtype(parameter.dtype).itemsize)]


class _Entries:
    def __init__(
        self, b: SupportBuilder, source: Source, manifest: Manifest, variants: Sequence[Variant], data: Data
    ) -> None:
        self._b, self._source, self._manifest, self._variants, self._data = b, source, manifest, variants, data
        sizes = (round_up(max(len(each), 1), CACHE_LINE) for each in source.state)
        *self._state_offsets, self._context_size = accumulate(sizes, initial=0)
        self._messages: list[str] = []

    def write(self) -> None:
        b, prefix = self._b, self._manifest.prefix
        for name, signature in self._manifest.functions.items():
            inputs = [type for each in signature.inputs.values() for type in _argument_types(each)]
            kinds = [*([POINTER] if self._source.state else []), *inputs, *[POINTER] * len(signature.outputs)]
            define_function(b, signature.symbol, kinds, partial(self._enter, name))
        if self._source.state:
            define_function(b, f"{prefix}_context_create", [POINTER], self._create_context)
            define_function(b, f"{prefix}_context_free", [POINTER], self._free_context)
        define_function(b, f"{prefix}_lowtide_status", [], lambda _: self._if_runnable(lambda _: b.index(0)))
        define_function(b, f"{prefix}_error", [types.i32], self._explain)
        define_function(b, _CHOOSE, [], self._choose, "private")

    # Choosing a variant

    def _choose(self, b: SupportBuilder) -> list[Value]:
        """Returns the number of the variant to run, from 1, or else a negative status."""
        choice = b.variable("choice")
        with b.when(b.negate(b.is_set(b.get(choice, 0, ordering="monotonic")))):
            found = b.index(WRONG_CPU)
            for number, variant in reversed([*enumerate(self._variants, 1)]):
                found = b.select(is_supported(b, variant.target), number, found)
            b.set(choice, 0, b.select(self._is_whole(), found, TRUNCATED), "monotonic")
        return [b.get(choice, 0, ordering="monotonic")]

    def _is_whole(self) -> Value:
        """Has Linux read the end of the data first, since a load from beyond the end of a file is a signal.

        A wait on a futex reads its word, and fails with `EAGAIN` only if that is there and is not the 0 waited for.
        """
        b = self._b
        end, no_time = b.field(self._data.start(b), self._data.append(_END)), b.on_stack(16)
        for offset in (0, 8):
            b.set(no_time, offset, 0)
        is_there = b.compare("eq", b.system("futex", end, _FUTEX_WAIT, 0, no_time), -_EAGAIN)
        expected = int.from_bytes(_END, "little")
        return b.branch(is_there, lambda: [b.compare("eq", b.get(end, 0), expected)], lambda: [is_there])[0]

    def _if_runnable(self, run: Callable[[Value], Value]) -> list[Value]:
        """Returns the status that `run` gives for the variant's number, or why no variant can be run."""
        b = self._b
        (choice,) = b.call(_CHOOSE, results=[WORD])
        (status,) = b.branch(b.compare("sgt", choice, 0), lambda: [run(choice)], lambda: [choice])
        return [b.cast(status, types.i32)]

    # Functions

    def _enter(self, name: str, b: SupportBuilder, *arguments: Value) -> list[Value]:
        interface, has_context = self._source.functions[name], bool(self._source.state)
        state = [b.field(arguments[0], self._state_offsets[n]) for n in interface.state]
        first_result = len(arguments) - len(interface.outputs)
        before, after = [*state, *arguments[has_context:first_result]], [*state, *arguments[first_result:]]
        compiled = [variant.functions[name] for variant in self._variants]
        slots = b.on_stack(8 * (len(before) + max(len(each.constants) for each in compiled) + len(after)))

        def call(function: Compiled) -> list[Value]:
            start, first = self._data.start(b), len(self._messages)
            for n, word in enumerate([*before, *(b.field(start, offset) for offset in function.constants), *after]):
                b.set(slots, 8 * n, word)
            (status,) = b.call(function.symbol, b.zero(POINTER), slots, results=[WORD])
            self._messages += function.messages
            return [b.select(b.compare("sgt", status, 0), b.add(status, first), status)]

        def dispatch(choice: Value, number: int = 1) -> Sequence[Value]:
            this = partial(call, compiled[number - 1])
            if number == len(compiled):
                return this()
            return b.branch(b.compare("eq", choice, number), this, partial(dispatch, choice, number + 1))

        def run(choice: Value) -> Value:
            is_ready = b.is_set(arguments[0]) if has_context else b.all()
            return b.branch(is_ready, partial(dispatch, choice), lambda: [b.index(NO_CONTEXT)])[0]

        return self._if_runnable(run)

    def _explain(self, b: SupportBuilder, status: Value) -> list[Value]:
        cpus = " or ".join(variant.target.cpu for variant in self._variants)
        meanings = {
            0: "no error",
            OUT_OF_MEMORY: "there is not enough memory",
            WRONG_CPU: f"this CPU lacks instructions that the library needs; it was compiled for {cpus}",
            TRUNCATED: "the library's file is truncated",
            NO_CONTEXT: "the context is null",
        }
        result = b.string("this library gives no such status")
        for number, text in [*meanings.items(), *enumerate(self._messages, 1)]:
            result = b.select(b.compare("eq", status, number), b.string(text), result)
        return [result]

    # Contexts

    def _create_context(self, b: SupportBuilder, place: Value) -> list[Value]:
        """New pages hold zeros, so a cache that starts as zeros takes no room in the file, and no memory until used."""

        def create(_: Value) -> Value:
            context = memory.record(b, self._context_size)
            with b.when(b.is_set(context)):
                for offset, content in zip(self._state_offsets, self._source.state):
                    if np.frombuffer(content, np.uint8).any():
                        first = b.field(self._data.start(b), self._data.add(content))
                        b.call("memcpy", b.field(context, offset), first, b.index(len(content)), results=[POINTER])
                b.set(place, 0, context)
            return b.select(b.is_set(context), 0, OUT_OF_MEMORY)

        b.set(place, 0, 0)
        return self._if_runnable(create)

    def _free_context(self, b: SupportBuilder, context: Value) -> list[Value]:
        with b.when(b.is_set(context)):
            memory.free(b, context, self._context_size)
        return []
