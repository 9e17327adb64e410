"""Builds ops at an insertion point, folding them and reusing equal ones as it goes.

    with b.loop(0, n, carried=[zero]) as loop:
        loop.next = [b.add(loop.carried[0], b.load(buffer, [loop.index]))]
    total = loop.results[0]

Arithmetic takes Python numbers for operands, works on scalars, vectors and tensors alike, and picks
the integer or float op by type. Every op gets the builder's current location.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from lowtide.dialects import links, ptr, types
from lowtide.dialects.arith import Number, constant, constant_attribute
from lowtide.dialects.control import CAST
from lowtide.dialects.core import (
    UNKNOWN_LOCATION,
    Attribute,
    Block,
    Location,
    Operation,
    OpResult,
    Region,
    Type,
    Value,
    body_ops,
    erase,
)
from lowtide.dialects.folds import fold
from lowtide.dialects.properties import I32_ARRAY
from lowtide.dialects.spec import SEGMENTS, SPECS, Effect, Index

Operand = Value | Number
Group = Value | Sequence[Value] | None
"""The operands in one slot of an op's signature."""
_VALUES = (OpResult, Value)
"""Means the same as `Value` to `isinstance`, which is slow with an abstract class but stops at an exact match."""


@dataclass
class Loop:
    index: Value
    carried: Sequence[Value]
    results: Sequence[Value]
    next: Sequence[Value] = field(default_factory=list)
    """The carried values for the next iteration, which the body sets."""


def identity_key(name: str, operands: Sequence[Value], type: Type, properties: Mapping[str, Attribute]) -> Hashable:
    """Returns a key that is equal for equal ops.

    Types are interned and most properties cached, so it compares identity.
    """
    return (name, id(type), *map(id, operands), *map(id, properties.values()), *properties)


