"""Makes every size an operand, and asserts what the ops take for granted about sizes and indices.

    %y = linalg.generic ins(%x : tensor<?xf32>) ..   ->   %n = tensor.dim %x, 0;  %x = flow.tensor.tie_shape %x {%n}
                                                          cf.assert (%n == the loop's length);  %y = ..

With that, no op leaves its buffers. Indices that a generic computes are checked later, element by element.
"""

from collections.abc import Sequence
from functools import reduce

from lowtide.dialects import affine, control, linalg, types
from lowtide.dialects.arith import constant_int
from lowtide.dialects.core import AffineExpr, ModuleOp, Operation, Value, ancestors, blocks, replace, walk
from lowtide.dialects.spec import Index, mixed, operand, prop, variadic
from lowtide.frontends.tensor.normalize.check_types import MAX_ELEMENTS, TOO_MANY
from lowtide.frontends.tensor.normalize.generalize.movement import check_slice
from lowtide.rewrite import shape_analysis
from lowtide.rewrite.addressing import kept_axes
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, dims_of, expect, expect_equal, product, size_of
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules, rewrite_each

rules = Rules[set[tuple[object, ...]]]()


def tie_shapes(module: ModuleOp, context: Context) -> None:
    for function in control.functions(module):
        asked = walk(function, "tensor.dim")
        for op in (function, *walk(function)):
            for value in (*(argument for block in blocks(op) for argument in block.args), *op.results):
                if types.is_tensor(value.type) and value.uses and shape_analysis.explicit_sizes(value) is None:
                    uses, b = list(value.uses), Builder.after(value)
                    tied = b.value("flow.tensor.tie_shape", [value, dims_of(b, value)], value.type)
                    for use in uses:
                        use.operation.operands[use.index] = tied
        for op in asked:
            b = Builder.at(op)
            replace(op, [b.index(size_of(b, operand(op, "source"), constant_int(operand(op, "axis")) or 0))])


def check_shapes(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module), rules, set())


def _check_sizes(b: Builder, sizes: Sequence[Index], done: set[tuple[object, ...]]) -> None:
    """Asserts that sizes are neither negative nor too large. It counts elements in f64, which cannot wrap around."""
    unknown = [size for size in sizes if isinstance(size, Value)]
    if unknown and (key := (b.block, *sizes)) not in done:
        done.add(key)
        expect(b, b.all(*(b.compare("sge", size, 0) for size in unknown)), "a tensor has a negative size")
        factors = [product(b, [size for size in sizes if isinstance(size, int)]), *unknown]
        count = reduce(b.mul, (b.convert("arith.sitofp", b.cast(b.max(x, 1), types.i64), types.f64) for x in factors))
        expect(b, b.compare("ole", count, float(MAX_ELEMENTS)), TOO_MANY)


@rules.on("tensor.empty", "flow.tensor.reshape", "flow.tensor.bitcast")
def new_shape(b: Builder, op: Operation, done: set[tuple[object, ...]]) -> Outcome:
    _check_sizes(b, shape_analysis.sizes(op.results[0]), done)
    if op.name != "tensor.empty":
        bits = [
            b.mul(product(b, shape_analysis.sizes(x)), types.size(x.type))
            for x in (operand(op, "source"), op.results[0])
        ]
        expect_equal(b, bits[:1], bits[1:], "a reshape changes the number of elements")
    return CHANGED


@rules.on("tensor.extract", "tensor.insert")
def element(b: Builder, op: Operation, done: set[tuple[object, ...]]) -> Outcome:
    if any(each.name == "linalg.generic" or linalg.INDEPENDENT in each.attributes for each in ancestors(op)):
        return Declined("it is checked with its generic, or known to be in bounds")
    pairs = zip(
        variadic(op, "indices"), shape_analysis.sizes(operand(op, "dest" if op.name == "tensor.insert" else "source"))
    )
    expect(
        b, b.all(*(b.compare("ult", index, size) for index, size in pairs)), f"an index of {op.name} is out of bounds"
    )
    return CHANGED


@rules.on("tensor.insert_slice")
def insertion(b: Builder, op: Operation, done: set[tuple[object, ...]]) -> Outcome:
    source, whole = operand(op, "source"), operand(op, "dest")
    sizes = [mixed(op, "sizes")[axis] for axis in kept_axes(op, source.type)]
    expect_equal(
        b, shape_analysis.sizes(source), sizes, "tensor.insert_slice has a source of another shape than its slice"
    )
    check_slice(b, op, whole)
    return CHANGED


@rules.on("linalg.generic")
def operands(b: Builder, op: Operation, done: set[tuple[object, ...]]) -> Outcome:
    written: object = getattr(op.attributes.get(linalg.WRITTEN_AS), "data", op.name)
    lengths = shape_analysis.loop_lengths(op, shape_analysis.sizes)
    for number, (value, map) in enumerate(zip(op.operands, prop(op, "indexing_maps"))):
        for axis, (subscript, size) in enumerate(zip(map.results, all_sizes(b, value))):
            problem = f"the size of axis {axis} of operand {number} of {written} does not fit the other operands"
            if (loop := linalg.loop_of(subscript)) is not None:
                expect_equal(b, [size], [lengths[loop]], problem)
            elif linalg.is_linear(subscript):
                fits = b.all(*(b.compare("ult", end, size) for end in _ends(b, subscript, lengths)))
                expect(b, b.apply("arith.ori", fits, b.compare("eq", reduce(b.min, lengths, b.index(1)), 0)), problem)
    return CHANGED


def _ends(b: Builder, subscript: AffineExpr, lengths: Sequence[Index]) -> Sequence[Index]:
    """Returns the least and the greatest value of a linear subscript."""

    def combine(kind: str, x: Sequence[Index], y: Sequence[Index]) -> Sequence[Index]:
        if kind == "Add":
            return [*map(b.add, x, y)]
        products = [b.mul(p, q) for p in x for q in y]
        return [reduce(b.min, products), reduce(b.max, products)]

    ranges: list[Sequence[Index]] = [[0, b.sub(length, 1)] for length in lengths]
    return affine.evaluate(subscript, linalg.indexing(0), ranges, lambda number: [number] * 2, combine)
