"""Prepares a sum of products for the micro-kernel: picks its sides, and gives each the layout that is needed."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from lowtide.frontends.tensor.formulas import nodes
from lowtide.frontends.tensor.formulas.contractions import (
    Contraction,
    as_members,
    factors,
    quickest_instruction,
    widened,
)
from lowtide.frontends.tensor.formulas.indices import count, digits, divide, estimate, flatten, place, reach, substitute
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import (
    ONE,
    FlatBuffer,
    Formula,
    apply,
    constant,
    guarded,
    is_constant,
    loads,
    loop,
)
from lowtide.frontends.tensor.formulas.reader import is_less
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula, by_stride
from lowtide.target import Target

Store = Callable[[TensorFormula], TensorFormula]
"""This adds a job that writes a tensor in row-major order, and returns the stored tensor."""
Operand = tuple[TensorFormula, Sequence[Formula]]

WIDE, LONG_RUN, FEW_ROWS = 8, 16, 4


def _with_sides(stage: Stage, left: Formula, right: Formula) -> Stage:
    (value,), (total,) = stage.values, stage.totals
    product = apply(value.kind.replace("add", "mul"), total.type, left, right)
    return replace(stage, values=(apply(value.kind, total.type, total, product),), starts=(constant(0, total.type),))


def _columns(stage: Stage, left: Formula, right: Formula) -> Loops:
    return tuple(each for each in stage.loops if right.uses(each) and not left.uses(each))


def _choose_sides(stage: Stage, sides: Sequence[Formula], sliding: set[Formula]) -> Sequence[Formula] | None:
    def merit(pair: Sequence[Formula]) -> tuple[bool, ...]:
        columns = _columns(stage, *pair)
        is_wide, is_last = estimate(count(columns)) >= WIDE, stage.loops[-1] in columns
        return bool(columns), not any(map(pair[1].uses, sliding)), is_wide, is_constant(pair[1]), is_last

    left, right = max((sides, sides[::-1]), key=merit) if stage.loops else sides
    only_right_slides = any(map(right.uses, sliding)) and not any(map(left.uses, sliding))
    if not _columns(stage, left, right) or only_right_slides:
        return None
    rows = estimate(count([each for each in stage.loops if not right.uses(each)]))
    is_along_depth = any(reach(x.address, k) == 1 for x in loads(right) for k in stage.reduced)
    is_thin = rows == 1 or (rows <= FEW_ROWS and is_along_depth)
    return None if is_thin and not is_constant(right) else (left, right)  # Packing would cost more than the work.


def _arranged(stage: Stage, target: Target, *, slides: bool) -> tuple[Contraction, dict[Formula, Formula]]:
    """Orders the loops as a contraction. Batches go outermost, but a convolution's groups stay by its channels."""
    stage, origins = stage.refined()
    left, right = factors(stage) or ()
    columns, address = _columns(stage, left, right), next((each.address for each in loads(left)), ONE)
    outer = by_stride(tuple(each for each in stage.loops if each not in columns), address)
    outer = outer if slides else tuple(sorted(outer, key=lambda each: not right.uses(each)))
    stage = replace(stage, loops=(*outer, *columns), reduced=by_stride(stage.reduced, address))
    return Contraction(stage, len(columns), target), origins


def _copies(stage: Stage, left: Formula, narrow: Formula, operands: Sequence[Operand]) -> Iterator[Operand]:
    """Yields the tensors that could be stored as the left side, smallest first. The last one always works."""
    forms = dict.fromkeys([narrow, left])
    for form in forms:
        for tensor, subscripts in operands:
            (rest,) = substitute([form], {tensor.at(subscripts): (element := nodes.variable(tensor.formula.type))})
            if rest.uses(element) and rest.variables <= {element}:
                order = sorted(range(len(subscripts)), key=lambda axis: subscripts[axis] in stage.reduced)
                formula = substitute([rest], {element: tensor.formula})[0]
                yield TensorFormula(tuple(tensor.loops[n] for n in order), formula), [subscripts[n] for n in order]
    for form in forms:
        loops = (*filter(form.uses, stage.loops), *stage.reduced)
        yield TensorFormula(loops, form), loops


def _packed(contraction: Contraction, store: Store) -> Contraction:
    """Packs right[k, n] at [n div width, k div members, n mod width, k mod members], padding columns with zeros."""
    stage, width, members = contraction.stage, contraction.tile.width, contraction.instruction.members
    left, right = factors(stage) or ()
    columns, narrow = count(contraction.columns), contraction.sides[1]
    panel, lane = loop(divide(columns + width - 1, width)[0]), loop(width)
    step, member = loop(divide(count(stage.reduced), members)[0]), loop(members)
    n, k = panel * width + lane, step * members + member
    (value,) = substitute([narrow], digits(n, contraction.columns) | digits(k, stage.reduced))
    if panel.length * width is not columns:
        value = guarded(is_less(n, columns), value, constant(0, value.type))
    loops = (*contraction.batch, panel, step, lane, member)
    (across, along) = divide(place(contraction.columns), width), divide(place(stage.reduced), members)
    at = flatten([*contraction.batch, across[0], along[0], across[1], along[1]], [each.length for each in loops])
    buffer = store(TensorFormula(loops, value)).formula.data
    return replace(contraction, stage=_with_sides(stage, left, widened(nodes.load(buffer, at), right.type)))


def prepare(
    stage: Stage, operands: Sequence[Operand], target: Target, store: Store
) -> tuple[Contraction, dict[Formula, Formula], bool] | None:
    """Returns a contraction that starts from zero, its loops in terms of the stage's, and whether it is packed."""
    subscripts = (x for _, listed in operands for x in listed if any(map(x.uses, stage.reduced)))
    sliding = {each for x in subscripts for each in stage.loops if x.uses(each)}
    if (found := factors(stage)) is None or (sides := _choose_sides(stage, found, sliding)) is None:
        return None
    left, right = sides

    def reading(new_left: Formula) -> tuple[Contraction, dict[Formula, Formula]]:
        return _arranged(_with_sides(stage, widened(new_left, left.type), right), target, slides=bool(sliding))

    contraction, origins = reading(left)
    runs = contraction.runs
    if runs is None or (runs.taps and estimate(count(runs.along)) < LONG_RUN):
        for copy, at in _copies(stage, left, as_members(left, quickest_instruction(target, left, right)), operands):
            stored = TensorFormula.stored(FlatBuffer(copy.formula.type, count(copy.loops)), copy.shape)
            trial, _ = reading(stored.at(at))
            if trial.runs:
                contraction, origins = reading(store(copy).at(at))
                break
    is_static = all(each.length.static for each in (*contraction.columns, *contraction.stage.reduced))
    is_packed = is_static and (is_constant(right) or (bool(sliding) and len(stage.reduced) > 1))
    return (_packed(contraction, store) if is_packed else contraction), origins, is_packed
