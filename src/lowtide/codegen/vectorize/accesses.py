"""Vector loads and stores, by the step between the lanes' addresses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from lowtide.codegen.registers import per_register
from lowtide.dialects import types
from lowtide.dialects.core import Type, Value
from lowtide.dialects.spec import Index
from lowtide.rewrite.builder import Builder
from lowtide.target import Target

MAX_SHUFFLED_STEP = 4
"""The largest step between lanes, in elements, for which a longer masked access and a shuffle beat a gather."""
_PERMUTE = "llvm.x86.avx512.permvar.sf.512"
"""This picks among 16 lanes by a vector of indices. AVX2's version saves less than the test for it costs."""


@dataclass(frozen=True)
class VectorAccess:
    b: Builder
    type: Type
    """The vector that is loaded or stored."""
    first: Value
    """The address of lane 0."""
    step: Index | None
    """The bytes from one lane's address to the next, or None if the addresses are not linear."""
    addresses: Callable[[], Value]
    mask: Value | None
    target: Target

    def _has_slow_masks(self, is_store: bool) -> bool:
        """Returns whether masks are slow. AVX2 has none for narrow types, and on AMD's CPUs its store is microcoded."""
        return not self.target.has_avx512 and (is_store or self.target.lanes < 8 or types.bits(self.type) < 32)

    def _unless_whole(self, is_store: bool, access: Callable[["VectorAccess"], Sequence[Value]]) -> Sequence[Value]:
        """Builds an access, with a way around a slow mask for when every lane is on."""
        if self.mask is None or self.step is None or not self._has_slow_masks(is_store):
            return access(self)
        is_whole = self.b.value("vector.reduction", [self.mask], types.i1, kind="and")
        return self.b.branch(is_whole, lambda: access(replace(self, mask=None)), lambda: access(self))

    def load(self) -> Value:
        return self._unless_whole(False, lambda access: [access._load()])[0]

    def store(self, value: Value) -> None:
        self._unless_whole(True, lambda access: access._store(value))

    def _load(self) -> Value:
        b, width, size = self.b, types.count(self.type), types.size(self.type)
        if self.mask is None and self.step == 2 * size and width > 1:
            # The second half is loaded from one element earlier, so that it ends with the last lane's.
            low, high = (b.value("ptr.load", [b.advance(self.first, n * size)], self.type) for n in (0, width - 1))
            return b.shuffle(low, high, [*range(0, width, 2), *range(width + 1, 2 * width, 2)])

        def strided(start: Value, span: Type, lanes: Sequence[int], mask: Value | None) -> list[Value]:
            loaded = (
                b.value("ptr.masked_load", [start, mask, b.zero(span)], span)
                if mask
                else b.value("ptr.load", [start], span)
            )
            return [_pick(b, loaded, lanes)]

        def gather(mask: Value) -> list[Value]:
            element = types.element(self.type)
            if self.step is None and size == 4 and width >= 16 and self.target.has_avx512:
                return [per_register(b, 16, [self.addresses(), mask], partial(_permuted_or_gathered, b, element))]
            return [_gathered(b, element, self.addresses(), mask)]

        return self._dispatch(strided, gather)[0]

    def _store(self, value: Value) -> Sequence[Value]:
        b, step = self.b, self.step
        if (
            self.mask is None
            and isinstance(step, int)
            and abs(step) > types.size(self.type)
            and self._has_slow_masks(True)
        ):
            for lane in range(types.count(self.type)):
                b.op("ptr.store", [b.lane(value, lane), b.advance(self.first, lane * step)])
            return []

        def strided(start: Value, span: Type, lanes: Sequence[int], mask: Value | None) -> list[Value]:
            spread = _pick(b, value, _inverse(lanes, types.count(span), 0))
            return list(b.op("ptr.masked_store" if mask else "ptr.store", [spread, start, mask]).results)

        return self._dispatch(strided, lambda mask: b.op("ptr.scatter", [value, self.addresses(), mask]).results)

    def _dispatch(
        self,
        strided: Callable[[Value, Type, Sequence[int], Value | None], Sequence[Value]],
        anywhere: Callable[[Value], Sequence[Value]],
    ) -> Sequence[Value]:
        """Chooses the access by the step.

        `strided` gets a span of memory, each lane's element in it, and the span's mask.
        """
        b, width, size = self.b, types.count(self.type), types.size(self.type)
        live = self.mask or b.constant(1, types.vector(width, types.i1))

        def stepping(step: int) -> Sequence[Value]:
            start = min(0, step * (width - 1))
            lanes, span = [lane * step - start for lane in range(width)], width * abs(step)
            mask = None
            if self.mask or abs(step) > 1:
                mask = live if step == 1 else b.shuffle(live, b.zero(live.type), _inverse(lanes, span, width))
            return strided(
                b.advance(self.first, start * size), types.vector(span, types.element(self.type)), lanes, mask
            )

        if isinstance(self.step, int):
            elements, rest = divmod(self.step, size)
            return stepping(elements) if not rest and 0 < abs(elements) <= MAX_SHUFFLED_STEP else anywhere(live)
        return b.branch(self._is_contiguous(), lambda: stepping(1), lambda: anywhere(live))

    def _is_contiguous(self) -> Value:
        b, size = self.b, types.size(self.type)
        if self.step is not None:
            return b.compare("eq", self.step, size)
        expected = b.advance(self.first, b.mul(b.value("vector.step", [], types.like(self.type, types.index)), size))
        pair = (b.convert("rt.to_address", each, types.i64) for each in (self.addresses(), expected))
        return b.value("vector.reduction", [b.compare("eq", *pair)], types.i1, kind="and")


def _gathered(b: Builder, element: Type, addresses: Value, mask: Value) -> Value:
    type = types.like(mask.type, element)
    return b.value("ptr.gather", [addresses, mask, b.zero(type)], type)


def _permuted_or_gathered(b: Builder, element: Type, addresses: Value, mask: Value) -> Value:
    """Permutes the vector that starts at the first lane's element if it has all the others, as in upsampling.

    Nothing is read past the furthest element that a lane wants.
    """
    width, floats = types.count(mask.type), types.like(mask.type, types.f32)
    places = b.convert("rt.to_address", addresses, types.i64)
    offsets = b.select(mask, b.sub(places, b.lane(places, 0)), 0)
    is_near = b.compare("eq", b.apply("arith.andi", offsets, ~(4 * (width - 1))), 0)

    def permuted() -> list[Value]:
        lanes = b.apply("arith.shrui", b.cast(offsets, types.i32), 2)
        last = b.value("vector.reduction", [lanes], types.i32, kind="maxui")
        wanted = b.compare("ule", b.value("vector.step", [], lanes.type), last)
        span = b.value("ptr.masked_load", [b.lane(addresses, 0), wanted, b.zero(floats)], floats)
        picked = b.value("llvm.call_intrinsic", [[span, lanes]], floats, intrin=_PERMUTE)
        return [b.select(mask, b.convert("arith.bitcast", picked, element), 0)]

    can_permute = b.all(b.lane(mask, 0), b.value("vector.reduction", [is_near], types.i1, kind="and"))
    return b.branch(can_permute, permuted, lambda: [_gathered(b, element, addresses, mask)])[0]


def _pick(b: Builder, vector: Value, lanes: Sequence[int]) -> Value:
    return vector if list(lanes) == list(range(types.count(vector.type))) else b.shuffle(vector, vector, lanes)


def _inverse(lanes: Sequence[int], span: int, gap: int) -> list[int]:
    owners = {place: lane for lane, place in enumerate(lanes)}
    return [owners.get(place, gap) for place in range(span)]
