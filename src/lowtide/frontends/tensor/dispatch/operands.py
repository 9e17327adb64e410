"""Prepares a sum of products for the micro-kernel: picks its sides, and gives each the layout that is needed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lowtide.codegen.matmul.instructions import Instruction
from lowtide.frontends.tensor.dispatch.panels import Packing, Store, packed
from lowtide.frontends.tensor.formulas import nodes
from lowtide.frontends.tensor.formulas.contractions import (
    Contraction,
    as_members,
    factors,
    quickest_instruction,
    widened,
    with_factors,
)
from lowtide.frontends.tensor.formulas.indices import count, estimate, reach, substitute
from lowtide.frontends.tensor.formulas.loops import Loops
from lowtide.frontends.tensor.formulas.nodes import ONE, FlatBuffer, Formula, is_constant, loads
from lowtide.frontends.tensor.formulas.stages import Stage, TensorFormula, by_stride
from lowtide.target import Target

Operand = tuple[TensorFormula, Sequence[Formula]]

WIDE, LONG_RUN, FEW_ROWS = 8, 16, 4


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


def _copies(stage: Stage, left: Formula, instruction: Instruction, operands: Sequence[Operand]) -> Iterator[Operand]:
    """Yields the tensors that could be stored as the left side, smallest first. The last one always works."""
    found: list[Operand] = []
    for tensor, subscripts in operands:
        (rest,) = substitute([left], {tensor.at(subscripts): (element := nodes.variable(tensor.formula.type))})
        if rest.uses(element) and rest.variables <= {element}:
            order = sorted(range(len(subscripts)), key=lambda axis: subscripts[axis] in stage.reduced)
            formula = substitute([rest], {element: tensor.formula})[0]
            found.append(
                (TensorFormula(tuple(tensor.loops[n] for n in order), formula), [subscripts[n] for n in order])
            )
    loops = (*filter(left.uses, stage.loops), *stage.reduced)
    for copy, at in (*found, (TensorFormula(loops, left), loops)):
        for form in dict.fromkeys([as_members(copy.formula, instruction), copy.formula]):
            yield TensorFormula(copy.loops, form), at


def prepare(
    stage: Stage, operands: Sequence[Operand], target: Target, store: Store
) -> tuple[Contraction, dict[Formula, Formula], Packing | None] | None:
    """Returns a contraction that starts from zero, its loops in terms of the stage's, and how it is packed."""
    subscripts = (x for _, listed in operands for x in listed if any(map(x.uses, stage.reduced)))
    sliding = {each for x in subscripts for each in stage.loops if x.uses(each)}
    if (found := factors(stage)) is None or (sides := _choose_sides(stage, found, sliding)) is None:
        return None
    left, right = sides

    def reading(new_left: Formula) -> tuple[Contraction, dict[Formula, Formula]]:
        return _arranged(with_factors(stage, widened(new_left, left), right), target, slides=bool(sliding))

    contraction, origins = reading(left)
    runs = contraction.runs
    if runs is None or (runs.taps and estimate(count(runs.along)) < LONG_RUN):
        for copy, at in _copies(stage, left, quickest_instruction(target, left, right), operands):
            stored = TensorFormula.stored(FlatBuffer(copy.formula.type, count(copy.loops)), copy.shape)
            trial, _ = reading(stored.at(at))
            if trial.runs:
                contraction, origins = reading(store(copy).at(at))
                break
    is_static = all(each.length.static for each in (*contraction.columns, *contraction.stage.reduced))
    if not is_static or not (is_constant(right) or (sliding and len(stage.reduced) > 1)):
        return contraction, origins, None
    contraction, packing = packed(contraction, store)
    return contraction, origins, packing
