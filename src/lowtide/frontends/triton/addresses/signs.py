"""Finds which integer blocks are never negative."""

from lowtide.dialects import tt, types
from lowtide.dialects.arith import constant_int, never_overflows
from lowtide.dialects.core import Operation, Value, walk
from lowtide.dialects.spec import prop

_GROWING = ("arith.addi", "arith.muli")
_KEEPING = ("tt.splat", "arith.divsi", "arith.remsi", "arith.extsi", *tt.REARRANGEMENTS)


class Signs:
    """Reads the `nsw` flags that `assume` sets. Its bound on a block also bounds the scalars that the block adds up."""

    def __init__(self, function: Operation) -> None:
        self._certain: set[Value] = set()
        unless_wrapped: set[Value] = set()
        for op in walk(function):
            if len(op.results) != 1:
                continue
            result = op.results[0]
            number = prop(op, "start") if op.name == "tt.make_range" else constant_int(result)
            if op.name in ("tt.get_program_id", "tt.get_num_programs") or (number is not None and number >= 0):
                self._certain.add(result)
                unless_wrapped.add(result)
            elif op.name in ("tt.splat", *_GROWING) and unless_wrapped.issuperset(op.operands):
                unless_wrapped.add(result)
                if types.is_tensor(result.type) and never_overflows(op):
                    self._certain.add(result)
            if op.name in _KEEPING and self._certain.issuperset(op.operands):
                self._certain.add(result)
                unless_wrapped.add(result)

    def is_never_negative(self, value: Value) -> bool:
        return value in self._certain
