"""Functions and control flow: xDSL's `func`, `cf` and `scf` ops, and how values flow through them."""

from collections.abc import Iterator, Sequence
from typing import Any

from xdsl.dialects import builtin, cf, func, scf
from xdsl.ir import SSAValues
from xdsl.parser import Parser

from lowtide import graphs
from lowtide.dialects import types
from lowtide.dialects.core import (
    Block,
    BlockArgument,
    Operation,
    OpResult,
    Region,
    Type,
    Value,
    blocks,
    body,
    erase,
    terminator,
)
from lowtide.dialects.properties import ANY, STRING, SYMBOL, Codec
from lowtide.dialects.spec import Effect, adopt, define, prop, set_prop


class WhileOp(scf.WhileOp):
    """Extends xDSL's `scf.while` to read a loop that carries nothing, for which MLIR leaves out the parentheses."""

    def print(self, printer: Any) -> None:
        pairs = ", ".join(" = ".join(map(printer.name_of, pair)) for pair in zip(body(self).args, self.operands))
        printer.print_string(f" ({pairs}) : " if pairs else " : ")
        printer.print_function_type(self.operand_types, self.result_types)
        printer.print_string(" ")
        printer.print_region(self.regions[0], print_entry_block_args=False)
        printer.print_string(" do ")
        printer.print_region(self.regions[1])
        printer.print_op_attributes(self.attributes, print_keyword=True)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        if not parser.parse_optional_punctuation(":"):
            return super().parse(parser)
        results, before = parser.parse_function_type().outputs.data, parser.parse_region()
        parser.parse_keyword("do")
        return cls([], results, before, parser.parse_region())


class Function(func.FuncOp):
    """Implements `func.func` and is the base of other dialects' functions, since xDSL's does not print as
    MLIR's does.
    """

    name = "func.func"

    def print(self, printer: Any) -> None:
        rest, (inputs, outputs), entry = dict(self.properties), signature(self), self.regions[0].first_block
        words = [prop(self, key) for key in ("linkage", "sym_visibility") if rest.pop(key, None)]
        printer.print_string("".join(f" {word}" for word in words if word != "external") + " ")
        printer.print_symbol_name(rest.pop("sym_name"))

        def listed(kinds: Sequence[Type], key: str, values: Sequence[BlockArgument] = ()) -> str:
            texts = [*map(printer.text_of, kinds)]
            attributes: Any = rest.pop(key, ())
            for n, attrs in enumerate(attributes):
                if attrs.data:
                    texts[n] += f" {printer.text_of(attrs)}"
            for n, value in enumerate(values):
                location = f" {printer.text_of(value.location)}" if printer.print_debuginfo else ""
                texts[n] = f"{printer.name_of(value)}: {texts[n]}{location}"
            return ", ".join(texts)

        printer.print_string(f"({listed(inputs, 'arg_attrs', entry.args if entry else ())})")
        if results := listed(outputs, "res_attrs"):
            is_bare = len(outputs) == 1 and results[0] != "(" and results[-1] != "}"
            printer.print_string(f" -> {results}" if is_bare else f" -> ({results})")
        del rest["function_type"]
        printer.print_op_attributes(rest | self.attributes, print_keyword=True)
        if entry:
            printer.print_string(" ")
            printer.print_region(self.regions[0], print_entry_block_args=False)

    @classmethod
    def parse(cls, parser: Parser) -> Any:
        parsed = func.FuncOp.parse(parser)
        region = parsed.detach_region(0)
        return cls.create(properties=parsed.properties, attributes=parsed.attributes, regions=[region])


def adopt_function(cls: type[Operation], **properties: Codec) -> None:
    common = {"sym_name": STRING, "sym_visibility": STRING, "function_type": ANY, "arg_attrs": ANY, "res_attrs": ANY}
    adopt(cls, Effect.WRITE, **common, **properties)


