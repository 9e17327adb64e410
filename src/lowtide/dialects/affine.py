"""The part of the `affine` dialect that addresses memory, and the text and meaning of affine expressions."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xdsl.dialects.builtin import AffineMapAttr
from xdsl.ir.affine import AffineBinaryOpExpr, AffineConstantExpr, AffineDimExpr, AffineSymExpr
from xdsl.parser import AffineParser, Parser

from lowtide.dialects import types
from lowtide.dialects.core import AffineExpr, AffineMap, Block, Operation, Value, body
from lowtide.dialects.properties import I32_ARRAY, INDEX, MAP
from lowtide.dialects.spec import SEGMENTS, SPECS, Effect, define, operand_groups, prop
from lowtide.dialects.syntax import print_operands

T = TypeVar("T")
_OPERATORS = {"Mul": "*", "Mod": "mod", "FloorDiv": "floordiv", "CeilDiv": "ceildiv"}


def evaluate(
    expression: AffineExpr,
    map: AffineMap,
    operands: Sequence[T],
    number: Callable[[int], T],
    apply: Callable[[str, T, T], T],
) -> T:
    """Evaluates an affine expression bottom up. `apply` gets one of Add, Mul, Mod, FloorDiv and CeilDiv."""
    if isinstance(expression, AffineDimExpr | AffineSymExpr):
        return operands[expression.position + map.num_dims * isinstance(expression, AffineSymExpr)]
    if isinstance(expression, AffineConstantExpr):
        return number(expression.value)
    assert isinstance(expression, AffineBinaryOpExpr)
    sides = (evaluate(side, map, operands, number, apply) for side in (expression.lhs, expression.rhs))
    return apply(expression.kind.name, *sides)


def _show(expression: Any, dims: Sequence[str], symbols: Sequence[str], tight: bool = False) -> str:
    if isinstance(expression, AffineConstantExpr):
        return str(expression.value)
    if not isinstance(expression, AffineBinaryOpExpr):
        return (dims if isinstance(expression, AffineDimExpr) else symbols)[int(expression.position)]
    left, right, kind = expression.lhs, expression.rhs, expression.kind.name
    if kind == "Mul" and right == AffineExpr.constant(-1):
        text = "-" + _show(left, dims, symbols, True)
    elif kind != "Add":
        text = f"{_show(left, dims, symbols, True)} {_OPERATORS[kind]} {_show(right, dims, symbols, True)}"
    else:
        first, second = _show(left, dims, symbols), _show(right, dims, symbols)
        is_product = isinstance(right, AffineBinaryOpExpr) and right.kind.name == "Mul"
        if second.startswith("-") and (is_product or isinstance(right, AffineConstantExpr)):
            text = f"{first} - {second[1:]}"
        elif is_product and second.rpartition(" * ")[2].startswith("-"):
            text = f"{first} - {' * '.join(second.rsplit(' * -', 1))}"
        else:
            text = f"{first} + {second}"
    return f"({text})" if tight else text


def show_map(map: AffineMap) -> str:
    dims, symbols = [f"d{n}" for n in range(map.num_dims)], [f"s{n}" for n in range(map.num_symbols)]
    results = ", ".join(_show(result, dims, symbols) for result in map.results)
    return f"({', '.join(dims)}){f'[{chr(44).join(symbols)}]'.replace(',', ', ') * bool(symbols)} -> ({results})"


def _parse_application(parser: Parser) -> tuple[AffineMapAttr, list[Value]]:
    """Parses `map(dims)[symbols]`, and returns the map and its operands."""
    start, map = parser.pos, parser.parse_attribute()
    if not isinstance(map, AffineMapAttr):
        parser.raise_error("expected an affine map", start)
    operand = lambda: parser.parse_operand(types.index)  # noqa: E731
    dims = parser.parse_comma_separated_list(parser.Delimiter.PAREN, operand)
    symbols = parser.parse_optional_comma_separated_list(parser.Delimiter.SQUARE, operand) or []
    if (len(dims), len(symbols)) != (map.data.num_dims, map.data.num_symbols):
        parser.raise_error("the operands do not match the map's dimensions and symbols", start)
    return map, [*dims, *symbols]


def _print_application(printer: Any, map: Any, operands: Sequence[Value]) -> None:
    printer.print_attribute(map)
    print_operands(printer, operands[: map.data.num_dims], "()")
    if map.data.num_symbols:
        print_operands(printer, operands[map.data.num_dims :], "[]")


class _Apply(Operation):
    def print(self, printer: Any) -> None:
        printer.print_string(" ")
        _print_application(printer, self.properties["map"], self.operands)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        map, operands = _parse_application(parser)
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=operands, result_types=[types.index], properties={"map": map}, attributes=attributes)


class _Subscripts(AffineParser):
    """Reads `%i + symbol(%n)`, collecting the values."""

    def __init__(self, parser: Parser) -> None:
        super().__init__(parser._parser_state)
        self._parser, self.dims, self.symbols = parser, list[Value](), list[Value]()

    def _value(self) -> AffineExpr | None:
        is_symbol = self.parse_optional_keyword("symbol") and self.parse_punctuation("(")
        if not is_symbol and not self._current_token.text.startswith("%"):
            return None
        value, known = self._parser.parse_operand(types.index), self.symbols if is_symbol else self.dims
        if value not in known:
            known.append(value)
        if is_symbol:
            self.parse_punctuation(")")
        return (AffineExpr.symbol if is_symbol else AffineExpr.dimension)(known.index(value))

    def read(self) -> AffineMap:
        results = self.parse_comma_separated_list(self.Delimiter.SQUARE, lambda: self._parse_affine_expr(self._value))
        return AffineMap(len(self.dims), len(self.symbols), tuple(results))


class _Access(Operation):
    def print(self, printer: Any) -> None:
        groups, map = operand_groups(self), prop(self, "map")
        names = [printer.name_of(index) for index in groups["indices"]]
        symbols = [f"symbol({name})" for name in names[map.num_dims :]]
        heads = ", ".join(printer.name_of(value) for value in (*groups.get("value", ()), *groups["memref"]))
        printer.print_string(f" {heads}[{', '.join(_show(result, names, symbols) for result in map.results)}]")
        printer.print_op_attributes(self.attributes)
        printer.print_string(f" : {printer.text_of(groups['memref'][0].type)}")

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start, is_load = parser.pos, cls.name == "affine.load"
        heads = parser.parse_comma_separated_list(parser.Delimiter.NONE, parser.parse_unresolved_operand)
        map = (subscripts := _Subscripts(parser)).read()
        attributes = parser.parse_optional_attr_dict()
        parser.parse_punctuation(":")
        type = parser.parse_type()
        element = types.element(type)
        resolved = parser.resolve_operands(heads, [type] if is_load else [element, type], start)
        return cls.create(
            operands=[*resolved, *subscripts.dims, *subscripts.symbols],
            result_types=[element] if is_load else [],
            properties={"map": AffineMapAttr(map)},
            attributes=attributes,
        )


class _For(Operation):
    """Parses and prints an `affine.for`, which here carries no values."""

    def print(self, printer: Any) -> None:
        groups = operand_groups(self)
        printer.print_string(f" {printer.name_of(body(self).args[0])}")
        for side, word, extreme in (("lower", "=", "max"), ("upper", "to", "min")):
            attr: Any = self.properties[f"{side}BoundMap"]
            printer.print_string(f" {word} " + (f"{extreme} " if len(attr.data.results) > 1 else ""))
            if len(attr.data.results) == 1 and not groups[side]:
                printer.print_string(_show(attr.data.results[0], [], []))
            elif attr.data == _SYMBOL:
                printer.print_operand(groups[side][0])
            else:
                _print_application(printer, attr, groups[side])
        printer.print_string(" " if prop(self, "step") == 1 else f" step {prop(self, 'step')} ")
        printer.print_region(self.regions[0], print_entry_block_args=False, print_block_terminators=False)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        index = parser.parse_argument(expect_type=False).resolve(types.index)
        index.location = parser.parse_optional_location()
        (lower, first), (upper, last) = _parse_bound(parser, "=", "max"), _parse_bound(parser, "to", "min")
        step = parser.parse_integer() if parser.parse_optional_keyword("step") else 1
        region = parser.parse_region([index])
        block: Block = region.blocks[0]
        if block.last_op is None or block.last_op.name != "affine.yield":
            block.add_op(SPECS["affine.yield"].cls.create())
        properties = {"lowerBoundMap": lower, "upperBoundMap": upper, "step": INDEX.encode(step)}
        properties[SEGMENTS] = I32_ARRAY.encode((len(first), len(last), 0))
        attributes = parser.parse_optional_attr_dict()
        return cls.create(operands=[*first, *last], properties=properties, regions=[region], attributes=attributes)


_SYMBOL = AffineMap(0, 1, (AffineExpr.symbol(0),))


def _parse_bound(parser: Parser, word: str, extreme: str) -> tuple[Any, list[Value]]:
    parser.parse_characters(word)
    parser.parse_optional_keyword(extreme)
    if (number := parser.parse_optional_integer()) is not None:
        return AffineMapAttr(AffineMap.constant_map(number)), []
    if value := parser.parse_optional_operand(types.index):
        return AffineMapAttr(_SYMBOL), [value]
    return _parse_application(parser)


define("affine.apply", "indices*: index -> index", base=_Apply, map=MAP)
define("affine.load", "memref: M, indices*: index -> element(M)", base=_Access, effect=Effect.READ, map=MAP)
define("affine.store", "value: element(M), memref: M, indices*: index", base=_Access, effect=Effect.WRITE, map=MAP)
define(
    "affine.for",
    "lower*: index, upper*: index, inits*: Ts",
    base=_For,
    regions=1,
    lowerBoundMap=MAP,
    upperBoundMap=MAP,
    step=INDEX,
)
define("affine.yield", "", "attrs", is_terminator=True)
