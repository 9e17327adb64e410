"""Writes one function as LLVM IR: its values, its blocks, and the structured control flow between them."""

from collections.abc import Callable, Mapping, Sequence
from itertools import count

from lowtide.backend.debug_lines import DebugLines
from lowtide.backend.spelling import results_name, type_name
from lowtide.dialects import control, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import Block, Operation, Type, Value, blocks, body, position, terminator
from lowtide.dialects.spec import prop
from lowtide.errors import InternalError, located
from lowtide.target import Target

Instruction = Callable[["FunctionWriter", Operation], str | None]
"""A function that writes an op's instructions and returns the operand text for its result."""
LIKELY = "!0"
"""Branch weights that favour the first successor."""
_LINKAGES = {"private": "internal", "nested": "weak hidden"}
"""The LLVM linkage for each visibility. A `nested` function is shared by the object files of one library only."""


def _known_trips(start: Value, stop: Value, step: Value) -> int | None:
    """Returns how often a loop with constant bounds runs, or None if its index may be negative or overflow."""
    first, bound, stride = map(constant_int, (start, stop, step))
    if first is None or bound is None or stride is None or first < 0 or stride <= 0:
        return None
    return max(-((first - bound) // stride), 0) if bound + stride < 1 << types.bits(stop.type) - 1 else None


class FunctionWriter:
    def __init__(
        self,
        instructions: Mapping[str, Instruction],
        declarations: dict[str, str],
        target: Target,
        debug: DebugLines | None,
    ) -> None:
        self.target = target
        self._instructions, self._declarations, self._debug = instructions, declarations, debug
        self._starts: dict[int, Operation] = {}
        """Maps the number of a line of output to the op whose instructions start there."""
        self._lines: list[str] = []
        self._names: dict[Value, str] = {}
        self._numbers = count()
        self._label = "entry"

    def write(self, function: Operation) -> str:
        distinct = control.marked_arguments(function, "llvm.noalias")
        arguments = [
            f"{type_name(each.type)} {'noalias ' if each.index in distinct else ''}{self._define(each)}"
            for each in body(function).args
        ]
        self._region(function)
        linkage = _LINKAGES.get(prop(function, "sym_visibility"), "")
        head = f"define {linkage} {results_name(control.signature(function)[1])} @{prop(function, 'sym_name')}"
        return "\n".join(
            [f"{head}({', '.join(arguments)}) #0{self._add_debug(function)} {{", "entry:", *self._lines, "}"]
        )

    def _add_debug(self, function: Operation) -> str:
        if self._debug is None:
            return ""
        scope = self._debug.function(prop(function, "sym_name"), position(function))
        place = self._debug.place(scope, position(function))
        for number, line in enumerate(self._lines):
            if number in self._starts:
                place = self._debug.place(scope, position(self._starts[number]))
            if line.startswith(" "):
                self._lines[number] += f", !dbg {place}"
        return f" !dbg {scope}"

    # For instructions

    def name(self, value: Value) -> str:
        return self._names[value]

    def bind(self, value: Value, name: str) -> None:
        self._names[value] = name

    def typed(self, *values: Value) -> str:
        return ", ".join(f"{type_name(value.type)} {self._names[value]}" for value in values)

    def line(self, text: str) -> None:
        self._lines.append("  " + text)

    def compute(self, text: str) -> str:
        name = f"%v{next(self._numbers)}"
        self._lines.append(f"  {name} = {text}")
        return name

    def call(self, callee: str, result: Type | None, arguments: Sequence[tuple[str, str]]) -> str | None:
        """Writes a call, given a type and an operand for each argument. A callee that starts with % is a pointer."""
        returns = type_name(result) if result else "void"
        if not callee.startswith("%"):
            callee = f'@"{callee}"'
            self._declarations[callee] = f"declare {returns} {callee}({', '.join(type for type, _ in arguments)})"
        text = f"call {returns} {callee}({', '.join(map(' '.join, arguments))})"
        if result:
            return self.compute(text)
        self.line(text)
        return None

    def declare(self, line: str, name: str | None = None) -> str:
        """Adds a line to the module, with `{}` for its name, and returns the name, which is fresh if none is given."""
        name = name or f"@global{len(self._declarations)}"
        self._declarations[name] = line.format(name)
        return name

    def labels(self, *stems: str) -> list[str]:
        number = next(self._numbers)
        return [f"{stem}{number}" for stem in stems]

    def start(self, label: str) -> None:
        self._lines.append(f"{label}:")
        self._label = label

    # Control flow

    def _define(self, value: Value) -> str:
        self._names[value] = f"%v{next(self._numbers)}"
        return self._names[value]

    def _region(self, function: Operation) -> None:
        """Writes a function's blocks.

        Each edge gets a label, since two may join the same blocks with different arguments.
        """
        entry, *others = control.reverse_postorder(function.regions[0])
        labels = {block: self.labels("block")[0] for block in others}
        edges: dict[Block, list[list[str]]] = {block: [] for block in others}
        phis = {}
        for block in (entry, *others):
            if block is not entry:
                self.start(labels[block])
                phis[block] = self._phis(block.args)
            values, end = self._block(block), terminator(block)
            targets = control.successors(end)
            ways = self.labels("edge", "other_edge") if len(targets) == 2 else []
            if ways:
                self.line(f"br {self.typed(values[0])}, label %{ways[0]}, label %{ways[1]}")
            for n, (target, arguments) in enumerate(targets):
                if ways:
                    self.start(ways[n])
                edges[target].append(self._jump(labels[target], [*map(self.name, arguments)]))
            if not targets:
                self._return(end)
        for block, lines in phis.items():
            for line, *entries in zip(lines, *edges[block]):
                self._lines[line] += ", ".join(entries)

    def _return(self, end: Operation) -> None:
        type = results_name(end.operand_types)
        whole = self.name(end.operands[0]) if len(end.operands) == 1 else "poison" if end.operands else ""
        for n, value in enumerate(end.operands if len(end.operands) > 1 else ()):
            whole = self.compute(f"insertvalue {type} {whole}, {self.typed(value)}, {n}")
        self.line("unreachable" if end.name == "llvm.unreachable" else f"ret {type} {whole}")

    def _block(self, block: Block) -> Sequence[Value]:
        end = terminator(block)
        for op in block.ops:
            if op is end:
                break
            self._starts[len(self._lines)] = op
            if op.name in control.STRUCTURED:
                {"scf.if": self._branch, "scf.for": self._counted_loop, "scf.while": self._loop}[op.name](op)
            elif op.name not in self._instructions:
                raise InternalError(located(position(op), f"{op.name} has reached the back end"))
            elif (result := self._instructions[op.name](self, op)) is not None:
                self._names[op.results[0]] = result
        self._starts[len(self._lines)] = block.parent_op() or end  # What follows is the work of the loop or branch.
        return tuple(end.operands)

    def _jump(self, label: str, values: Sequence[str]) -> list[str]:
        """Writes a branch, and returns the entries that it adds to the phis at its target."""
        self.line(f"br label %{label}")
        return [f"[{value}, %{self._label}]" for value in values]

    def _phis(self, values: Sequence[Value], *edges: list[str]) -> list[int]:
        """Writes a phi for each value, and returns their line numbers so that a back edge can be added later."""
        first = len(self._lines)
        for value, *entries in zip(values, *edges):
            self.line(f"{self._define(value)} = phi {type_name(value.type)} {', '.join(entries)}")
        return list(range(first, len(self._lines)))

    def _close(self, phis: list[int], head: str, values: Sequence[str]) -> None:
        for line, entry in zip(phis, self._jump(head, values)):
            self._lines[line] += ", " + entry

    def _branch(self, op: Operation) -> None:
        *arms, end = self.labels("then", "else", "endif")
        self.line(f"br {self.typed(op.operands[0])}, label %{arms[0]}, label %{arms[1]}")
        edges = []
        for label, block in zip(arms, [*blocks(op), None]):
            self.start(label)
            edges.append(self._jump(end, [*map(self.name, self._block(block))] if block else []))
        self.start(end)
        self._phis(op.results, *edges)

    def _counted_loop(self, op: Operation) -> None:
        (start, stop, step, *initial), (index, *carried) = op.operands, body(op).args
        if trips := _known_trips(start, stop, step):
            self._entered_loop(op, trips)
            return
        head, inside, end = self.labels("for", "do", "endfor")
        limit = None if types.is_index(index.type) or constant_int(step) == 1 else self._last_step(stop, step)
        tests = [self.compute(f"icmp slt {self.typed(start)}, {self.name(stop)}")] if limit else []
        entry = self._jump(head, [*map(self.name, (start, *initial)), *tests])
        self.start(head)
        phis = self._phis(body(op).args, entry)
        if limit:
            phis.append(len(self._lines))
        more = self.compute(f"phi i1 {entry[-1]}" if limit else f"icmp slt {self.typed(index)}, {self.name(stop)}")
        self.line(f"br i1 {more}, label %{inside}, label %{end}")
        self.start(inside)
        following = [*map(self.name, self._block(body(op)))]
        if limit:
            following.append(self.compute(f"icmp slt {self.typed(index)}, {limit}"))
        self._close(phis, head, [self.compute(f"add nsw {self.typed(index)}, {self.name(step)}"), *following])
        self.start(end)
        self._names.update(zip(op.results, map(self.name, carried)))

    def _entered_loop(self, op: Operation, trips: int) -> None:
        """Writes a loop that is known to run, with its test at the bottom, which saves LLVM from rotating it."""
        (start, stop, step, *initial), index = op.operands, body(op).args[0]
        if trips == 1:
            self._names.update(zip(body(op).args, map(self.name, (start, *initial))))
            self._names.update(zip(op.results, map(self.name, self._block(body(op)))))
            return
        head, end = self.labels("do", "endfor")
        entry = self._jump(head, [*map(self.name, (start, *initial))])
        self.start(head)
        phis = self._phis(body(op).args, entry)
        results = [*map(self.name, self._block(body(op)))]
        following = self.compute(f"add nuw nsw {self.typed(index)}, {self.name(step)}")
        more = self.compute(f"icmp ult {type_name(index.type)} {following}, {self.name(stop)}")
        self.line(f"br i1 {more}, label %{head}, label %{end}")
        for line, value in zip(phis, (following, *results)):
            self._lines[line] += f", [{value}, %{self._label}]"
        self.start(end)
        self._names.update(zip(op.results, results))

    def _last_step(self, stop: Value, step: Value) -> str:
        """Returns `stop - step`, saturated, with the step as unsigned.

        A user's loop may end near the top of its type, where the index after the last would overflow. So it goes on
        while the current index is below this.
        """
        type, lowest = type_name(stop.type), -(1 << types.bits(stop.type) - 1)
        room = self.compute(f"xor {self.typed(stop)}, {lowest}")
        left = self.call(f"llvm.usub.sat.{type}", stop.type, [(type, room), (type, self.name(step))])
        return self.compute(f"xor {type} {left}, {lowest}")

    def _loop(self, op: Operation) -> None:
        head, inside, end = self.labels("while", "do", "endwhile")
        entry = self._jump(head, [*map(self.name, op.operands)])
        self.start(head)
        phis = self._phis(body(op).args, entry)
        more, *values = self._block(body(op))
        self.line(f"br {self.typed(more)}, label %{inside}, label %{end}")
        self.start(inside)
        for outputs in (body(op, 1).args, op.results):
            self._names.update(zip(outputs, map(self.name, values)))
        self._close(phis, head, [*map(self.name, self._block(body(op, 1)))])
        self.start(end)
