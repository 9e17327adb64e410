"""Packs a dot's operand once for all the programs of a launch that a thread runs, instead of once in each.

    a = pack(A, row, k)         ->      a = cache[row, k];  if it is not there: pack it

The *key* is the scalars that the packing depends on, since the kernel never writes the memory that it reads. A tile is
kept only when its key comes up for the second time, so an operand that nothing shares does not push the others out of
the CPU's caches. Each thread has its own tiles, and forgets them when they fill their room and at each launch.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lowtide.codegen.memory.allocations import buffer_size
from lowtide.codegen.memory.arena import keep_between_programs
from lowtide.dialects import control, ptr, types
from lowtide.dialects.arith import DIVISIONS
from lowtide.dialects.core import (
    ModuleOp,
    Operation,
    Type,
    Value,
    body,
    body_ops,
    free_operands,
    producer,
    replace,
    users,
    walk,
)
from lowtide.dialects.spec import Effect, effect, operand, optional, prop
from lowtide.frontends.triton.addresses.origins import Origins, written
from lowtide.frontends.triton.to_loops.defer_matmul import tile_view
from lowtide.frontends.triton.to_loops.effects import may_wait, private_buffer, summarise
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import each_lane
from lowtide.rewrite.passes import Context
from lowtide.rewrite.terms import Term
from lowtide.runtime.abi import Arena

ROOM, MAX_OPERANDS, MAX_KEYS = 4 << 20, 4, 10
"""Each of at most this many operands has this many bytes of tiles, and a key of at most this many scalars."""
LEAST_TILE = 4096
ENTRY_BITS = 12
"""A key has one of two to this power places in the table. If another has taken it, the tile is not kept."""
_EMPTY, _SEEN = 0, 1
"""The states of an entry that has no tile. One that has holds the tile's offset."""
_GOLDEN = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class _Packing:
    ops: Sequence[Operation]
    """The ops that fill the tile, with the buffers and views that only they use, in order."""
    keys: Sequence[Value]


def reuse_operands(module: ModuleOp, context: Context) -> None:
    (kernel,) = control.functions(module)
    if not (dots := walk(kernel, "linalg_ext.matmul_into")) or may_wait(kernel):
        return
    finder, found = _Finder(kernel), 0
    start = Builder.at(
        next((op.next_op for op in reversed(walk(kernel, "rt.require"))), None) or body_ops(body(kernel))[0]
    )
    flag = start.advance(start.value("rt.arena", [], ptr.POINTER), Arena.HAS_RUN - Arena.SCRATCH)
    for dot in dots:
        for side in "ab":
            tile, reader = _tile(dot, side)
            if found < MAX_OPERANDS and tile and (packing := finder.packing(tile, reader)):
                _Cache(start, flag, tile, len(packing.keys)).serve(reader, packing)
                found += 1
    if found:
        start.op("ptr.store", [start.index(1), flag])


def _tile(dot: Operation, side: str) -> tuple[Operation | None, Operation]:
    """Returns the op that gives an operand its memory, and the first that needs it filled."""
    if (shifts := optional(dot, f"{side}_shifts")) is None:
        tile = producer(operand(dot, side), "memref.reinterpret_cast", "memref.alloc")
        while tile and tile.name != "memref.alloc":
            tile = producer(tile.operands[0], "memref.reinterpret_cast", control.CAST, "memref.alloc")
        return tile, dot
    (record,) = (op for op in users(shifts) if op.name == "memref.store")
    return next(op for op in users(operand(record, "value")) if op.name == "memref.view"), record


class _Finder:
    def __init__(self, kernel: Operation) -> None:
        self._kernel, self._origins = kernel, Origins(kernel)
        targets = (each for op in walk(kernel) if (each := written(op)))
        self._written = [each for each in targets if not private_buffer(each)]
        self._axes = {prop(op, "axis") for op in walk(kernel, "rt.program_id")}

    def packing(self, tile: Operation, reader: Operation) -> _Packing | None:
        """Returns what fills a tile, if other programs may want the same, and if it can all move down to the reader."""
        block, found, stack = reader.parent, {tile}, [tile]
        assert block is not None
        while stack:
            op = stack.pop()
            summary = summarise(op)
            if op.parent is not block or not op.is_before_in_block(reader) or summary.is_opaque or summary.checks:
                return None
            if not all(each.is_private or self._is_constant(each.memory) for each in summary.accesses):
                return None
            if any(not types.is_memref(result.type) for result in op.results):
                return None
            related = [block.find_ancestor_op_in_block(user) for result in op.results for user in users(result)]
            if op is not tile:
                related += [
                    producer(each) for each in summary.inputs if types.is_memref(each.type) and private_buffer(each)
                ]
            for each in related:
                if each is None:
                    return None
                if each is not reader and each not in found:
                    found.add(each)
                    stack.append(each)
        ops = [op for op in block.ops if op in found]
        taken = [each for each in reader.operands if producer(each) in found]
        keys = self._keys(
            each for op in ops if op is not tile for each in free_operands(op) if producer(each) not in found
        )
        if len(taken) > 1 or keys is None or len(keys) > MAX_KEYS or self._axes <= self._axes_behind(keys):
            return None
        return _Packing(ops, keys) if _size(tile) >= LEAST_TILE and 8 * _size(tile) <= ROOM else None

    def _is_constant(self, memory: Value) -> bool:
        return not any(self._origins.may_alias(memory, each) for each in self._written)

    def _keys(self, inputs: Iterable[Value]) -> list[Value] | None:
        keys: dict[Value, None] = {}
        for value in inputs:
            if types.is_memref(value.type):
                op = producer(value)
                if op is None or op.regions or (more := self._keys(op.operands)) is None:
                    return None
                keys |= dict.fromkeys(more)
            elif not self._is_fixed(value):
                keys[value] = None
        return [*keys]

    def _is_fixed(self, value: Value) -> bool:
        """Returns whether a scalar is the same throughout a launch."""
        for each in _behind([value]):
            op = producer(each)
            if op is None and each.owner is not body(self._kernel):
                return False
            if op and (op.regions or op.name == "rt.program_id" or effect(op) != Effect.NONE):
                return False
        return True

    def _axes_behind(self, keys: Sequence[Value]) -> set[int]:
        """Returns the axes of the grid along which no two programs are likely to have the same key."""
        sources = (producer(each, "rt.program_id") for each in _behind(keys, [f"arith.{x}" for x in DIVISIONS]))
        return {prop(op, "axis") for op in sources if op}


