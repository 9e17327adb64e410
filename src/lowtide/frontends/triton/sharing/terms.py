"""Decides how the terms of a loop's totals get from an iteration to the totals' turn: saved, or computed again."""

from lowtide.codegen.costs import EXPENSIVE, cost
from lowtide.dialects import tt, types
from lowtide.dialects.core import Operation, Value, body, is_inside, producer, users, walk
from lowtide.dialects.spec import Effect, Index, is_elementwise, mixed, operand, own_effect
from lowtide.frontends.triton.addresses.origins import Origins
from lowtide.frontends.triton.sharing.loops import LOADS, STORES, MainLoop, Total


class Terms:
    """A term is computed again if that is cheap, and if it reads only memory that the loop leaves alone."""

    def __init__(self, kernel: Operation, loop: MainLoop) -> None:
        self._loop, self._origins = loop, Origins(kernel)
        self._repeatable: dict[Value, bool] = {}
        self._ops: set[Operation] = set()
        self.saved: dict[Value, None] = {}
        for total in loop.totals:
            self._ops.add(total.op)
            for term in (each for each in total.op.operands if each is not total.argument):
                product = producer(term, "arith.mulf")
                if product and product.parent_op() is loop.op:  # It stays with the sum, so the two may still be fused.
                    self._ops.add(product)
                for each in product.operands if product in self._ops and product else [term]:
                    self._add(each)
        self.ops = [op for op in body(loop.op).ops if op in self._ops]
        """These give the next totals from the saved terms, in order."""

    def _add(self, value: Value) -> None:
        if not self._is_repeatable(value):
            self.saved[value] = None
        elif (op := producer(value)) and is_inside(value, self._loop.op) and op not in self._ops:
            self._ops.add(op)
            for each in op.operands:
                self._add(each)

    def _is_repeatable(self, value: Value) -> bool:
        if value not in self._repeatable:
            op = producer(value)
            is_given = op is None or not is_inside(value, self._loop.op)
            self._repeatable[value] = is_given or (
                op is not None and self._is_cheap(op) and all(map(self._is_repeatable, op.operands))
            )
        return self._repeatable[value]

    def _is_cheap(self, op: Operation) -> bool:
        if op.name in LOADS:
            stores = (operand(each, "ptr") for each in walk(self._loop.op, *STORES))
            return not any(self._origins.may_alias(operand(op, "ptr"), each) for each in stores)
        is_simple = is_elementwise(op) or op.name in (*tt.REARRANGEMENTS, "tt.splat", "tts.make_tptr", "arith.constant")
        return is_simple and own_effect(op) == Effect.NONE and cost(op) < EXPENSIVE


def stored_extents(totals: list[Total]) -> list[Index]:
    """Returns the extents of the masked store that all the totals go to, or nothing unless they have one in common."""
    found = set[tuple[Index, ...]]()
    for total in totals:
        value = total.result
        while len(readers := users(value)) == 1 and readers[0].name in ("arith.truncf", "arith.extf"):
            value = readers[0].results[0]
        is_stored = len(readers) == 1 and readers[0].name == "tts.store"
        found.add((*mixed(readers[0], "mask_dims"),) if is_stored else ())
    shapes = {types.shape(total.result.type) for total in totals}
    return [*found.pop()] if len(found) == len(shapes) == 1 else []
