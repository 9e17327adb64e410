"""MLIR text in and out: the parser, the printer, resources, and the limits on a user's file."""

from bisect import bisect_right
from itertools import accumulate

from lowtide.dialects.core import Operation, position
from lowtide.float_modes import default_modes
from lowtide.recording import Listing
from lowtide.text.parser import parse

__all__ = ["listing", "parse", "show"]


@default_modes()
def show(
    op: Operation, *, generic: bool = False, locations: bool = False, aliases: bool = True, elide: bool = False
) -> str:
    """Returns an op as MLIR text.

    `aliases` names affine maps at the top, and `elide` leaves out the bytes of resources.
    """
    from lowtide.text.printer import MlirPrinter  # A compile prints nothing.

    return MlirPrinter(op, generic=generic, locations=locations, aliases=aliases, elide=elide).text()


def listing(op: Operation) -> Listing:
    from lowtide.text.printer import MlirPrinter

    printer = MlirPrinter(op, generic=False, locations=False, aliases=False, elide=True)
    lines = printer.text().split("\n")
    ends = list(accumulate(len(line) + 1 for line in lines))
    ops = {bisect_right(ends, offset): each for offset, each in printer.starts}
    return [(line, position(ops[n]) if n in ops else None) for n, line in enumerate(lines)]