class Builder:
    def __init__(self, block: Block, before: Operation | None = None, location: Location = UNKNOWN_LOCATION) -> None:
        self.block, self.before, self.location = block, before, location
        self.created: list[Operation] = []
        self._scopes: list[dict[Hashable, Value]] = [{}]

    @staticmethod
    def at(op: Operation) -> "Builder":
        """Returns a builder that inserts before `op`, with its location."""
        assert op.parent is not None
        return Builder(op.parent, op, op.location)

    @staticmethod
    def after(value: Value) -> "Builder":
        """Returns a builder that inserts directly after the definition of `value`."""
        owner = value.owner
        if isinstance(owner, Operation):
            assert owner.parent is not None
            return Builder(owner.parent, owner.next_op, owner.location)
        parent = owner.parent_op()
        return Builder(owner, owner.first_op, parent.location if parent else UNKNOWN_LOCATION)

    # Any op

    def insert(self, op: Operation) -> Operation:
        links.insert(op, self.block, self.before)
        self.created.append(op)
        return op

    def undo(self) -> None:
        """Remove every op that this builder has inserted."""
        while self.created:
            if (op := self.created.pop()).parent is not None:
                erase(op)
        self._scopes = [{}]

    def op(
        self, name: str, groups: Sequence[Group] = (), results: Sequence[Type] = (), *blocks: Block, **properties: Any
    ) -> Operation:
        """Insert an op with one region for each block. Properties are plain Python values; None leaves one out."""
        return self._create(name, *self._encode(name, groups, properties), results, blocks)

    def value(self, name: str, groups: Sequence[Group], type: Type, **properties: Any) -> Value:
        """Returns the single result of an op, which is inserted only if it does not fold and no equal op is
        in scope.
        """
        return self.encoded(name, *self._encode(name, groups, properties), type)

    def remake(
        self, op: Operation, operands: Sequence[Value], results: Sequence[Type] | None = None
    ) -> Sequence[Value]:
        """Builds an op like `op`, which has no regions, on other operands, and returns its results."""
        results = op.result_types if results is None else results
        if len(results) == 1:
            return [self.encoded(op.name, operands, op.properties, results[0])]
        return self._create(op.name, operands, op.properties, results).results

    def clone(self, op: Operation, mapping: dict[Value, Value]) -> None:
        """Copy an op with its operands looked up in `mapping`, and add its results there."""
        if op.regions:
            self.insert(op.clone(mapping))
        else:
            with self.located(op):
                mapping.update(zip(op.results, self.remake(op, [mapping.get(v, v) for v in op.operands])))

    def move(self, *ops: Operation) -> None:
        for op in ops:
            op.detach()
            self.insert(op)

    def inline(self, block: Block, arguments: Sequence[Value], mapping: Mapping[Value, Value] = {}) -> list[Value]:
        """Copies a block's ops to the insertion point, and returns the values that it yields."""
        mapping = {**mapping, **dict(zip(block.args, arguments, strict=True))}
        for op in body_ops(block):
            self.clone(op, mapping)
        assert block.last_op is not None
        return [mapping.get(value, value) for value in block.last_op.operands]

    @staticmethod
    def _encode(
        name: str, groups: Sequence[Group], properties: dict[str, Any]
    ) -> tuple[list[Value], dict[str, Attribute]]:
        spec = SPECS[name]
        encoded = {key: spec.properties[key].encode(value) for key, value in properties.items() if value is not None}
        lists = [[group] if isinstance(group, _VALUES) else group or () for group in groups]
        if spec.has_segments:
            encoded[SEGMENTS] = I32_ARRAY.encode((*map(len, lists), *[0] * (len(spec.operands) - len(lists))))
        return [value for group in lists for value in group], encoded

    def _create(
        self,
        name: str,
        operands: Sequence[Value],
        properties: Mapping[str, Attribute],
        results: Sequence[Type],
        blocks: Sequence[Block] = (),
    ) -> Operation:
        op = links.create(SPECS[name].cls, operands, properties, results, self.location)
        for block in blocks:
            op.add_region(Region(block))
        return self.insert(op)

    def encoded(self, name: str, operands: Sequence[Value], properties: Mapping[str, Attribute], type: Type) -> Value:
        """Does what `value` does, given properties that are already attributes."""
        if SPECS[name].effect != Effect.NONE:
            return self._create(name, operands, properties, [type]).results[0]
        key = identity_key(name, operands, type, properties)
        for scope in self._scopes:
            if key in scope:
                return scope[key]
        folded = fold(name, operands, type, properties)
        if folded is not None:
            return folded if isinstance(folded, Value) else self.constant(folded, type)
        result = self._scopes[-1][key] = self._create(name, operands, properties, [type]).results[0]
        return result

    def located(self, op: Operation) -> AbstractContextManager[None]:
        return self.placed(op.location)

    @contextmanager
    def placed(self, location: Location) -> Iterator[None]:
        saved, self.location = self.location, location
        yield
        self.location = saved

    # Regions

    @contextmanager
    def inside(self, block: Block) -> Iterator[Sequence[Value]]:
        """Moves the insertion point to the end of a nested block for a while, and yields the block's arguments."""
        saved = self.block, self.before
        self.block, self.before = block, None
        self._scopes.append({})
        yield block.args
        self._scopes.pop()
        self.block, self.before = saved

    def region(self, arguments: Sequence[Type], end: str, fill: Callable[..., Sequence[Value]]) -> Block:
        """Returns a block for an op that is about to be inserted.

        `fill` maps its arguments to the operands of `end`.
        """
        block = Block(arg_types=arguments)
        with self.inside(block) as args:
            self.op(end, [fill(*args)])
        return block

    @contextmanager
    def loop(self, start: Index, stop: Index, step: Index = 1, carried: Sequence[Value] = ()) -> Iterator[Loop]:
        type = next((bound.type for bound in (start, stop, step) if isinstance(bound, Value)), types.index)
        carried_types = [value.type for value in carried]
        block = Block(arg_types=[type, *carried_types])
        bounds = [self.cast(bound, type) for bound in (start, stop, step)]
        op = self.op("scf.for", [bounds, carried], carried_types, block)
        with self.inside(block) as (index, *arguments):
            loop = Loop(index, arguments, op.results)
            yield loop
            self.op("scf.yield", [loop.next])

    @contextmanager
    def loops(self, sizes: Sequence[Index]) -> Iterator[list[Value]]:
        """Builds a nest of loops from 0, outermost first, and yields their indices."""
        if not sizes:
            yield []
        elif sizes[0] == 1:
            with self.loops(sizes[1:]) as inner:
                yield [self.index(0), *inner]
        else:
            with self.loop(0, sizes[0]) as loop, self.loops(sizes[1:]) as inner:
                yield [loop.index, *inner]

    @contextmanager
    def parallel(self, count: Index, work: Index) -> Iterator[Value]:
        """Builds a loop that may run on threads, and yields its index."""
        block = Block(arg_types=[types.index])
        self.op("rt.parallel", [self.index(count), self.index(work)], [], block)
        with self.inside(block) as (index,):
            yield index
            self.op("rt.yield")

    def repeat(
        self, initial: Sequence[Value], test: Callable[..., Value], step: Callable[..., Sequence[Value]]
    ) -> Sequence[Value]:
        """Builds `while test(*values): values = step(*values)`, and returns the last values."""
        carried = [value.type for value in initial]
        before = self.region(carried, "scf.condition", lambda *values: [test(*values), *values])
        return self.op("scf.while", [initial], carried, before, self.region(carried, "scf.yield", step)).results

    def branch(
        self, condition: Value, yes: Callable[[], Sequence[Value]], no: Callable[[], Sequence[Value]] = list
    ) -> Sequence[Value]:
        if (known := constant(condition)) is not None:
            return yes() if known else no()
        first, second = self.region([], "scf.yield", yes), self.region([], "scf.yield", no)
        assert first.last_op is not None
        return self.op("scf.if", [condition], first.last_op.operand_types, first, second).results

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        if constant(condition):
            yield
            return
        block = Block()
        self.op("scf.if", [condition], [], block).add_region(Region())
        with self.inside(block):
            yield
            self.op("scf.yield")

    # Arithmetic

    def constant(self, number: Number, type: Type) -> Value:
        attribute = constant_attribute(number, type)
        key = ("arith.constant", id(type), id(attribute), "value")  # As `identity_key` has it, for a third of all ops.
        for scope in self._scopes:
            if key in scope:
                return scope[key]
        result = self._scopes[-1][key] = self._create("arith.constant", (), {"value": attribute}, [type]).results[0]
        return result

    def index(self, value: Index) -> Value:
        return self.cast(value, types.index)

    def zero(self, type: Type) -> Value:
        if types.is_integer(type) or types.is_float(type):
            return self.constant(0, type)
        return self.spread(self.value("ub.poison", [], types.element(type)), type)

    def spread(self, value: Operand, type: Type) -> Value:
        """Broadcasts a number or scalar to the shape of `type`. A shaped value is returned as it is."""
        if not isinstance(value, _VALUES):
            return self.constant(value, type)
        if types.is_shaped(value.type) or not types.is_shaped(type):
            return value
        name = "vector.broadcast" if types.is_vector(type) else "tensor.splat"
        return self.value(name, [value], types.like(type, value.type))

    def _alike(self, *operands: Operand) -> list[Value]:
        type = None
        for operand in operands:
            if isinstance(operand, _VALUES):
                if types.is_shaped(operand.type):
                    type = operand.type
                    break
                if type is None:
                    type = operand.type
        return [self.spread(operand, types.index if type is None else type) for operand in operands]

    def apply(self, name: str, *operands: Operand, **properties: Any) -> Value:
        """Builds an elementwise op whose operands and result have one type."""
        values = self._alike(*operands)
        return self.value(name, values, values[0].type, **properties)

    def _numeric(self, integer: str, float: str, x: Operand, y: Operand) -> Value:
        values = self._alike(x, y)
        return self.encoded(float if types.is_float(values[0].type) else integer, values, {}, values[0].type)

    def add(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.addi", "arith.addf", x, y)

    def sub(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.subi", "arith.subf", x, y)

    def mul(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.muli", "arith.mulf", x, y)

    def div(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.divsi", "arith.divf", x, y)

    def min(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.minsi", "arith.minnumf", x, y)

    def max(self, x: Operand, y: Operand) -> Value:
        return self._numeric("arith.maxsi", "arith.maxnumf", x, y)

    def all(self, *conditions: Value) -> Value:
        result = self.constant(1, types.i1)
        for condition in conditions:
            result = self.apply("arith.andi", result, condition)
        return result

    def negate(self, condition: Value) -> Value:
        return self.apply("arith.xori", condition, 1)

    def compare(self, predicate: str, x: Operand, y: Operand) -> Value:
        values = self._alike(x, y)
        name = "arith.cmpf" if types.is_float(values[0].type) else "arith.cmpi"
        return self.value(name, values, types.like(values[0].type, types.i1), predicate=predicate)

    def select(self, condition: Value, yes: Operand, no: Operand) -> Value:
        values = [self.spread(value, condition.type) for value in self._alike(yes, no)]
        return self.value("arith.select", [condition, *values], values[0].type)

    def convert(self, name: str, value: Value, element: Type, **properties: Any) -> Value:
        """Builds a cast op to another element type."""
        return self.value(name, [value], types.like(value.type, element), **properties)

    def cast(self, value: Index, element: Type, *, signed: bool = True) -> Value:
        """Converts an integer or index to another integer or index type."""
        if isinstance(value, int):
            return self.constant(value, element)
        if types.same(types.element(value.type), element):
            return value
        if types.is_index(value.type) or types.is_index(element):
            return self.convert("arith.index_cast" if signed else "arith.index_castui", value, element)
        if types.bits(value.type) > types.bits(element):
            return self.convert("arith.trunci", value, element)
        return self.convert("arith.extsi" if signed else "arith.extui", value, element)

    def resize(self, value: Value, element: Type) -> Value:
        """Converts a float to a wider or narrower float, or an integer to another integer."""
        if types.same(types.element(value.type), element) or not types.is_float(element):
            return self.cast(value, element)
        return self.convert(
            "arith.extf" if types.bits(element) > types.bits(value.type) else "arith.truncf", value, element
        )

    def unrealized_cast(self, value: Value, type: Type) -> Value:
        return self.value(CAST, [value], type)

    # Vectors and memory

    def shuffle(self, first: Value, second: Value, lanes: Sequence[int]) -> Value:
        type = types.vector(len(lanes), types.element(first.type))
        return self.value("vector.shuffle", [first, second], type, mask=tuple(lanes))

    def lane(self, vector: Value, position: Index) -> Value:
        static, dynamic = mixed_list([position])
        return self.value("vector.extract", [vector, dynamic], types.element(vector.type), static_position=static)

    def first_lanes(self, count: Index, lanes: int) -> Value:
        """Returns a mask with `count` leading lanes set; `count` may be more than `lanes`."""
        limit = self.cast(self.min(count, lanes), types.i32)
        return self.compare("slt", self.value("vector.step", [], types.vector(lanes, types.i32)), limit)

    def advance(self, pointer: Value, bytes: Index) -> Value:
        offset = self.index(bytes) if isinstance(bytes, int) else bytes
        shaped = pointer.type if types.is_shaped(pointer.type) else offset.type
        return self.value("ptr.ptr_add", [pointer, offset], types.like(shaped, ptr.POINTER))

    def load(self, memref: Value, indices: Sequence[Value]) -> Value:
        return self.value("memref.load", [memref, indices], types.element(memref.type))

    def store(self, value: Value, memref: Value, indices: Sequence[Value]) -> None:
        self.op("memref.store", [value, memref, indices])

    def buffer_at(self, pointer: Value, element: Type) -> Value:
        """Returns the memory at a pointer as a memref without a shape, for `view`."""
        return self.unrealized_cast(pointer, types.unranked_memref(element))

    def slice(
        self,
        name: str,
        source: Value | Sequence[Value],
        type: Type,
        offsets: Sequence[Index],
        sizes: Sequence[Index],
        strides: Sequence[Index],
    ) -> Value:
        """Builds one of the ops that take lists of offsets, sizes and strides."""
        static, dynamic = zip(*map(mixed_list, (offsets, sizes, strides)))
        names = ("static_offsets", "static_sizes", "static_strides")
        sources = [source] if isinstance(source, Value) else source
        return self.value(name, [*sources, *dynamic], type, **dict(zip(names, static)))

    def view(self, source: Value, offset: Index, sizes: Sequence[Index], strides: Sequence[Index]) -> Value:
        """Returns a strided view of the memory behind a memref. What is static stays so in its type."""
        known = [entry if isinstance(entry, int) else None for entry in (offset, *strides)]
        type = types.memref(mixed_list(sizes)[0], types.element(source.type), tuple(known[1:]), known[0])
        return self.slice("memref.reinterpret_cast", source, type, [offset], sizes, strides)

    def corner(self, source: Value, sizes: Sequence[Index]) -> Value:
        """Returns the leading `sizes` elements along each axis of a tensor or memref."""
        shape, element = mixed_list(sizes)[0], types.element(source.type)
        if shape == types.shape(source.type) and types.DYNAMIC not in shape:
            return source
        if types.is_tensor(source.type):
            name, type = "tensor.extract_slice", types.tensor(shape, element)
        else:
            name = "memref.subview"
            type = types.memref(shape, element, types.strides(source.type), types.offset(source.type))
        return self.slice(name, source, type, [0] * len(sizes), sizes, [1] * len(sizes))


def mixed_list(entries: Sequence[Index]) -> tuple[tuple[int, ...], list[Value]]:
    """Splits a list as an op keeps it: into the static entries with gaps, and the values that fill the gaps."""
    static = tuple(entry if isinstance(entry, int) else types.DYNAMIC for entry in entries)
    return static, [entry for entry in entries if not isinstance(entry, int)]


def simplest(value: Index) -> Index:
    """Returns a constant as a Python integer, so that it stays static, and any other value as it is."""
    number = value if isinstance(value, int) else constant(value)
    return number if isinstance(number, int) else value