_cls: type[Operation]
for _cls in (builtin.UnrealizedConversionCastOp, scf.YieldOp):
    adopt(_cls)
adopt(scf.ForOp, Effect.NONE, "lower upper step")
adopt(scf.IfOp, Effect.NONE, "condition")
adopt(scf.ConditionOp, Effect.NONE, "condition")
for _cls in (builtin.ModuleOp, WhileOp, func.ReturnOp, cf.BranchOp):
    adopt(_cls, Effect.WRITE)
adopt(cf.ConditionalBranchOp, Effect.WRITE, "condition")
adopt_function(Function)
adopt(func.CallOp, Effect.WRITE, callee=SYMBOL)
define("cf.assert", "condition: i1", "$condition , @msg attrs", effect=Effect.WRITE, msg=STRING)
define("ub.poison", "-> T", "attrs : T")

FUNCTIONS = ("func.func", "tt.func", "llvm.func", "util.func")
ISOLATED = (*FUNCTIONS, "builtin.module", "flow.dispatch.workgroups")
"""The ops that are isolated from above: nothing inside them uses a value from outside."""
LOOPS = ("scf.for", "scf.while")
STRUCTURED = ("scf.if", *LOOPS)
CAST = "builtin.unrealized_conversion_cast"


def _members(holder: Operation) -> Iterator[Operation]:
    """Yields the ops of a module, and those inside any that is neither a function nor another module."""
    for op in (op for block in blocks(holder) for op in block.ops):
        yield op
        if op.regions and op.name not in ISOLATED:
            yield from _members(op)


def functions(module: Operation) -> list[Operation]:
    """Returns the module's own functions that have a body. Those of a nested module are in another symbol table."""
    return [op for op in _members(module) if op.name in FUNCTIONS and op.regions[0].first_block]


def nested_modules(module: Operation) -> list[builtin.ModuleOp]:
    """Returns the modules that are one level down."""
    return [op for op in _members(module) if isinstance(op, builtin.ModuleOp)]


def public_functions(module: Operation) -> dict[str, Operation]:
    return {prop(each, "sym_name"): each for each in functions(module) if prop(each, "sym_visibility") != "private"}


def without_nested_modules(module: builtin.ModuleOp) -> builtin.ModuleOp:
    """Returns a copy of the module that has only its own symbols."""
    for inner in nested_modules(own := module.clone()):
        erase(inner)
    return own


def with_one_entry(module: builtin.ModuleOp, name: str) -> builtin.ModuleOp:
    """Returns a copy of the module in which every other function is private."""
    for each in functions(own := without_nested_modules(module)):
        set_prop(each, "sym_visibility", "public" if prop(each, "sym_name") == name else "private")
    return own


def signature(function: Operation) -> tuple[Sequence[Type], Sequence[Type]]:
    """Returns the types of a function's arguments and results."""
    type: Any = function.properties["function_type"]
    return type.inputs.data, type.outputs.data


def update_function_type(function: Operation) -> None:
    """Make a function's type agree with its arguments and its first return."""
    returns = (terminator(block) for block in blocks(function) if terminator(block).name.endswith(".return"))
    outputs = next((op.operand_types for op in returns), ())
    function.properties["function_type"] = types.function(body(function).arg_types, outputs)


def mark_arguments(function: Operation, indices: Sequence[int], name: str) -> None:
    """Give some arguments a unit attribute."""
    old: Any = function.properties.get("arg_attrs", ())
    old = [*old, *[builtin.DictionaryAttr({})] * (len(body(function).args) - len(old))]
    function.properties["arg_attrs"] = builtin.ArrayAttr(
        builtin.DictionaryAttr({**attrs.data, name: builtin.UnitAttr()}) if n in indices else attrs
        for n, attrs in enumerate(old)
    )


def marked_arguments(function: Operation, name: str) -> frozenset[int]:
    attributes: Any = function.properties.get("arg_attrs", ())
    return frozenset(n for n, attrs in enumerate(attributes) if name in attrs.data)