def _behind(values: Sequence[Value], stops: Sequence[str] = ()) -> set[Value]:
    """Returns some scalars and those that they are computed from, without looking behind the ops in `stops`."""
    found, stack = set[Value](), [*values]
    while stack:
        if (value := stack.pop()) in found:
            continue
        found.add(value)
        if channel := control.channel_of(value):
            stack += channel.sources
        elif op := producer(value):
            stack += () if op.name in stops else op.operands
        elif (loop := value.owner.parent_op()) and loop.name == "scf.for":
            stack.append(operand(loop, "lower"))
    return found


def _size(tile: Operation) -> int:
    return buffer_size(tile.results[0] if tile.name == "memref.alloc" else users(tile.results[0])[0].results[0])


class _Cache:
    """Holds one operand's tiles after the scratch memory that it had, and a table of their keys."""

    def __init__(self, b: Builder, has_run: Value, tile: Operation, keys: int) -> None:
        self.tile, self.size = tile, _size(tile)
        self.first = buffer_size(tile.results[0] if tile.name == "memref.alloc" else operand(tile, "source"))
        self.capacity, entries = ROOM // self.size, 1 << ENTRY_BITS

        def allocate(type: Type, *shape: int) -> Value:
            buffer = b.value("memref.alloc", [], types.memref(shape, type, types.row_major(shape)))
            keep_between_programs(buffer)
            return buffer

        self.memory = allocate(types.i8, self.first + ROOM)
        self.states, self.keys = allocate(types.i32, entries), allocate(types.i64, entries, max(keys, 1))
        self.counts = allocate(types.i32, 2)
        """The entries that are in use, and the bytes of memory."""
        is_new = b.compare("eq", b.value("ptr.load", [has_run], types.index), 0)
        with b.when(b.apply("arith.ori", is_new, b.compare("sge", b.load(self.counts, [b.index(0)]), self.capacity))):
            with each_lane(b, entries) as entry:
                b.store(b.constant(_EMPTY, types.i32), self.states, [entry])
            for n, count in enumerate((0, self.first)):
                b.store(b.constant(count, types.i32), self.counts, [b.index(n)])

    def serve(self, reader: Operation, packing: _Packing) -> None:
        b, tile = Builder.at(reader), self.tile
        scratch = b.index(0) if tile.name == "memref.alloc" else operand(tile, "byte_shift")
        kept, is_there = self._look_up(b, [_as_word(b, each) for each in packing.keys])
        shift = b.select(b.compare("sgt", kept, _SEEN), b.index(kept), scratch)
        if tile.name == "memref.alloc":
            replace(tile, [tile_view(b, self.memory, shift, tile.results[0].type)])
        else:
            ring = producer(operand(tile, "source"))
            assert ring is not None
            reader.operands[0] = tile.operands[1] = shift
            replace(ring, [self.memory])
            b.move(tile)
        others = [op for op in packing.ops if op is not tile]
        b.move(*(op for op in others if op.results))
        with b.when(b.negate(is_there)):
            b.move(*(op for op in others if not op.results))

    def _look_up(self, b: Builder, key: Sequence[Value]) -> tuple[Value, Value]:
        """Returns the key's state, which is its tile's offset if it has one, and whether that tile is filled."""
        mixed = b.constant(0, types.i64)
        for word in key:
            mixed = b.mul(b.add(b.apply("arith.xori", mixed, b.apply("arith.shrui", mixed, 29)), word), _GOLDEN)
        entry, zero = b.index(b.apply("arith.shrui", mixed, 64 - ENTRY_BITS)), b.constant(0, types.i32)
        places = [[entry, b.index(n)] for n in range(len(key))]
        state = b.load(self.states, [entry])
        is_same = b.all(*(b.compare("eq", b.load(self.keys, at), word) for at, word in zip(places, key)))

        def count(which: int, amount: int) -> Value:
            old = b.load(self.counts, [b.index(which)])
            b.store(b.add(old, amount), self.counts, [b.index(which)])
            return old

        def note() -> list[Value]:
            with b.when(b.compare("slt", b.load(self.counts, [b.index(0)]), self.capacity)):
                count(0, 1)
                b.store(b.constant(_SEEN, types.i32), self.states, [entry])
                for at, word in zip(places, key):
                    b.store(word, self.keys, at)
            return [zero]

        def find() -> Sequence[Value]:
            with b.when(b.all(is_same, b.compare("eq", state, _SEEN))):
                b.store(count(1, self.size), self.states, [entry])
            return [b.select(is_same, b.load(self.states, [entry]), zero)]

        (kept,) = b.branch(b.compare("eq", state, _EMPTY), note, find)
        return kept, b.all(is_same, b.compare("sgt", state, _SEEN))


def _as_word(b: Builder, scalar: Value) -> Value:
    if ptr.is_pointer(scalar.type):
        return b.convert("rt.to_address", scalar, types.i64)
    return b.cast(Term(b, scalar).bits().value if types.is_float(scalar.type) else scalar, types.i64)
