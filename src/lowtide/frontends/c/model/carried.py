"""Names the values that an `scf.while` carries from one iteration to the next."""

from dataclasses import dataclass

from lowtide.dialects.arith import constant
from lowtide.dialects.core import Operation, Value, body, terminator


@dataclass(frozen=True)
class Carried:
    """One loop-carried value, as the loop's test, its body and the code after it see it."""

    initial: Value
    tested: Value
    following: Value
    """What the body yields for the next iteration."""
    inside: Value | None = None
    """The body's argument. It is None, like `result`, if the test does not pass the value on."""
    result: Value | None = None


def carried(loop: Operation) -> list[Carried]:
    """Returns the loop-carried values in the order of the loop's operands."""
    _, *forwarded = terminator(body(loop)).operands
    passed_on = dict(zip(forwarded, zip(body(loop, 1).args, loop.results)))
    triples = zip(loop.operands, body(loop).args, terminator(body(loop, 1)).operands)
    return [Carried(first, arg, last, *passed_on.get(arg, ())) for first, arg, last in triples]


def outcome_of_test(loop: Operation) -> Carried | None:
    """Returns the flag that stands for the test of a `do` loop, or None for a loop of another kind."""
    condition = terminator(body(loop)).operands[0]
    return next((each for each in carried(loop) if each.tested is condition and constant(each.initial)), None)
