"""Writes the Python function that runs a plan. A call then costs little more than reading each tensor's address.

    def run(arguments):
        s0, v1, v2 = arguments
        v4 = empty_strided((s0, 8), (8, 1), float32)
        part0.run(part0.pack(v1.data_ptr(), s0, v2.data_ptr(), v4.data_ptr()))
        v5 = fft(v4)
        return v5,

Only numbers and Lowtide's own names are written as text. Ops and constants are looked up in the function's globals.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import torch
from torch.fx import GraphModule, Node

from lowtide.errors import located
from lowtide.frontends.pytorch.layouts import Layout, python, size_of
from lowtide.frontends.pytorch.nodes import is_size, position_of, symbols_of, value_of
from lowtide.frontends.pytorch.plan import Fallback, Part, Plan, variable
from lowtide.frontends.pytorch.private import empty_strided
from lowtide.frontends.pytorch.running.arguments import check_apart, conformed, stand_in
from lowtide.frontends.pytorch.running.parts import REFUSALS, LoadedPart

_VARIABLE = re.compile(r"\bv\d+\b")
_NAMES = {"math": math, "torch": torch, "REFUSALS": REFUSALS}
_HELPERS = {"empty_strided": empty_strided, "conformed": conformed, "stand_in": stand_in, "check_apart": check_apart}

Run = Callable[[list[Any]], Sequence[Any]]


def host_function(module: GraphModule, plan: Plan, is_guarded: bool, *, prepares_first: bool = False) -> Run:
    """`is_guarded` says that Dynamo has checked the strides of the inputs, which is not so for a backward pass.

    With `prepares_first`, a call whose constants fail a check raises `Unprepared` before it has any effect.
    """
    writer = _Writer(module, is_guarded, prepares_first)
    for step in plan:
        if isinstance(step, Fallback):
            writer.call(writer.nodes[step.node])
        else:
            writer.part(step)
    writer.statements.append(f"return {writer.source(module.graph.output_node().args[0])}")
    lines = [f"    {line}" for statement in _freeing(writer.statements) for line in statement.split("\n")]
    exec(compile("\n".join(["def run(arguments):", *lines]), "<lowtide graph>", "exec"), writer.scope)
    run: Any = writer.scope["run"]
    run._boxed_call = True  # AOTAutograd then passes the arguments as one list.
    return run  # type: ignore[no-any-return]


def _freeing(statements: Sequence[str]) -> Iterator[str]:
    """Deletes each variable after its last use, except for those that the return is about to free anyway."""
    last = {name: n for n, statement in enumerate(statements) for name in _VARIABLE.findall(statement)}
    for n, statement in enumerate(statements):
        yield statement
        if n < len(statements) - 2 and (dead := sorted({x for x in _VARIABLE.findall(statement) if last[x] == n})):
            yield f"del {', '.join(dead)}"


def _tuple(items: Iterable[str]) -> str:
    return f"({''.join(f'{item}, ' for item in items)})"


class _Writer:
    def __init__(self, module: GraphModule, is_guarded: bool, prepares_first: bool) -> None:
        self._module, self.nodes, self._prepares_first = module, [*module.graph.nodes], prepares_first
        self._names = {node: variable(number) for number, node in enumerate(self.nodes)}
        self.scope: dict[str, Any] = _NAMES | _HELPERS
        inputs = module.graph.find_nodes(op="placeholder")
        self.statements = [
            f"{_tuple(map(self._names.__getitem__, inputs))} = arguments",
            "arguments.clear()\nkeep = []",
        ]
        self._defined: set[Node] = set()
        self._symbols: set[Any] = set()
        self._trusted: set[Node] = set(inputs if is_guarded else ())
        """The tensors that are known to have the strides that they were traced with."""
        for node in sorted(inputs, key=lambda each: not is_size(each)):
            self._define(node)

    def _define(self, node: Node) -> None:
        self._defined.add(node)
        for symbol, access in symbols_of(node):
            if symbol not in self._symbols:
                self._symbols.add(symbol)
                self.statements.append(f"{symbol} = {self._names[node]}{access}")

    def _global(self, value: Any) -> str:
        self.scope[name := f"global{len(self.scope)}"] = value
        return name

    def source(self, x: Any) -> str:
        """Returns the expression for an argument, after writing the statements for any views that it needs."""
        if isinstance(x, list):
            return f"[{', '.join(map(self.source, x))}]"
        if isinstance(x, tuple):
            return _tuple(map(self.source, x))
        if isinstance(x, dict):
            return f"{{{', '.join(f'{self._global(key)}: {self.source(value)}' for key, value in x.items())}}}"
        if not isinstance(x, Node):
            return self._global(x)
        if x not in self._defined:
            if is_size(x):
                return python(size_of(value_of(x)))
            self.call(x)
        return self._names[x]

    def call(self, node: Node) -> None:
        if node.op == "get_attr":
            value = self._global(attrgetter(node.target)(self._module))
        else:
            arguments = [*map(self.source, node.args), *([f"**{self.source(node.kwargs)}"] if node.kwargs else [])]
            value = f"{self._global(node.target)}({', '.join(arguments)})"
        self.statements.append(f"{self._names[node]} = {value}")
        self._define(node)

    def _conform(self, node: Node) -> None:
        name, layout = self.source(node), Layout.of(value_of(node))
        if node not in self._trusted:
            self._trusted.add(node)
            sizes = ", ".join(_tuple(map(python, each)) for each in (layout.shape, layout.strides))
            origin = self._global(located(position_of(node), str(node.target)))
            self.statements.append(f"{name} = conformed({name}, {self._global(layout.dtype)}, {sizes}, {origin})")

    def _span(self, number: int) -> str:
        layout = Layout.of(value_of(self.nodes[number]))
        return f"({variable(number)}.data_ptr(), {python(size_of(layout.span * layout.dtype.itemsize))})"

    def part(self, part: Part) -> None:
        loaded, slots, lines = self._global(own := LoadedPart(part, self.nodes)), list[str](), list[str]()

        def address(number: int) -> str:
            return f"{variable(number)}.data_ptr() or stand_in({variable(number)}, keep)"

        for argument in part.arguments:
            if argument.node is not None:
                self._conform(self.nodes[argument.node])
                slots.append(address(argument.node))
            slots += argument.numbers
        if part.updated:
            spans = (self._span(each.node) for each in part.arguments if each.node is not None)
            lines.append(f"    check_apart({part.updated}, {', '.join(spans)})")
        if own.constants:
            preparing = f"prepared_{loaded} = {loaded}.constants({', '.join(map(variable, part.frozen))})"
            if self._prepares_first:
                self.statements.insert(1, preparing)
            else:
                lines.append(f"    {preparing}")
            slots.append(f"prepared_{loaded}.slots")
        slots += [address(each.node) for each in part.arguments[: part.updated] if each.node is not None]
        for number, strides in part.results:
            layout = Layout.of(value_of(self.nodes[number]))
            sizes = f"{_tuple(map(python, layout.shape))}, {_tuple(strides)}"
            self.statements.append(f"{variable(number)} = empty_strided({sizes}, {self._global(layout.dtype)})")
            slots.append(address(number))
        lines = ["try:", *lines, f"    {loaded}.run({loaded}.pack({', '.join(slots)}))", "except REFUSALS as error:"]
        given = self.source([self.nodes[n] for n in part.reads]), _tuple(variable(n) for n, _ in part.results)
        lines.append(f"    {loaded}.in_pytorch(error, {', '.join(given)}, globals() | locals())")
        self.statements.append("\n".join(lines))
        self._finish(part)

    def _finish(self, part: Part) -> None:
        """A result with gaps was computed without them, so it is copied into the strides that it was traced with."""
        for number, strides in part.results:
            self._define(node := self.nodes[number])
            if strides == tuple(map(python, Layout.of(value_of(node)).strides)):
                self._trusted.add(node)
            self._conform(node)
        for number, target in part.aliases:
            self.statements.append(f"{variable(number)} = {variable(target)}")
            self._defined.add(self.nodes[number])
            self._trusted.add(self.nodes[number])
