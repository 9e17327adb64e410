"""Writes the model of a nest, in the order of its source, as `affine` loops over memrefs for other MLIR tools.

    for (i = 0; i < n; i++)                %a = memref.reinterpret_cast %arg2 ... : memref<?x?xf32, strided<[?, 1]>>
      for (j = 0; j <= i; j++)      ->     affine.for %i = 0 to %n { affine.for %j = 0 to #map(%i) {
        a[i * n + j] = 0;                    affine.store %zero, %a[%i, %j]

What is not affine stays `scf` and `memref`. A scalar that changes is a memref without axes.
"""

from collections.abc import Sequence
from functools import reduce
from itertools import groupby, pairwise

from lowtide.dialects import llvm_types, math, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import AffineExpr, AffineMap, Block, Operation, Type, Value, body, walk
from lowtide.dialects.spec import Index as Size
from lowtide.dialects.spec import operand, prop
from lowtide.frontends.c.emit import checks
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import subscripts
from lowtide.frontends.c.model.algebra import FUSED
from lowtide.frontends.c.model.extract import extract
from lowtide.frontends.c.model.model import (
    CALLS,
    Access,
    Argument,
    Array,
    Expr,
    Hoisted,
    Index,
    Poly,
    Scope,
    SourceLoop,
    Statement,
    Unsupported,
    iterator,
)
from lowtide.frontends.c.model.subscripts import Shape
from lowtide.rewrite.builder import Builder, simplest
from lowtide.rewrite.loops import ceiling
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each

rules = Rules[None]()


def nest_to_affine(function: Operation, results: Sequence[Type]) -> Block:
    """Returns the body of the new function. The last arguments of the old one point to its results."""
    writer = _Writer(function)
    sources = body(function).args
    places = dict(zip(sources[len(sources) - len(results) :], results))
    for source in sources:
        size = types.size(places[source]) if source in places else None
        writer.add_argument(source, size)
    checks.evaluate_invariants(writer, writer.nest)
    checks.check_ranges(writer, writer.nest)
    for array in writer.shapes:
        writer.view(array)
    writer.statements(writer.nest.statements, 0)
    b = writer.b
    b.op("func.return", [[b.load(writer.arguments[each], [b.index(0)]) for each in places]])
    if walk(b.block, "rt.to_address", "ptr.ptr_add"):
        raise Unsupported("it compares pointers")
    rewrite_each(walk(b.block), rules, None)
    return b.block


