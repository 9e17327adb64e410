"""What `optimise-nests` leaves for its caller: the names of the new functions, and the kinds of remark."""

from dataclasses import dataclass

from lowtide.errors import Position
from lowtide.rewrite.passes import Remark

LOOPS_SUFFIX = ".optimised"
"""This function holds the new loops. It may stop at an `rt.assert`, but only before it writes anything."""
GATE_SUFFIX = ".gate"
"""This function stops at an `rt.assert` if the nest has too little work to gain from the new loops."""


@dataclass(frozen=True)
class Missed(Remark):
    """Says why a loop is left as it is."""

    reason: str
    is_refusal: bool
    """Whether the whole nest could not be modelled, so that the nests inside it are worth trying."""


def left_alone(position: Position | None, reason: str, *, is_refusal: bool = False) -> Missed:
    return Missed(position, f"left as it is because {reason}", reason, is_refusal)