def successors(branch: Operation) -> list[tuple[Block, Sequence[Value]]]:
    """Returns the blocks that a terminator may jump to, each with its arguments."""
    if isinstance(branch, cf.ConditionalBranchOp):
        return [(branch.then_block, branch.then_arguments), (branch.else_block, branch.else_arguments)]
    return [(block, tuple(branch.operands)) for block in branch.successors]


class Channel:
    """Describes one position in an `scf` op's lists of values: the operands that feed it and the values that
    it feeds.
    """

    def __init__(self, inputs: Sequence[tuple[Operation, int]], outputs: Sequence[Value]) -> None:
        self.inputs, self.outputs = inputs, outputs

    @property
    def sources(self) -> list[Value]:
        return [op.operands[index] for op, index in self.inputs]


def channels(op: Operation) -> list[Channel]:
    """Returns a channel for every way that a value enters or leaves the regions of an `scf` op."""
    ends = [terminator(block) for block in blocks(op)]
    if op.name == "scf.if":
        return [Channel([(end, n) for end in ends], [result]) for n, result in enumerate(op.results)]
    if op.name == "scf.for":
        pairs = enumerate(zip(body(op).args[1:], op.results))
        return [Channel([(op, n + 3), (ends[0], n)], outputs) for n, outputs in pairs]
    before = [Channel([(op, n), (ends[1], n)], [arg]) for n, arg in enumerate(body(op).args)]
    return before + [Channel([(ends[0], n + 1)], pair) for n, pair in enumerate(zip(body(op, 1).args, op.results))]


def channel_of(value: Value) -> Channel | None:
    """Returns the channel that gives `value`, or None if it is no result or carried argument of an `scf` op."""
    op = value.op if isinstance(value, OpResult) else value.owner.parent_op()
    if op is None or op.name not in STRUCTURED:
        return None
    return next((channel for channel in channels(op) if value in channel.outputs), None)


def add_channel(like: Channel, type: Type, placeholder: Value) -> Channel:
    """Add a channel beside an existing one. Its inputs are `placeholder` until the caller sets them."""
    inputs, outputs = [], list[Value]()
    for op, _ in like.inputs:
        inputs.append((op, len(op.operands)))
        op.operands = [*op.operands, placeholder]
    for value in like.outputs:
        if isinstance(value, BlockArgument):
            outputs.append(value.block.insert_arg(type, len(value.block.args)))
        else:
            assert isinstance(value, OpResult)
            outputs.append(result := OpResult(type, value.op, len(value.op.results)))
            value.op.results = SSAValues((*value.op.results, result))
    return Channel(inputs, outputs)


def cut_channels(dropped: Sequence[Channel]) -> None:
    """Remove the inputs of some channels of one op. Follow it with `drop_outputs`."""
    inputs = {pair for channel in dropped for pair in channel.inputs}
    for op in {op for op, _ in inputs}:
        op.operands = [value for n, value in enumerate(op.operands) if (op, n) not in inputs]


def drop_outputs(dropped: Sequence[Channel]) -> None:
    for value in (value for channel in dropped for value in channel.outputs):
        if isinstance(value, BlockArgument):
            value.block.erase_arg(value)
        else:
            assert isinstance(value, OpResult) and not value.uses
            value.op.results = SSAValues(result for result in value.op.results if result is not value)
            for index, result in enumerate(value.op.results):
                result.index = index


def reverse_postorder(region: Region) -> list[Block]:
    return graphs.reverse_postorder(region.blocks[0], lambda block: block.last_op.successors if block.last_op else ())


def carry(loop: Operation, initial: Value) -> Channel:
    """Make an `scf.for` carry one more value, which stays `initial` until the caller sets what it yields."""
    pattern = Channel([(loop, 0), (terminator(body(loop)), 0)], [body(loop).args[0], OpResult(initial.type, loop, 0)])
    return add_channel(pattern, initial.type, initial)
