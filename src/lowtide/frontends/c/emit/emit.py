"""Builds a plan as `scf`, `simd` and `rt.parallel` loops over pointers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce
from math import prod

import islpy as isl

from lowtide.dialects import ptr, types
from lowtide.dialects.core import Block, Location, Value, location_at
from lowtide.dialects.spec import Index as Size
from lowtide.frontends.c.emit.checks import require
from lowtide.frontends.c.emit.flow import ControlFlow
from lowtide.frontends.c.emit.products import emit_product
from lowtide.frontends.c.emit.values import ScratchArray, has_checked_root
from lowtide.frontends.c.model import algebra, sets
from lowtide.frontends.c.model.model import Access, Expr, Nest, Poly, Statement, iterator
from lowtide.frontends.c.schedule.plan import (
    FEWEST_TASKS,
    Execute,
    For,
    Interior,
    MatmulNode,
    Mode,
    Node,
    Strips,
    TimeTiles,
    Wavefront,
    variable,
)
from lowtide.frontends.c.schedule.storage import Storage, plan_storage
from lowtide.rewrite.loops import ceiling
from lowtide.target import CACHE_LINE

MAX_TEMPORARY = 1 << 26
"""A temporary that is allocated before the nest may have this many elements."""


class Emitter(ControlFlow):
    storages: Sequence[Storage] = ()
    totals: Mapping[Strips, Value] = {}
    """This has the memory for the partial sums of each node that has any."""

    def emit(self, nest: Nest, plan: Sequence[Node]) -> None:
        self.storages = plan_storage(nest, plan)
        memory = [self.allocate(each, nest) for each in self.storages if each.strips is None]
        summing = (each for top in plan for each in top.walk() if isinstance(each, Strips) and each.sums)
        self.totals = {
            x: self.b.value("rt.allocate", [self.b.index(FEWEST_TASKS * _pitch(x))], ptr.POINTER) for x in summing
        }
        with self.watching_errno(nest.statements):
            self.body(Node(body=plan), is_root=True)
        for each in (*memory, *self.totals.values()):
            self.b.op("rt.release", [each])

    # Temporaries

    def allocate(self, storage: Storage, nest: Nest) -> Value:
        b, domains = self.b, [sets.domain(scope) for _, scope in nest.accesses(storage.array)]
        size, axes = b.index(1), []
        for axis in reversed(storage.axes):
            line = sets.union(sets.axis(each, axis) for each in domains)
            axes.append((axis, self.e.ends(line)[0], size))
            size = b.mul(size, b.select(self.e.holds(line.params()), b.min(self.e.length(line), MAX_TEMPORARY + 1), 1))
            require(self.e, b.compare("sle", size, MAX_TEMPORARY // storage.elements), "temporaries are not too large")
        start = b.value("rt.allocate", [b.mul(size, storage.elements * types.size(storage.type))], ptr.POINTER)
        self.e.buffers[storage.array] = ScratchArray(
            b.view(b.buffer_at(start, storage.type), 0, [b.mul(size, storage.elements)], [1]), axes[::-1], size
        )
        return start

    def body(self, node: Node, is_root: bool = False) -> None:
        b, own = self.b, [x for x in self.storages if x.owner is (None if is_root else node) and x.strips is not None]
        cells = [(each.array, Poly(), each.type) for each in own if each.is_register]
        for frame in self.frames:
            frame.registers.update((cell, b.zero(cell[2])) for cell in cells)
        for storage in (each for each in own if not each.is_register):
            strips = storage.strips or ()
            length = prod(each.size for each in strips)
            memory = b.value("memref.alloc", [], types.memref((length * storage.elements,), storage.type, (1,)))
            axes = [(axis, self.e.frame.symbols[each.first.name], 1) for axis, each in zip(storage.axes, strips)]
            self.e.buffers[storage.array] = ScratchArray(memory, axes, length)
        for each in node.body:
            with b.placed(_location(each) or b.location):
                self.node(each)
        for frame in self.frames:
            frame.registers = {cell: value for cell, value in frame.registers.items() if cell not in cells}

    # Nodes

    def node(self, node: Node) -> None:
        e = self.e
        if isinstance(node, Execute):
            return self.when(e.holds(node.condition), node, lambda: self.run(node))
        assert isinstance(node, For | Strips | TimeTiles | Wavefront | MatmulNode)
        extent = _extent(node)

        def build() -> None:
            with e.assuming(extent.params()):
                if isinstance(node, MatmulNode):
                    emit_product(e, node, self.target)
                    self.restore([], [])
                elif isinstance(node, Strips) and node.sums:
                    self.partial_sums(node)
                elif isinstance(node, Strips):
                    self.strips(node)
                elif isinstance(node, TimeTiles):
                    self.time_tiles(node)
                elif isinstance(node, Wavefront):
                    self.wavefront(node)
                else:
                    self.loop(node)

        return None if e.known.is_disjoint(extent.params()) else self.when(e.holds(extent.params()), node, build)

    def run(self, node: Execute) -> None:
        for frame in list(self.frames):
            with self.using([frame]):
                self.guarded(node, node.statement.scope.guards)

    def guarded(self, node: Execute, guards: Sequence[Expr]) -> None:
        e, statement = self.e, node.statement
        if guards:
            condition = e.value(guards[0])
            self.report_domain_error()
            return self.when(condition, node, lambda: self.guarded(node, guards[1:]))
        e.store(statement.targets, e.values(statement.values))
        return self.report_domain_error()

    @contextmanager
    def at(self, node: For, value: Value) -> Iterator[None]:
        for frame in self.frames:
            frame.bind(node.axis, value)
        with self.e.assuming(sets.contains(sets.filled(node.line), variable(node.axis))):
            yield

    def iteration(self, node: For, value: Value) -> None:
        with self.at(node, value):
            self.body(node)

    def loop(self, node: For) -> None:
        b, (low, count) = self.b, self.e.span(node.line)
        if node.mode is Mode.UNROLLED:
            return self.unrolled(node, low, count)
        with self.promoting(node.promoted), self.transposing(node):
            if node.mode is Mode.JAMMED:
                self.jammed(node, low, count)
            elif node.is_collapsed:
                self.collapsed(node, low, count)
            elif node.mode is Mode.SCALAR:
                self.repeat(node, count, node.threads, lambda n: self.iteration(node, b.add(low, n)))
            elif node.interior:
                self.with_border(node, node.interior, low, count)
            else:
                self.unswitched(node)

    def unswitched(self, node: For) -> None:
        """Builds a vector loop, or one for each arm of an `if` and `else` whose test the loop does not change."""
        e, along = self.e, variable(node.axis)
        tests = (sets.without(each.condition, along) for each in node.body if isinstance(each, Execute))
        undecided = [each for each in tests if not (e.known.is_subset(each) or e.known.is_disjoint(each))]

        def iteration() -> None:
            with self.promoting(node.deferred):
                self.body(node)

        def arm(condition: isl.Set) -> None:
            with e.assuming(condition):
                self.vector_loop(node, iteration)

        test = next((x for x in undecided if any(x.intersect(e.known).is_disjoint(y) for y in undecided)), None)
        if test is None:
            return self.vector_loop(node, iteration)
        self.when(holds := e.holds(test), node, lambda: arm(test))
        return self.when(self.b.negate(holds), node, lambda: arm(test.complement()))

    def collapsed(self, node: For, low: Value, count: Value) -> None:
        b, parts = self.b, ceiling(self.b, FEWEST_TASKS, count)

        def task(n: Value) -> None:
            self.parts = {node.body[0]: (b.apply("arith.remsi", n, parts), parts)}
            self.iteration(node, b.add(low, b.div(n, parts)))

        self.repeat(node, b.mul(count, parts), node.threads, task)

    @contextmanager
    def transposing(self, node: For) -> Iterator[None]:
        b, e, side = self.b, self.e, node.side
        for access in node.transposed:
            (row,) = node.body
            assert isinstance(row, For)
            (top, height), (left, width) = e.span(node.line), e.span(sets.without(row.line, variable(node.axis)))
            e.frame.bind(node.axis, top)
            e.frame.bind(row.axis, left)
            step = b.div(e.poly(access.offset.poly.step(iterator(row.axis))), types.size(access.type))
            source = b.view(b.buffer_at(e.address(access), access.type), 0, [side, side], [1, step])
            memory = b.value("memref.alloc", [], types.memref((side * side,), access.type, (1,)))
            b.op(
                "memref.copy",
                [b.corner(each, [height, width]) for each in (source, b.view(memory, 0, [side, side], [side, 1]))],
            )
            e.copies[access.cell] = ScratchArray(memory, [(node.axis, top, side), (row.axis, left, 1)], 0)
        yield
        e.copies = {}

    def with_border(self, node: For, interior: Interior, low: Value, count: Value) -> None:
        """Builds a vector loop for the interior, and one scalar loop for both borders."""
        b, e = self.b, self.e
        first, length = e.span(interior.line)
        length = b.select(e.holds(interior.line.params()), length, 0)

        def border(n: Value) -> None:
            self.iteration(node, b.add(at := b.add(low, n), b.select(b.compare("slt", at, first), 0, length)))

        def inside() -> None:
            with e.assuming(interior.line.params()):
                e.outcomes = interior.outcomes
                self.vector_loop(node, lambda: self.body(node), interior.line)
                e.outcomes = {}

        self.when(b.compare("sgt", length, 0), node, inside)
        self.repeat(node, b.sub(count, length), None, border)

    def unrolled(self, node: For, low: Value, count: Value) -> None:
        b, (inner,) = self.b, node.body
        assert isinstance(inner, For)

        def in_turn(first: Value) -> None:
            with self.promoting(node.promoted):
                for n in range(node.copies):
                    self.e.frame.bind(node.axis, b.add(first, n))
                    self.body(inner)

        def group(n: Value) -> None:
            with self.at(node, first := b.add(low, b.mul(n, node.copies))):
                self.vector_loop(inner, lambda: in_turn(first))

        self.repeat(node, groups := b.div(count, node.copies), None, group)
        done = b.mul(groups, node.copies)
        self.repeat(node, b.sub(count, done), None, lambda n: self.iteration(node, b.add(b.add(low, done), n)))

    def vector_loop(self, node: For, body: Callable[[], None], line: isl.Set | None = None) -> None:
        """Builds a `simd` loop.

        A reduction's total, and whether a square root failed, leave it through `simd.reduce`.
        """
        b, e, statements = self.b, self.e, node.statements
        low, count = e.span(node.line if line is None else line)
        sums = [*_reductions(statements[0])] if node.mode is Mode.REDUCTION else []
        is_checked = any(has_checked_root(each.parts) for each in statements)
        combiners, kinds = [found.combiner for _, found in sums], [target.type for target, _ in sums]
        if is_checked:
            combiners.append("arith.ori")
            kinds.append(types.i1)

        def element(n: Value) -> list[Value]:
            e.loaded = {}
            with self.at(node, b.add(low, n)):
                if not sums:
                    body()
            elements = e.values([found.element for _, found in sums])
            return [*elements, e.domain_error] if is_checked else elements

        def combine(*values: Value) -> list[Value]:
            return [b.apply(name, x, y) for name, x, y in zip(combiners, values, values[len(combiners) :])]

        self.in_vector = True
        first: Block = b.region([types.index], "simd.yield", element)
        self.in_vector, e.loaded, e.domain_error = False, {}, b.constant(0, types.i1)
        if not combiners:
            b.op("simd.map", [count], [], first)
            return
        totals = b.op("simd.reduce", [count], kinds, first, b.region(kinds * 2, "simd.yield", combine)).results
        for (target, found), total in zip(sums, totals):
            e.store([target], [b.apply(found.combiner, e.value(target), total)])
        if is_checked:
            e.domain_error = totals[-1]
            self.report_domain_error()

    def jammed(self, node: For, low: Value, count: Value) -> None:
        b, copies, inside = self.b, node.copies, sets.contains(node.line, variable(node.axis))

        def together(first: Value) -> None:
            frames = [self.e.frame.copy() for _ in range(copies)]
            for n, frame in enumerate(frames):
                frame.bind(node.axis, b.add(first, n))
            with self.using(frames), self.e.assuming(inside):
                self.body(node)

        def group(n: Value) -> None:
            first, left = b.add(low, b.mul(n, copies)), b.sub(count, b.mul(n, copies))
            is_whole = b.compare("sge", left, copies)
            self.when(is_whole, node, lambda: together(first))
            self.repeat(node, b.select(is_whole, 0, left), None, lambda m: self.iteration(node, b.add(first, m)))

        self.repeat(node, ceiling(b, count, copies), node.threads, group)

    def strips(self, node: Strips) -> None:
        """Builds the loop over strips.

        Balanced strips are whole vectors long, and even in number if threads share them.
        """
        b, e = self.b, self.e
        count = e.span(node.line)[1]
        size: Size = node.size
        if node.is_balanced:
            number = b.mul(ceiling(b, count, 2 * node.size), 2) if node.threads else ceiling(b, count, node.size)
            size = b.mul(ceiling(b, count, b.mul(number, self.target.lanes)), self.target.lanes)

        def strip(n: Value) -> None:
            with self.in_strip(node, n, size):
                self.body(node)

        self.repeat(node, ceiling(b, count, size), node.threads, strip)

    def partial_sums(self, node: Strips) -> None:
        """Builds strips that each keep their own totals. The cuts depend on the count alone, so equal calls agree."""
        b, e, count = self.b, self.e, self.e.span(node.line)[1]
        size = ceiling(b, count, FEWEST_TASKS)
        number, memory, pitch = ceiling(b, count, size), self.totals[node], _pitch(node)

        identities = {each: algebra.identity(name) for each, name in node.sums.items()}
        initial = [e.value(x) if number is None else b.constant(number, x.type) for x, number in identities.items()]

        def places(n: Value) -> dict[Access, Value]:
            return {each: b.advance(memory, b.add(b.mul(n, pitch), 8 * k)) for k, each in enumerate(node.sums)}

        def strip(n: Value) -> None:
            e.partials = {each.cell: address for each, address in places(n).items()}
            e.store([*node.sums], initial)
            with self.in_strip(node, n, size):
                self.body(node)
            e.partials = {}

        def combine(n: Value) -> None:
            for each, address in places(n).items():
                e.store([each], [b.apply(node.sums[each], e.value(each), b.value("ptr.load", [address], each.type))])

        self.repeat(node, number, node.threads, strip)
        self.repeat(node, number, None, combine)

    @contextmanager
    def in_strip(self, node: Strips, number: Value, size: Size) -> Iterator[None]:
        b, e, (low, high) = self.b, self.e, self.e.ends(node.line)
        first = b.add(low, b.mul(number, size))
        e.frame.symbols |= {node.first.name: first, node.last.name: b.min(b.sub(b.add(first, size), 1), high)}
        with e.assuming(node.condition):
            yield

    def time_tiles(self, node: TimeTiles) -> None:
        """Builds the loops over a stencil's tiles.

        With few steps the tiles are lower, so a diagonal still has several.
        """
        b, e, (time, rows, *others) = self.b, self.e, node.strips
        steps = e.length(time.line)
        height = b.max(b.min(b.div(steps, 8), time.size), 1)
        up, across = ceiling(b, steps, height), ceiling(b, e.length(rows.line), rows.size)

        def inner(strips: Sequence[Strips]) -> None:
            if not strips:
                return self.body(node)

            def strip(n: Value) -> None:
                with self.in_strip(strips[0], n, strips[0].size):
                    inner(strips[1:])

            return self.repeat(node, ceiling(b, e.length(strips[0].line), strips[0].size), None, strip)

        def diagonal(number: Value) -> None:
            lowest = b.max(b.add(b.sub(number, across), 1), 0)

            def tile(n: Value) -> None:
                level = b.add(lowest, n)
                with self.in_strip(time, level, height), self.in_strip(rows, b.sub(number, level), rows.size):
                    inner(others)

            self.repeat(node, b.sub(b.min(b.add(number, 1), up), lowest), node.step, tile)

        self.repeat(node, b.sub(b.add(up, across), 1), None, diagonal)

    def wavefront(self, node: Wavefront) -> None:
        b, e = self.b, self.e
        (top, bottom), (left, right) = map(e.ends, node.lines)
        inside = reduce(isl.Set.intersect, (sets.contains(x, variable(n)) for x, n in zip(node.lines, node.axes)))
        width = b.add(b.sub(right, left), 1)

        def step(first: Value, time: Value) -> None:
            for n in range(node.copies):
                row, column = b.add(first, n), b.sub(time, n * node.skew)
                e.frame.bind(node.axes[0], row)
                e.frame.bind(node.axes[1], b.add(left, column))
                is_inside = b.compare("ult", column, b.select(b.compare("sle", row, bottom), width, 0))
                with e.assuming(inside):
                    self.when(is_inside, node, lambda: self.body(node))

        def band(n: Value) -> None:
            first, steps = b.add(top, b.mul(n, node.copies)), b.add(width, (node.copies - 1) * node.skew)
            self.repeat(node, steps, None, lambda time: step(first, time))

        self.repeat(node, ceiling(b, b.add(b.sub(bottom, top), 1), node.copies), None, band)


def _pitch(node: Strips) -> int:
    """Returns the bytes between the totals of two strips, which share no cache line."""
    return len(node.sums) * 8 + CACHE_LINE


def _location(node: Node) -> Location | None:
    """Returns the place in the source that a debugger shows for a node's own code."""
    place = node.statement.position if isinstance(node, Execute | MatmulNode) else None
    if isinstance(node, For | Strips) and node.axis is not None:
        place = next((each.scope.loops[node.axis].position for each in node.statements if each.depth > node.axis), None)
    return location_at(place) if place else None


def _extent(node: For | Strips | TimeTiles | Wavefront | MatmulNode) -> isl.Set:
    """Returns a set that is empty if the node does nothing."""
    if isinstance(node, MatmulNode):
        return node.points
    if isinstance(node, TimeTiles):
        return node.strips[0].line
    return node.lines[0] if isinstance(node, Wavefront) else node.line


def _reductions(statement: Statement) -> Iterator[tuple[Access, algebra.Reduction]]:
    for target, value in zip(statement.targets, statement.values):
        found = algebra.reduction(target, value)
        assert found is not None
        yield target, found
