"""The quick ways to link IR must leave xDSL's private fields as xDSL's own methods do."""

import pytest
from xdsl.utils.lexer import Input
from xdsl.utils.mlir_lexer import MLIRLexer

from lowtide import text
from lowtide.dialects import links, types
from lowtide.dialects.core import UNKNOWN_LOCATION, Block, walk
from lowtide.dialects.spec import SPECS
from lowtide.text.lexer import Lexer

ADD = SPECS["arith.addi"].cls


def quickly(block):
    x, y = block.args
    last = links.create(ADD, [x, x], {}, [types.i32], UNKNOWN_LOCATION)
    links.insert(last, block, None)
    for before in (last, last, None):
        links.insert(links.create(ADD, [y, x], {}, [types.i32], UNKNOWN_LOCATION), block, before)
    links.replace_uses(y, x)
    links.erase(block.first_op)


def as_xdsl_does(block):
    x, y = block.args
    block.add_op(last := ADD.create(operands=[x, x], result_types=[types.i32]))
    first, second, third = (ADD.create(operands=[y, x], result_types=[types.i32]) for _ in range(3))
    block.insert_ops_before([first, second], last)
    block.add_op(third)
    y.replace_all_uses_with(x)
    block.erase_op(block.first_op)


def fields(build):
    """Returns every field of a block, its ops, their results and their uses, with each such object as a number."""
    build(block := Block(arg_types=[types.i32] * 2))
    nodes = [block, *block.args, *(x for op in block.ops for x in (op, *op.results, *op._operand_uses))]
    numbers = {id(node): number for number, node in enumerate(nodes)}

    def plain(value):
        return [*map(plain, value)] if isinstance(value, tuple) else numbers.get(id(value), value)

    return [
        {name: plain(getattr(node, name)) for name in {*node.__dataclass_fields__, *vars(node)} - {"traits"}}
        for node in nodes
    ]


def test_links_are_those_that_xdsl_makes():
    assert fields(quickly) == fields(as_xdsl_does)


def test_an_op_in_use_cannot_be_erased():
    module = text.parse("func.func @f(%x: i32) -> i32 { %y = arith.addi %x, %x : i32 return %y : i32 }")
    with pytest.raises(ValueError, match="still has uses"):
        links.erase(walk(module, "arith.addi")[0])


def test_the_lexer_finds_the_tokens_that_xdsl_does():
    source = '%0:2 = a.b$ %x-y#1, %12ab // c\n {-# #-} {k} !t.p<4x8xf32> -> -1 0x1F 0xg 12.5e3 7 "s" @f ^b ... é [#m]?'

    def tokens(lexer):
        while (token := lexer.lex()).text:
            yield token.kind, token.text, token.span.start, token.span.end

    assert [*tokens(Lexer(Input(source, "")))] == [*tokens(MLIRLexer(Input(source, "")))]
