"""Finds the frozen weights that need fewer bits than their dtype has.

torchao keeps 4-bit levels in int8, and stores zero points even if all are zero. Only the values show either.
"""

from collections.abc import Mapping
from typing import Any

import torch

from lowtide.intervals import Interval

ZEROS = Interval(0, 0)
Levels = Mapping[int, Interval | None]
"""The numbers of a graph's inputs that are frozen, each with its levels if those are few."""


def levels_of(x: Any) -> Interval | None:
    """Returns `ZEROS` or the values of a 4-bit integer, if a plain tensor of bytes has no others."""
    if x.dtype not in (torch.int8, torch.uint8) or x.device.type != "cpu" or x.layout != torch.strided or not x.numel():
        return None
    found = Interval(*map(int, x.detach().aminmax()))
    return ZEROS if found == ZEROS else found.nibble()


def widened(levels: Interval | None, x: Any) -> Interval | None:
    """Returns the fewest levels that hold both those given and a tensor's values."""
    if levels is None or (found := levels_of(x)) is None:
        return None
    return Interval(min(levels.low, found.low), max(levels.high, found.high)).nibble() if found != levels else levels
