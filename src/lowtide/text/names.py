"""The names that MLIR's printer gives to values and blocks, so that FileCheck tests carry over."""

from collections.abc import Sequence
from typing import Any

from lowtide.dialects import types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import Block, Operation, Region, Value
from lowtide.dialects.spec import operand_groups, prop

_STEMS = {
    **{f"memref.{name}": name for name in ("alloc", "alloca", "cast", "dim", "reinterpret_cast", "subview")},
    **{f"tensor.{name}": name for name in ("cast", "concat", "dim", "from_elements", "reshape", "splat")},
    "memref.assume_alignment": "assume_align",
    "tensor.collapse_shape": "collapsed",
    "tensor.expand_shape": "expanded",
    "tensor.extract": "extracted",
    "tensor.extract_slice": "extracted_slice",
    "tensor.insert": "inserted",
    "tensor.insert_slice": "inserted_slice",
    "tensor.pad": "padded",
}


def _result_groups(op: Operation) -> list[tuple[str | None, Sequence[Value]]]:
    """Returns the runs of results that share a name, each with the stem of that name."""
    name, results = op.name, tuple(op.results)
    if name == "arith.constant":
        type, number = results[0].type, constant(results[0])
        if types.is_shaped(type) or not types.is_integer(type):
            return [("cst", results)]
        if types.is_bool(type):
            return [("true" if number else "false", results)]
        return [(f"c{number}" if types.is_index(type) else f"c{number}_{type}", results)]
    if name == "memref.extract_strided_metadata":
        middle = len(results) // 2 + 1
        groups = results[:1], results[1:2], results[2:middle], results[middle:]
        return [pair for pair in zip(("base_buffer", "offset", "sizes", "strides"), groups) if pair[1]]
    if name.startswith(("gpu.", "hal.interface.workgroup.")) and (axis := prop(op, "dimension")) is not None:
        stem = name.removeprefix("gpu.").removeprefix("hal.interface.").replace(".", "_")
        return [(f"{stem}_{axis if isinstance(axis, str) else 'xyz'[axis]}", results)]
    return [(_STEMS.get(name), results)]


class Names:
    """Names values and blocks.

    A region is numbered before those nested in it, which each carry on from where it ended.
    """

    def __init__(self, root: Operation, *, generic: bool) -> None:
        self.values: dict[Value, str] = {}
        self.results: dict[Operation, str] = {}
        """The text that stands before each op's `=`."""
        self.blocks: dict[Block, str] = {}
        self._generic, self._taken = generic, dict[str, None]()
        self._numbers = self._arguments = self._conflicts = 0
        self._name_results(root)
        pending: list[tuple[Region, Any]] = [(region, self._state()) for region in root.regions]
        while pending:
            region, state = pending.pop()
            if not generic:
                self._numbers, self._arguments, self._conflicts, taken = state
                while len(self._taken) > taken:
                    self._taken.popitem()
            nested = self._name_region(region)
            state = self._state()
            pending += [(inner, state) for inner in nested]

    def _state(self) -> tuple[int, int, int, int]:
        return self._numbers, self._arguments, self._conflicts, len(self._taken)

    def _name_region(self, region: Region) -> list[Region]:
        nested: list[Region] = []
        for number, block in enumerate(region.blocks):
            self.blocks[block] = f"bb{number}"
            for argument in block.args:
                self.values[argument] = self._fresh(None if number else self._argument_stem(region, argument.index))
            for op in block.ops:
                self._name_results(op)
                nested += op.regions
        return nested

    def _argument_stem(self, region: Region, index: int) -> str:
        if region.parent and region.parent.name == "linalg.generic" and not self._generic:
            return "in" if index < len(operand_groups(region.parent)["inputs"]) else "out"
        self._arguments += 1
        return f"arg{self._arguments - 1}"

    def _name_results(self, op: Operation) -> None:
        if not op.results:
            return
        heads = []
        for stem, values in [(None, op.results)] if self._generic else _result_groups(op):
            name = self._fresh(stem)
            heads.append(name if len(values) == 1 else f"{name}:{len(values)}")
            for index, value in enumerate(values):
                self.values[value] = name if len(values) == 1 else f"{name}#{index}"
        self.results[op] = ", ".join(heads)

    def _fresh(self, stem: str | None) -> str:
        if stem is None:
            self._numbers += 1
            return f"%{self._numbers - 1}"
        name = stem
        while name in self._taken:
            name = f"{stem}_{self._conflicts}"
            self._conflicts += 1
        self._taken[name] = None
        return f"%{name}"
