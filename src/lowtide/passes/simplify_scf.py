"""Turns the rest of `scf` into `for` and `if`. The iterations of a parallel loop run in order."""

from collections.abc import Sequence

from lowtide.dialects import scf
from lowtide.dialects.core import ModuleOp, Operation, Value, body, body_ops, terminator, walk
from lowtide.dialects.spec import operand, prop, variadic
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.loops import nest
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Outcome, Rules, rewrite_each

rules = Rules[None]()


def simplify_scf(module: ModuleOp, context: Context) -> None:
    rewrite_each(walk(module)[::-1], rules, None)


def _take(b: Builder, op: Operation, region: int = 0, arguments: Sequence[Value] = ()) -> list[Value]:
    """Moves a region's ops to the builder, and gives what it yields."""
    block = body(op, region)
    for old, new in zip(block.args, arguments, strict=True):
        old.replace_all_uses_with(new)
    b.move(*body_ops(block))
    return [*terminator(block).operands]


@rules.on("scf.execute_region")
def region(b: Builder, op: Operation, _: None) -> Outcome:
    return _take(b, op)


@rules.on("scf.index_switch")
def switch(b: Builder, op: Operation, _: None) -> Outcome:
    """Lowers a switch to a binary search, so that many cases do not nest deeply. The default runs if no case did."""
    cases, key = sorted((number, n + 1) for n, number in enumerate(prop(op, "cases"))), operand(op, "key")

    def among(part: Sequence[tuple[int, int]]) -> Sequence[Value]:
        if len(part) == 1:
            return _take(b, op, part[0][1])
        half = len(part) // 2
        return b.branch(b.compare("slt", key, part[half][0]), lambda: among(part[:half]), lambda: among(part[half:]))

    is_default = b.all(*(b.compare("ne", key, number) for number, _ in cases))
    return b.branch(is_default, lambda: _take(b, op), lambda: among(cases))


@rules.on("scf.forall", "scf.parallel")
def parallel_loops(b: Builder, op: Operation, _: None) -> Outcome:
    ranges, end = [*zip(*scf.bounds(op))], terminator(body(op))

    def step(at: list[Value], *carried: Value) -> Sequence[Value]:
        if op.name == "scf.parallel":
            pairs = enumerate(zip(carried, _take(b, op, 0, at)))
            return [_take(b, end, n, pair)[0] for n, pair in pairs]
        _take(b, op, 0, [*at, *carried])
        latest = dict(zip(carried, carried))
        for insert in walk(end):
            source, shared, *rest = insert.operands
            with b.located(insert):
                latest[shared] = b.encoded(
                    "tensor.insert_slice", [source, latest[shared], *rest], insert.properties, shared.type
                )
        return [*latest.values()]

    return nest(b, ranges, variadic(op, "inits"), step)