class _Writer(Evaluator):
    def __init__(self, function: Operation) -> None:
        super().__init__(Builder(Block(), None, function.location), {})
        self.nest = nest = extract(function, unroll=False)
        for each in (*nest.exits, *(probe.statement for probe in nest.probes), *nest.statements):
            if not each.targets or each.is_opaque or any(access.array.rows for access in each.accesses):
                raise Unsupported("{} needs a test of data at run time", each.position)
        if nest.untiled:
            raise Unsupported("the step of {} is not a constant", nest.untiled[0][2])
        self.dimensions: set[str] = set()
        """These are the iterators of the `affine.for` loops around the insertion point."""
        self.shapes: dict[Array, Shape] = {}
        self.elements: dict[Value, tuple[Array, Type]] = {}
        self.subscripts: dict[Access, Sequence[Poly]] = {}
        self.views: dict[Array, Value] = {}
        hoisted = [(each.access, each.access.scope) for each in nest.invariants if isinstance(each, Hoisted)]
        for array in dict.fromkeys([*nest.arrays, *(access.array for access, _ in hoisted)]):
            self.add_array(array, [*nest.accesses(array), *(each for each in hoisted if each[0].array is array)])

    def add_array(self, array: Array, accesses: Sequence[tuple[Access, Scope]]) -> None:
        type = accesses[0][0].type
        if array.pointer is None:
            shape = [array.size // types.size(type)] if array.size else []
            self.views[array] = self.b.value("memref.alloca", [], types.plain_memref(shape, type))
            self.subscripts.update(
                (x, [x.offset.poly.divided(types.size(type)) or Poly()] * len(shape)) for x, _ in accesses
            )
            return
        if not isinstance(array.pointer, Argument) or llvm_types.is_pointer(type):
            raise Unsupported("it reads or writes pointers")
        layout = subscripts.layout(accesses)
        if not layout.is_uniform or any(access.type != type for access, _ in accesses):
            raise Unsupported("it accesses one array as several types")
        self.shapes[array], self.elements[array.pointer.value] = layout.shape, (array, type)
        self.subscripts.update(zip((access for access, _ in accesses), layout.shape.subscripts))

    def add_argument(self, source: Value, local_size: int | None) -> None:
        """Adds an argument to the new function. A pointer becomes a memref, with any constant rows in its type."""
        block, type = self.b.block, source.type
        array, element = self.elements.get(source, (None, types.i8))
        if local_size is not None:
            flat = types.plain_memref([local_size // types.size(element)], element)
            self.arguments[source] = self.b.value("memref.alloca", [], flat)
            return
        strides = [each.number or 0 for each in self.shapes[array].strides] if array else [1]
        is_static = array is None or (all(strides) and not self.shapes[array].origin.terms)
        if llvm_types.is_pointer(type):
            rows = [outer // inner for inner, outer in pairwise(strides)][::-1] if is_static else []
            type = types.plain_memref([types.DYNAMIC, *rows], element)
        self.arguments[source] = block.insert_arg(type, len(block.args))

    def view(self, array: Array) -> Value:
        if array not in self.views:
            assert isinstance(array.pointer, Argument)
            b, shape, memory = self.b, self.shapes[array], self.arguments[array.pointer.value]
            if len(types.shape(memory.type)) < len(shape.strides) or shape.origin.terms:
                if not all(
                    symbol.name in self.frame.symbols for x in (*shape.strides, shape.origin) for symbol in x.symbols
                ):
                    raise Unsupported("an array holds its own sizes")
                strides: list[Size] = [simplest(self.poly(each)) for each in shape.strides]
                spans = [*strides[1:], b.value("memref.dim", [memory, b.index(0)], types.index)]
                sizes = [simplest(ceiling(b, span, b.max(stride, 1))) for span, stride in zip(spans, strides)]
                sizes[0] = spans[0]
                memory = b.view(memory, simplest(self.poly(shape.origin)), sizes[::-1], strides[::-1])
            self.views[array] = memory
        return self.views[array]

    def affine_map(self, fractions: Sequence[tuple[Poly, int]]) -> tuple[AffineMap, list[Value]] | None:
        """Returns an affine map and its operands for the floor of each fraction, or None if one is not affine."""
        symbols = list(dict.fromkeys(symbol for poly, _ in fractions for symbol in poly.symbols))
        dims = sorted((each for each in symbols if each.name in self.dimensions), key=repr)
        parameters = [each for each in symbols if each.is_parameter]
        if len(dims) + len(parameters) < len(symbols):
            return None
        names = {each: AffineExpr.dimension(n) for n, each in enumerate(dims)}
        names |= {each: AffineExpr.symbol(n) for n, each in enumerate(parameters)}
        results = []
        for poly, divisor in fractions:
            terms = [names[m[0]] if factor == 1 else names[m[0]] * factor for m, factor in poly.terms.items() if m]
            constant = AffineExpr.constant(poly.terms.get((), 0))
            total = reduce(AffineExpr.__add__, [*terms, constant] if () in poly.terms or not terms else terms)
            results.append(total if divisor == 1 else total // divisor)
        operands = [self.frame.symbols[each.name] for each in (*dims, *parameters)]
        return AffineMap(len(dims), len(parameters), tuple(results)), operands

    def access(self, kind: str, access: Access, *stored: Value) -> Sequence[Value]:
        polys, results = self.subscripts.get(access, ())[::-1], [] if stored else [access.type]
        memory = self.view(access.array)
        if found := self.affine_map([(each, 1) for each in polys]):
            return self.b.op(f"affine.{kind}", [*stored, memory, found[1]], results, map=found[0]).results
        return self.b.op(f"memref.{kind}", [*stored, memory, [*map(self.poly, polys)]], results).results

    def load(self, access: Access) -> Value:
        return self.access("load", access)[0]

    def statements(self, statements: Sequence[Statement], depth: int) -> None:
        for loops, members in groupby(statements, lambda each: each.scope.loops[depth : depth + 1]):
            if loops:
                self.loop(loops[0], list(members), depth)
            else:
                for each in members:
                    bounds = {bound for n, loop in enumerate(each.scope.loops) for bound in _limits(loop, n)}
                    conditions = [test for test in each.scope.constraints if test not in bounds]
                    self.guarded(each, [*conditions, *each.scope.guards])

    def guarded(self, statement: Statement, conditions: Sequence[Expr]) -> None:
        if conditions:
            with self.b.when(self.value(conditions[0])):
                self.guarded(statement, conditions[1:])
        else:
            for target, value in zip(statement.targets, self.values(statement.values)):
                self.access("store", target, value)

    def loop(self, loop: SourceLoop, statements: Sequence[Statement], depth: int) -> None:
        b, index, block = self.b, iterator(depth), Block(arg_types=[types.index])
        (first, _), *limits = _limits(loop, depth).values()
        start, stops = first * -1, [(rest - step, -step) for rest, step in limits]
        if (lower := self.affine_map([(start, 1)])) and (upper := self.affine_map(stops)):
            b.op(
                "affine.for",
                [lower[1], upper[1], []],
                [],
                block,
                lowerBoundMap=lower[0],
                upperBoundMap=upper[0],
                step=1,
            )
            self.dimensions.add(index.name)
        else:
            ends = (b.apply("arith.floordivsi", self.value(Index(poly)), divisor) for poly, divisor in stops)
            b.op("scf.for", [[self.value(Index(start)), reduce(b.min, ends), b.index(1)]], [], block)
        with b.inside(block) as (value,):
            self.frame.bind(depth, value)
            self.statements(statements, depth + 1)
            b.op("affine.yield" if index.name in self.dimensions else "scf.yield")
        self.dimensions.discard(index.name)


def _limits(loop: SourceLoop, depth: int) -> dict[Expr, tuple[Poly, int]]:
    """Returns each bound that involves the iterator, as `rest + step * iterator >= 0`. The lower one is first."""
    index, polys = iterator(depth), {each: each.operands[0] for each in loop.bounds}
    found = {
        each: (x.poly.substitute({index: Poly()}), x.poly.step(index).number or 0)
        for each, x in polys.items()
        if isinstance(x, Index)
    }
    return {each: limit for each, limit in found.items() if limit[1]}


@rules.on(FUSED)
def multiply_add(b: Builder, op: Operation, _: None) -> Outcome:
    x, y, z = op.operands
    return b.apply("arith.addf", b.apply("arith.mulf", x, y, fastmath=("contract",)), z, fastmath=("contract",))


@rules.on(*CALLS)
def math_function(b: Builder, op: Operation, _: None) -> Outcome:
    name = prop(op, "callee")
    candidates = (f"math.{each}" for each in (name, name[:-1], f"{name}f"))
    return b.apply(next(each for each in candidates if each in math.TRANSCENDENTAL), *op.operands)


@rules.on("rt.assert")
def assertion(b: Builder, op: Operation, _: None) -> Outcome:
    if not constant_int(operand(op, "condition")):
        b.op("cf.assert", op.operands, msg=prop(op, "message"))
    return []
