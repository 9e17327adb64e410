"""Says what a plan does to each loop of the source, and whether that is worth doing."""

from collections.abc import Collection, Iterator, Sequence
from itertools import combinations

from lowtide.frontends.c.model import sets
from lowtide.frontends.c.model.dependences import Dependences, Piece
from lowtide.frontends.c.model.excerpts import quote
from lowtide.frontends.c.model.model import Nest, SourceLoop, Statement
from lowtide.frontends.c.outcomes import Missed, left_alone
from lowtide.frontends.c.schedule.plan import For, MatmulNode, Mode, Node, Strips, TimeTiles, Wavefront

THREADS, VECTORS = "run on threads", (Mode.VECTOR.value, Mode.REDUCTION.value)
FUSED, DISTRIBUTED = "fused with a neighbour", "distributed"
IN_TIME, PARTIAL = "skewed and tiled in time", "cut into partial sums"
_MINOR = {*VECTORS, FUSED, DISTRIBUTED, THREADS, IN_TIME, PARTIAL}
"""These changes do not count as restructuring: LLVM vectorizes too, and the rest gain only on large arrays."""


def changes(plan: Sequence[Node]) -> dict[SourceLoop, list[str]]:
    found: dict[SourceLoop, list[str]] = {}
    for loop, text in _changes(plan, ()):
        found[loop] = list(dict.fromkeys([*found.get(loop, ()), text]))
    return found


def is_restructured(found: dict[SourceLoop, list[str]]) -> bool:
    return any({*each} - _MINOR for each in found.values())


def unchanged(nest: Nest, dependences: Dependences, changed: Collection[SourceLoop], reason: str) -> list[Missed]:
    """Returns a remark for each unchanged loop. `reason` is given for those whose iterations are independent."""
    found, pieces = [], [Piece(each, sets.domain(each.scope)) for each in nest.statements]
    for loop, axis in {loop: n for each in nest.statements for n, loop in enumerate(each.scope.loops)}.items():
        if loop not in changed:
            inside = [each for each in pieces if loop in each.statement.scope.loops]
            found.append(left_alone(loop.position, _recurrence(dependences, inside, axis) or reason))
    return found


def _recurrence(dependences: Dependences, pieces: Sequence[Piece], axis: int) -> str | None:
    """Returns which statements make a loop's iterations depend on each other, or None if none do."""
    fixed, pairs = frozenset(range(axis)), [*zip(pieces, pieces), *combinations(pieces, 2)]
    tied = next((pair for pair in pairs if not dependences.is_parallel(pair, fixed, axis)), None)
    if tied is None:
        return None
    places = " and ".join(dict.fromkeys(quote(each.statement.position) for each in tied))
    return f"its iterations depend on each other through {places}"


def _loops(statements: Sequence[Statement], axis: int) -> list[SourceLoop]:
    return list(dict.fromkeys(each.scope.loops[axis] for each in statements))


def _changes(
    nodes: Sequence[Node], around: tuple[int, ...], is_shared: bool = False
) -> Iterator[tuple[SourceLoop, str]]:
    seen: set[SourceLoop] = set()
    for node in nodes:
        statements, texts, inner = node.statements, list[tuple[int, str]](), around
        if isinstance(node, MatmulNode):
            form = node.contraction
            kernel = "sent to the matrix micro-kernel" if form.is_product else "packed and tiled for registers"
            texts = [(axis, kernel) for axis in (form.row, form.column, form.term)]
            if node.has_threads:
                texts.append((form.row, THREADS))
        elif isinstance(node, TimeTiles):
            depth = max(each.depth for each in statements)
            statements = [each for each in statements if each.depth == depth]
            texts = [*((node.axis + n, IN_TIME) for n in range(len(node.strips))), (node.axis, THREADS)]
        elif isinstance(node, Wavefront):
            texts = [(node.axes[0], Mode.JAMMED.value), (node.axes[1], "skewed")]
        elif isinstance(node, Strips) and node.axis is not None:
            if not node.is_balanced:
                texts.append((node.axis, "tiled"))
            if node.threads or is_shared:
                texts.append((node.axis, THREADS))
            if node.sums:
                texts.append((node.axis, PARTIAL))
        elif isinstance(node, For):
            inner, loops = (*around, node.axis), _loops(statements, node.axis)
            is_split = len([each for each in nodes if {*each.statements} & {*statements}]) > 1
            applies = {
                node.mode.value: node.mode is not Mode.SCALAR,
                THREADS: node.threads is not None or is_shared,
                FUSED: len(loops) > 1,
                "interchanged": node.axis < max(around, default=0),
                "split where its dependences change": is_split and node.mode is Mode.VECTOR,
            }
            texts = [(node.axis, text) for text, is_so in applies.items() if is_so]
            yield from ((loop, DISTRIBUTED) for loop in loops if loop in seen)
            seen.update(loops)
        yield from ((loop, text) for axis, text in texts for loop in _loops(statements, axis))
        yield from _changes(node.body, inner, isinstance(node, For) and node.is_collapsed)
