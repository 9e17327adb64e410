import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lowtide
from lowtide import text
from lowtide.dialects import arith, types
from lowtide.dialects.core import Block, position, walk
from lowtide.dialects.verify.verifier import verify
from lowtide.errors import InternalError
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.conversion import Conversion, ConversionTarget, TypeConverter
from lowtide.rewrite.greedy import apply_greedily
from lowtide.rewrite.rules import Declined, Rules, rewrite_each

SOURCE = """
func.func @f(%x: i16, %c: i1) -> i16 {
  %y = scf.if %c -> (i16) {
    %z = arith.muli %x, %x : i16
    scf.yield %z : i16
  } else {
    scf.yield %x : i16
  }
  %r = func.call @f(%y, %c) : (i16, i1) -> i16
  func.return %r : i16
}
"""
WIDEN = TypeConverter(
    lambda type: types.i64 if type == types.i16 else None, lambda type: types.i32 if type == types.i16 else None
)


def names(module):
    return [op.name for op in walk(module)]


def test_a_rule_that_declines_changes_nothing_and_says_why():
    rules, module = Rules(), text.parse(SOURCE)
    before = text.show(module)

    @rules.on("arith.muli")
    def hesitate(b, op, state):
        b.add(*op.operands)
        return Declined("second thoughts")

    ((op, declined),) = rewrite_each(walk(module), rules, None)
    assert (op.name, declined.reason, text.show(module)) == ("arith.muli", "second thoughts", before)


def test_new_ops_get_the_location_of_the_old():
    rules, module = Rules(), text.parse(SOURCE, "f.mlir")
    rules.on("arith.muli")(lambda b, op, state: b.add(*op.operands))
    apply_greedily(module, rules, None)
    assert [str(position(op)) for op in walk(module, "arith.addi")] == ["f.mlir:4:10"]


def test_rules_that_undo_each_other_are_stopped():
    rules = Rules()
    rules.on("arith.muli")(lambda b, op, state: b.add(*op.operands))
    rules.on("arith.addi")(lambda b, op, state: b.mul(*op.operands))
    with pytest.raises(InternalError, match="do not converge"):
        apply_greedily(text.parse(SOURCE), rules, None)


def test_a_rule_that_crashes_is_blamed_with_its_line():
    rules = Rules()
    rules.on("arith.muli")(lambda b, op, state: 1 / 0)
    with pytest.raises(InternalError, match=r"f\.mlir:4:10: the rule <lambda> failed on arith\.muli"):
        apply_greedily(text.parse(SOURCE, "f.mlir"), rules, None)


def test_conversion_of_signatures_calls_and_regions():
    module = text.parse(SOURCE)
    target = ConversionTarget(legal_if=lambda op: not WIDEN.changes(op))
    Conversion(Rules(), target, WIDEN, retypes=lambda op: True).run(module, full=True)
    verify(module)
    assert text.show(module) == text.show(text.parse(SOURCE.replace("i16", "i32")))  # The later rule won.


def test_partial_conversion_leaves_casts_and_full_conversion_refuses():
    rules, target = Rules(), ConversionTarget(illegal={"arith.muli"}, legal={"arith", "builtin"})
    rules.on("arith.muli")(lambda b, op, conversion: b.add(*conversion.operands(b, op)))
    Conversion(rules, target, WIDEN).run(module := text.parse(SOURCE))
    verify(module)
    assert names(module)[2:5] == [
        "builtin.unrealized_conversion_cast",
        "arith.addi",
        "builtin.unrealized_conversion_cast",
    ]
    with pytest.raises(lowtide.Error, match=r"f\.mlir:2:1: cannot compile func\.func: no rule applies"):
        Conversion(rules, target, WIDEN).run(text.parse(SOURCE, "f.mlir"), full=True)


@settings(derandomize=True, max_examples=200, database=None, deadline=None)
@given(st.integers(-128, 127), st.integers(-128, 127).filter(bool))
def test_folds_agree_with_8_bit_arithmetic(x, y):
    b = Builder(Block())
    wanted = {
        "addi": x + y,
        "muli": x * y,
        "divsi": int(x / y),
        "remsi": x - int(x / y) * y,
        "divui": (x % 256) // (y % 256),
        "minui": min(x % 256, y % 256),
    }
    for name, want in wanted.items():
        assert arith.constant(b.apply(f"arith.{name}", b.constant(x, types.i8), y)) == (want + 128) % 256 - 128


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("%x, %x : i16", "%x, %z : i16", "4:10: 'arith.muli' op operand #1 does not dominate this use"),
        ("arith.muli", "arith.frobnicate", "4:.*arith.frobnicate is not supported"),
        ("%x, %x : i16", "%x %x : i16", "4:"),
    ],
)
def test_bad_text_is_an_error_with_its_line(old, new, message):
    with pytest.raises(lowtide.Error, match=f"f.mlir:{message}"):
        verify(text.parse(SOURCE.replace(old, new), "f.mlir"))
