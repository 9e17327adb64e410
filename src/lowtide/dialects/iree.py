"""IREE's `flow` dialect, and what its programs use of `hal`, `util`, `gpu` and `spirv`.

A `flow` op carries the dynamic sizes of every tensor that it touches.
"""

from typing import Any

from xdsl.dialects.builtin import StringAttr
from xdsl.parser import Parser

from lowtide.dialects import types
from lowtide.dialects.arith import VALUE
from lowtide.dialects.control import Function, adopt_function
from lowtide.dialects.core import Operation, Type, body
from lowtide.dialects.properties import I32_ARRAY, INDEX, SYMBOL, enum, flags, keyword
from lowtide.dialects.spec import SEGMENTS, Effect, define, operand_groups
from lowtide.dialects.syntax import parse_sizes, print_operands

_SOURCE, _RESULT = "source_dims*: index", "result_dims*: index"
for _name in ("reshape", "bitcast"):
    define(
        f"flow.tensor.{_name}",
        f"source: S, {_SOURCE}, {_RESULT} -> T",
        "$source : S ^source_dims -> T ^result_dims attrs",
    )
define("flow.tensor.splat", f"value: element(T), {_RESULT} -> T", "$value : T ^result_dims attrs")
define("flow.tensor.tie_shape", f"source: T, {_RESULT} -> T", "$source : T ^result_dims attrs")
define("flow.tensor.dynamic_constant", "-> T", "@value -> T attrs", value=VALUE)
define(
    "flow.tensor.load",
    f"source: S, {_SOURCE}, indices*: index -> element(S)",
    "$source { [ $indices ] } : S ^source_dims attrs",
)
define(
    "flow.tensor.store",
    f"value: element(T), target: T, {_RESULT}, indices*: index -> T",
    "$value , $target { [ $indices ] } : T ^result_dims attrs",
)
define(
    "flow.tensor.slice",
    f"source: S, {_SOURCE}, indices*: index, lengths*: index, {_RESULT} -> T",
    "$source [ $indices for $lengths ] : S ^source_dims -> T ^result_dims attrs",
)
define(
    "flow.tensor.update",
    f"target: T, {_RESULT}, indices*: index, source: S, {_SOURCE} -> T",
    "$source , $target [ $indices ] : S ^source_dims -> $target as T ^result_dims attrs",
)


class _Workgroups(Operation):
    """Parses and prints `[workload](arguments) : (types) -> types = (block arguments) { ... }`."""

    def print(self, printer: Any) -> None:
        groups = operand_groups(self)
        print_operands(printer, groups["workload"], "[]")
        print_operands(printer, groups["arguments"], "()")
        sides = []
        for values, name in ((groups["arguments"], "argument_dims"), (self.results, "result_dims")):
            dims, texts = iter(groups[name]), []
            for value in values:
                own = [printer.name_of(next(dims)) for size in types.shape(value.type) if size == types.DYNAMIC]
                texts.append(printer.text_of(value.type) + (f"{{{', '.join(own)}}}" if own else ""))
            sides.append(", ".join(texts))
        printer.print_string(f" : ({sides[0]}) -> {sides[1] if len(self.results) == 1 else f'({sides[1]})'}")
        printer.print_op_attributes(self.attributes, print_keyword=True)
        printer.print_string(" =\n    ")
        with printer.in_parens():
            printer.print_list(body(self).args, printer.print_block_argument)
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start, kinds, operand = parser.pos, parser.Delimiter, parser.parse_unresolved_operand
        workload = parser.parse_optional_comma_separated_list(kinds.SQUARE, operand) or []
        arguments = parser.parse_comma_separated_list(kinds.PAREN, operand)
        dims: list[list[Any]] = [[]]

        def shaped() -> Type:
            type = parser.parse_type()
            dims[-1] += parse_sizes(parser)
            return type

        parser.parse_punctuation(":")
        inputs = parser.parse_comma_separated_list(kinds.PAREN, shaped)
        parser.parse_punctuation("->")
        dims.append([])
        outputs = parser.parse_optional_comma_separated_list(kinds.PAREN, shaped)
        outputs = [shaped()] if outputs is None else outputs
        attributes = parser.parse_optional_attr_dict_with_keyword()
        parser.parse_punctuation("=")
        region = parser.parse_region(parser.parse_comma_separated_list(kinds.PAREN, parser.parse_argument))
        groups = [workload, arguments, *dims]
        operand_types = [*[types.index] * len(workload), *inputs, *[types.index] * sum(map(len, dims))]
        return cls.create(
            operands=parser.resolve_operands([each for group in groups for each in group], operand_types, start),
            result_types=outputs,
            properties={SEGMENTS: I32_ARRAY.encode(tuple(map(len, groups)))},
            attributes=dict(attributes.data) if attributes else {},
            regions=[region],
        )


DISPATCH = "flow.dispatch.workgroups"
define(
    DISPATCH,
    f"workload*: index, arguments*: Ts, argument_dims*: index, {_RESULT} -> Rs",
    base=_Workgroups,
    regions=1,
)
define(
    "flow.dispatch",
    f"arguments*: Ts, {_RESULT} -> Rs",
    "@callee ( $arguments ) ^result_dims attrs : fn",
    effect=Effect.READ,
    callee=SYMBOL,
)
define("flow.return", "values*: Ts", "attrs { $values : Ts }", is_terminator=True)


class _UtilFunction(Function):
    name = "util.func"

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        op = super().parse(parser)
        op.properties.setdefault("sym_visibility", StringAttr("public"))
        return op


adopt_function(_UtilFunction)
define("util.call", "operands*: Ts -> Rs", "@callee ( $operands ) attrs : fn", effect=Effect.WRITE, callee=SYMBOL)
define("util.return", "values*: Ts", "attrs { $values : Ts }", effect=Effect.WRITE, is_terminator=True)
define(
    "util.unfoldable_constant",
    "-> R",
    "@value attrs",
    infer=lambda bindings, properties: types.intern(properties["value"].get_type()),
    value=VALUE,
)
define("util.optimization_barrier", "values*: Ts -> Ts", "attrs $values : Ts", effect=Effect.WRITE)

define(
    "hal.interface.binding.subspan",
    "byte_offset?: index, dynamic_dims*: index -> T",
    "set ( @set ) binding ( @binding ) type ( @descriptor_type ) { alignment ( @alignment ) }"
    " { offset ( $byte_offset ) } { flags ( @descriptor_flags ) } attrs : T ^dynamic_dims",
    set=INDEX,
    binding=INDEX,
    descriptor_type=enum("uniform_buffer storage_buffer", 6),
    alignment=INDEX,
    descriptor_flags=enum("None ReadOnly Indirect"),
)
for _name in ("id", "count", "size"):
    define(f"hal.interface.workgroup.{_name}", "-> T", "[ @dimension ] attrs : T", dimension=INDEX)
_AXIS = keyword("gpu.dim", "x y z", opaque=True)
for _name in ("thread_id", "block_id", "block_dim", "grid_dim"):
    define(f"gpu.{_name}", "-> index", "@dimension attrs", dimension=_AXIS)
flags("spirv.storage_class")
flags("hal.descriptor_type")
flags("gpu.address_space")
