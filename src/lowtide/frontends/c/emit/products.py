"""Describes a contraction in a C nest to the engine in `codegen.matmul`.

The engine works on rectangles. What lies outside the iterations is computed on zeros, and is not copied out; that is
how triangles work. Each element takes its terms in the order of the source.
"""

from collections.abc import Callable, Sequence

from lowtide.codegen.matmul.engine import write_on_threads, write_product
from lowtide.codegen.matmul.instructions import FUSED, UNFUSED
from lowtide.codegen.matmul.product import ByRows, Computed, Place, Product
from lowtide.codegen.matmul.tiles import choose_tile
from lowtide.dialects.core import Value
from lowtide.dialects.spec import Index as Size
from lowtide.frontends.c.emit.values import Evaluator
from lowtide.frontends.c.model import costs, sets
from lowtide.frontends.c.model.model import Expr, Symbol, same
from lowtide.frontends.c.schedule.plan import MatmulNode, variable
from lowtide.rewrite.loops import each_lane
from lowtide.target import Target

_TOP, _BOTTOM, _LEFT, _RIGHT = map(Symbol, ("top", "bottom", "left", "right"))


def emit_product(e: Evaluator, node: MatmulNode, target: Target) -> None:
    product = _Adapter(e, node).product(target)
    if node.has_threads:
        write_on_threads(e.b, [product], target)
    else:
        write_product(e.b, product, target)


class _Adapter:
    def __init__(self, e: Evaluator, node: MatmulNode) -> None:
        self.e, self.b, self.node, self.form = e, e.b, node, node.contraction
        (self.result,), form = node.statement.targets, node.contraction
        self.ends = {axis: e.ends(sets.axis(node.points, axis)) for axis in (form.row, form.column, form.term)}

    def product(self, target: Target) -> Product:
        b, form, type = self.b, self.form, self.result.type
        rows, columns, terms = (b.max(b.add(b.sub(last, first), 1), 0) for first, last in self.ends.values())
        return Product(
            type,
            FUSED if form.is_fused else UNFUSED,
            choose_tile(target, type, None, None, spare=0 if form.is_product else len(form.rights)),
            rows,
            columns,
            terms,
            [self.operand(each, form.row) for each in form.lefts],
            [self.operand(each, form.column) for each in form.rights],
            ByRows(self.copy_out, self.copy_in),
            is_live=None if sets.is_box_along(self.node.points, form.row) else self.has_elements,
            update=None if form.is_product else self.update,
        )

    def iteration(self, axis: int, distance: Value) -> Value:
        """Returns the value of a loop's iterator at some distance from its first."""
        return self.b.add(self.ends[axis][0], distance)

    def bind(self, axis: int, value: Value) -> None:
        self.e.frame.bind(axis, value)
        self.e.loaded = {}

    def has_elements(self, top: Value, height: Size, left: Value, width: Size) -> Value:
        b, e, form = self.b, self.e, self.form
        top, left = self.iteration(form.row, top), self.iteration(form.column, left)
        corners = {_TOP: top, _BOTTOM: b.sub(b.add(top, height), 1), _LEFT: left, _RIGHT: b.sub(b.add(left, width), 1)}
        e.frame.symbols |= {symbol.name: value for symbol, value in corners.items()}
        inside = f"{_TOP} <= i{form.row} <= {_BOTTOM} and {_LEFT} <= i{form.column} <= {_RIGHT}"
        return e.holds(sets.where(self.node.points, inside, *corners).params())

    def operand(self, expr: Expr, axis: int) -> Computed:
        b, e, term, is_right = self.b, self.e, self.form.term, axis == self.form.column

        def runs_along(along: int) -> bool:
            return all(costs.step(each, along) in (0, 1, -1) for each in expr.reads)

        def at_element(compute: Callable[[], Value], at: Place, step: Value, other: Value) -> Value:
            self.bind(term, self.iteration(term, step))
            self.bind(axis, self.iteration(axis, b.add(at.columns.start, other) if is_right else other))
            return compute()

        is_along_depth = not runs_along(axis) if is_right else runs_along(term)
        along = term if is_along_depth else axis
        flat = (each for each in expr.reads if each.array.pointer and not (each.array.rows or each.offset.reads))
        streamed = next((each for each in flat if costs.step(each, along) == 1), None)
        return Computed(
            expr.type,
            lambda at, _, step, other: [at_element(lambda: e.value(expr), at, step, other)],
            is_along_depth,
            (lambda at, _, step, other: at_element(lambda: e.address(streamed), at, step, other)) if streamed else None,
            is_large=streamed is not None and len(expr.reads) == 1,
        )

    def copy_in(self, at: Place, row: Value, totals: Value) -> None:
        self.each_element(at, row, lambda n: self.b.store(self.e.value(self.result), totals, [n]))

    def copy_out(self, at: Place, row: Value, totals: Value) -> None:
        self.each_element(at, row, lambda n: self.e.store([self.result], [self.b.load(totals, [n])]))

    def each_element(self, at: Place, row: Value, visit: Callable[[Value], None]) -> None:
        """Visits the elements of a row that are in the place's columns, by their distance from its first."""
        b, e, form = self.b, self.e, self.form
        points = sets.where(self.node.points, f"i{form.row} = {variable(form.row)}", variable(form.row))
        line, left = sets.axis(points, form.column), self.iteration(form.column, at.columns.start)
        self.bind(form.row, self.iteration(form.row, row))
        with e.assuming(line.params()):
            low, high = e.ends(line)
            low, stop = b.max(low, left), b.min(b.add(high, 1), b.add(left, at.columns.length))
            count, is_vector = b.max(b.sub(stop, low), 0), costs.step(self.result, form.column) == 1
            with each_lane(b, count) if is_vector else b.loop(0, count) as found:
                n = found if isinstance(found, Value) else found.index
                self.bind(form.column, b.add(low, n))
                with e.assuming(sets.contains(sets.filled(line), variable(form.column))):
                    is_element = e.holds(sets.contains(line, variable(form.column)))
                with b.when(is_element):
                    visit(b.add(b.sub(low, left), n))

    def update(self, total: Value, lefts: Sequence[Value], rights: Sequence[Value]) -> Value:
        """Evaluates a statement that is no sum of products, such as a distance's, on a vector of a tile."""
        known = [*zip((self.result, *self.form.lefts, *self.form.rights), (total, *lefts, *rights))]

        def given(part: Expr) -> Value | None:
            return next((value for each, value in known if same(each, part)), None)

        return self.e.values(self.node.statement.values, given)[0]
