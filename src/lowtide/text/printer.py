"""Prints IR as MLIR does."""

import math
from collections.abc import Mapping
from io import StringIO
from typing import Any

from xdsl.dialects.builtin import AffineMapAttr, DenseIntOrFPElementsAttr
from xdsl.ir import TypeAttribute
from xdsl.printer import Printer

from lowtide.dialects import affine, resources, syntax
from lowtide.dialects.core import Attribute, Block, Operation, Value, body
from lowtide.dialects.spec import SPECS
from lowtide.text.names import Names
from lowtide.text.resources import section

_DEFAULT_DIALECTS = {"builtin.module": "builtin.", "func.func": "func."}
"""The prefix that is left off the ops directly inside these."""


class MlirPrinter(Printer):
    def __init__(self, root: Operation, *, generic: bool, locations: bool, aliases: bool, elide: bool = False) -> None:
        self._elide, self.starts = elide, list[tuple[int, Operation]]()
        self._out = StringIO()
        super().__init__(stream=self._out, print_generic_format=generic, print_debuginfo=locations)
        self._root, self._names = root, Names(root, generic=generic)
        self._maps: dict[str, str] | None = {} if aliases else None
        self._blobs: dict[str, resources.Blob] = {}
        self._types: dict[int, tuple[Attribute, str]] = {}

    def text(self) -> str:
        self.print_op(self._root)
        aliases = "".join(f"{alias} = {map}\n" for map, alias in (self._maps or {}).items())
        return aliases + self._out.getvalue() + section(self._blobs.values())

    def print_string(self, text: str, *, indent: int | None = None) -> None:
        self._out.write(text.replace("\n", "\n" + "  " * (self._indent if indent is None else indent)))

    def _print_new_line(self, indent: int | None = None, print_message: bool = True) -> None:
        self.print_string("\n", indent=indent)

    def name_of(self, value: Value) -> str:
        return self._names.values.get(value, "<<UNKNOWN SSA VALUE>>")

    def text_of(self, attribute: Attribute) -> str:
        if known := self._types.get(id(attribute)):
            return known[1]
        outer, self._out = self._out, StringIO()
        if isinstance(attribute, AffineMapAttr):
            text = f"affine_map<{affine.show_map(attribute.data)}>"
            if self._maps is not None:
                text = self._maps.setdefault(text, f"#map{len(self._maps) or ''}")
        elif isinstance(attribute, resources.Resource):
            blob, is_elided = attribute.data, self._elide or attribute.data.name == resources.ELIDED
            name = resources.ELIDED if is_elided else f'"{self._blobs.setdefault(blob.name, blob).name}"'
            text = f"dense_resource<{name}> : {self.text_of(blob.type)}"
        else:
            super().print_attribute(attribute)
            text = self._out.getvalue()
        self._out = outer
        if isinstance(attribute, TypeAttribute | DenseIntOrFPElementsAttr):
            self._types[id(attribute)] = attribute, text
        return text

    def print_attribute(self, attribute: Attribute) -> None:
        self._out.write(self.text_of(attribute))

    def print_string_literal(self, string: str) -> None:
        """Prints a string as escaped bytes. A file's name need not be UTF-8."""
        self.print_bytes_literal(string.encode(errors="surrogateescape"))

    def print_float(self, value: float, type: Any) -> None:
        if math.isfinite(value):
            super().print_float(value, type)
        else:
            self._out.write(f"0x{type.pack((value,))[::-1].hex().upper()}")

    def print_attr_dict(self, attr_dict: Mapping[str, Attribute]) -> None:
        super().print_attr_dict(dict(sorted(attr_dict.items())))

    def print_ssa_value(self, value: Value) -> str:
        self._out.write(name := self.name_of(value))
        return name

    def _populate_block_name(self, block: Block, block_index: int | None = None) -> None:
        self._blocks[block] = self._names.blocks[block]

    def print_table_op(self, op: Operation) -> None:
        syntax.print_op(self, op)

    def print_op(self, op: Operation) -> None:
        self.starts.append((self._out.tell(), op))
        if op.results:
            self._out.write(f"{self._names.results[op]} = ")
        if self.print_generic_format or op.name not in SPECS or type(op).print is Operation.print:
            self.print_string_literal(op.name)
            self.print_op_with_default_format(op)
            return
        parent = op.parent_op()
        self._out.write(op.name.removeprefix(_DEFAULT_DIALECTS.get(parent.name, "") if parent else "builtin."))
        if op.name == "builtin.module":
            self._print_module(op)
        else:
            op.print(self)
        if self.print_debuginfo:
            self._out.write(f" {self.text_of(op.location)}")

    def _print_module(self, module: Operation) -> None:
        name: Any = module.properties.get("sym_name")
        if name:
            self._out.write(" ")
            self.print_symbol_name(name)
        self.print_op_attributes(module.attributes, print_keyword=True)
        self._out.write(" ")
        self.print_region(module.regions[0], print_empty_block=bool(body(module).ops))
