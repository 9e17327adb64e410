"""The ops of `scf` that `passes.simplify_scf` turns into `for` and `if`. `control` has those."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects import scf
from xdsl.parser import Parser

from lowtide.dialects import types
from lowtide.dialects.core import Block, Operation, Region, Value, body
from lowtide.dialects.properties import I32_ARRAY, I64_ARRAY
from lowtide.dialects.spec import SEGMENTS, SPECS, Effect, Index, adopt, define, operand_groups, prop
from lowtide.dialects.syntax import parse_results

_BOUNDS = {"lower": "staticLowerBound", "upper": "staticUpperBound", "step": "staticStep"}


def bounds(loop: Operation) -> list[list[Index]]:
    """Returns the starts, stops and steps of a `forall` or `parallel`."""
    groups = operand_groups(loop)
    if loop.name == "scf.parallel":
        return [[*groups[name]] for name in _BOUNDS]
    lists = ((iter(groups[name]), prop(loop, key)) for name, key in _BOUNDS.items())
    return [[next(dynamic) if entry == types.DYNAMIC else entry for entry in static] for dynamic, static in lists]


class _Nest(Operation):
    """Parses and prints `(%i, ..) = (starts) to (stops) step (steps)` or `(%i, ..) in (stops)`, then initial values."""

    def print(self, printer: Any) -> None:
        def listed(entries: Sequence[Index]) -> str:
            return f"({', '.join(str(x) if isinstance(x, int) else printer.name_of(x) for x in entries)})"

        (starts, stops, steps), arguments, inits = bounds(self), body(self).args, operand_groups(self)["inits"]
        printer.print_string(
            f" {listed(arguments[: len(stops)])} = {listed(starts)} to {listed(stops)} step {listed(steps)}"
        )
        if inits:
            pairs = ", ".join(" = ".join(map(printer.name_of, pair)) for pair in zip(arguments[len(stops) :], inits))
            head = f"shared_outs({pairs})" if self.name == "scf.forall" else f"init {listed(inits)}"
            printer.print_string(f" {head} -> ({', '.join(map(printer.text_of, self.result_types))})")
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)
        printer.print_op_attributes(self.attributes)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start, parens, is_forall = parser.pos, parser.Delimiter.PAREN, cls.name == "scf.forall"

        def entries(word: str) -> list[Any]:
            parser.parse_characters(word)
            return parser.parse_comma_separated_list(
                parens, lambda: parser.parse_optional_operand(types.index) or parser.parse_integer()
            )

        def shared() -> Any:
            arguments.append(parser.parse_argument(expect_type=False))
            parser.parse_punctuation("=")
            return parser.parse_unresolved_operand()

        arguments = parser.parse_comma_separated_list(parens, lambda: parser.parse_argument(expect_type=False))
        rank = len(arguments)
        lists = (
            [[0] * rank, entries("in"), [1] * rank]
            if parser._current_token.text == "in"
            else [*map(entries, ("=", "to", "step"))]
        )
        has_inits = parser.parse_optional_keyword("shared_outs" if is_forall else "init")
        inits = (
            parser.parse_comma_separated_list(parens, shared if is_forall else parser.parse_unresolved_operand)
            if has_inits
            else []
        )
        results = parse_results(parser)
        groups = [
            *([x for x in each if isinstance(x, Value)] for each in lists),
            parser.resolve_operands(inits, results, start),
        ]
        region = parser.parse_region(
            [each.resolve(type) for each, type in zip(arguments, [*[types.index] * rank, *results])]
        )
        block, end = region.blocks[0], "scf.forall.in_parallel" if is_forall else "scf.reduce"
        if block.last_op is None or block.last_op.name != end:
            block.add_op(SPECS[end].cls.create(regions=[Region(Block())] if is_forall else []))
        properties = {SEGMENTS: I32_ARRAY.encode(tuple(map(len, groups)))}
        for key, each in zip(_BOUNDS.values(), lists * is_forall):
            properties[key] = I64_ARRAY.encode(tuple(x if isinstance(x, int) else types.DYNAMIC for x in each))
        operands, attributes = [x for group in groups for x in group], parser.parse_optional_attr_dict()
        return cls.create(
            operands=operands, result_types=results, properties=properties, attributes=attributes, regions=[region]
        )


class _Reduce(scf.ReduceOp):
    """Parses and prints `(values : types) { combiner }, ..`."""

    def print(self, printer: Any) -> None:
        if self.operands:
            names, kinds = map(printer.name_of, self.operands), map(printer.text_of, self.operand_types)
            printer.print_string(f"({', '.join(names)} : {', '.join(kinds)}) ")
            printer.print_list(self.regions, printer.print_region)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        start, plain = parser.pos, parser.Delimiter.NONE
        if not parser.parse_optional_punctuation("("):
            return cls.create()
        names = parser.parse_comma_separated_list(plain, parser.parse_unresolved_operand)
        parser.parse_punctuation(":")
        operands = parser.resolve_operands(names, parser.parse_comma_separated_list(plain, parser.parse_type), start)
        parser.parse_punctuation(")")
        return cls.create(operands=operands, regions=parser.parse_comma_separated_list(plain, parser.parse_region))


_NEST = "lower*: index, upper*: index, step*: index, inits*: Ts -> Ts"
_STATIC: dict[str, Any] = dict.fromkeys(_BOUNDS.values(), I64_ARRAY)
define("scf.forall", _NEST, base=_Nest, regions=1, **_STATIC)
define("scf.forall.in_parallel", "", "region attrs", is_terminator=True)
define("scf.parallel", _NEST, base=_Nest, regions=1)
adopt(_Reduce)
define("scf.reduce.return", "value: T", "$value attrs : T", is_terminator=True)
adopt(scf.IndexSwitchOp, Effect.NONE, "key", cases=I64_ARRAY)
adopt(scf.ExecuteRegionOp, Effect.NONE)
