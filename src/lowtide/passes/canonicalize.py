"""Folds, drops dead code, merges equal ops, and keeps uniform work scalar.

addi(splat(a), splat(b))   ->   splat(addi(a, b))
"""

from collections.abc import Hashable, Sequence

from lowtide.dialects import control, tt, types
from lowtide.dialects.arith import constant
from lowtide.dialects.core import (
    Block,
    ModuleOp,
    Operation,
    Value,
    ancestors,
    body,
    body_ops,
    erase,
    operands_of,
    producer,
    replace,
    terminator,
    walk,
)
from lowtide.dialects.spec import SPECS, Effect, operand, own_effect
from lowtide.rewrite.builder import Builder, identity_key
from lowtide.rewrite.greedy import apply_greedily, is_dead
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules
from lowtide.rewrite.static_tensors import is_uniform, uniform_element

rules = Rules[None]()


def canonicalize(module: ModuleOp, context: Context) -> None:
    apply_greedily(module, rules, None)
    cse(module, context)


def dce(module: ModuleOp, context: Context) -> None:
    for op in reversed(walk(module)):
        if op.parent is not None and is_dead(op):
            erase(op)


def cse(module: ModuleOp, context: Context) -> None:
    _merge_equal_ops(body(module), {})


def _merge_equal_ops(block: Block, known: dict[Hashable, Value], dominated: Sequence[Block] = ()) -> None:
    added = []
    for op in block.ops:
        if op.regions:
            for entry, *others in (list(region.blocks) for region in op.regions if region.first_block):
                _merge_equal_ops(entry, {} if op.name in control.ISOLATED else known, others)
        elif len(op.results) == 1 and own_effect(op) == Effect.NONE:
            key = identity_key(op.name, operands_of(op), op.results[0].type, op.properties | op.attributes)
            if key in known:
                replace(op, [known[key]])
            else:
                known[key] = op.results[0]
                added.append(key)
    for other in dominated:
        _merge_equal_ops(other, known)
    for key in added:
        del known[key]


def gather_constants(module: ModuleOp, context: Context) -> None:
    """Leaves one of each constant, at the top of its function, as MLIR's canonicalizer does."""
    known: dict[Hashable, Value] = {}
    last: dict[Block, Operation] = {}
    for op in walk(module, "arith.constant"):
        home = body(next(each for each in ancestors(op) if each.name in control.ISOLATED))
        key = home, identity_key(op.name, (), op.results[0].type, op.properties | op.attributes)
        if known.setdefault(key, op.results[0]) is not op.results[0]:
            replace(op, [known[key]])
            continue
        if (before := last[home].next_op if home in last else home.first_op) is not op:
            Builder(home, before).move(op)
        last[home] = op


def reconcile_casts(module: ModuleOp, context: Context) -> None:
    """Removes each chain of unrealized casts that comes back to the types it started from."""
    casts = walk(module, control.CAST)
    for op in casts:
        source: Operation | None = op
        while source and tuple(source.operand_types) != tuple(op.result_types):
            values = tuple(source.operands)
            source = producer(values[0], control.CAST) if values else None
            source = source if source and tuple(source.results) == values else None
        for old, new in zip(op.results, source.operands if source else ()):
            old.replace_all_uses_with(new)
    for op in reversed(casts):
        if is_dead(op):
            erase(op)


@rules.on(*(name for name, spec in SPECS.items() if spec.elementwise and name.startswith(("arith.", "math.", "tt."))))
def keep_uniform_work_scalar(b: Builder, op: Operation, _: None) -> Outcome:
    type = op.results[0].type
    if not types.is_tensor(type) or not any(producer(each, "tt.splat") for each in op.operands):
        return Declined("no operand is a splat")
    if not all(map(is_uniform, op.operands)):
        return Declined("an operand varies")
    scalars = [uniform_element(b, each) for each in op.operands]
    return b.value("tt.splat", b.remake(op, scalars, [types.element(type)]), type)


@rules.on(*tt.REARRANGEMENTS)
def rearranged_splat(b: Builder, op: Operation, _: None) -> Outcome:
    splat = producer(op.operands[0], "tt.splat")
    return b.value("tt.splat", splat.operands, op.results[0].type) if splat else Declined("its operand is no splat")


@rules.on("tt.bitcast")
def cast_pointer_before_offset(b: Builder, op: Operation, _: None) -> Outcome:
    """Moves a pointer cast to the base of the address, which then stays affine.

    Triton casts for bools and float atomics.
    """
    source, type = op.operands[0], op.results[0].type
    inner = producer(source, "tt.addptr", *tt.REARRANGEMENTS)
    if not inner or not tt.is_pointer(type) or types.size(tt.pointee(type)) != types.size(tt.pointee(source.type)):
        return Declined("it is not a cast of a computed pointer to one of the same size")
    base = b.convert("tt.bitcast", inner.operands[0], types.element(type))
    return b.remake(inner, [base, *inner.operands[1:]], [type])


@rules.on("linalg_ext.reduce")
def reduce_before_flattening(b: Builder, op: Operation, _: None) -> Outcome:
    """Reduces a flattened block one axis after another, so that it is never laid out flat."""
    reshapes = [producer(each, "tensor.collapse_shape") for each in op.operands]
    values: Sequence[Value] = [operand(reshape, "source") for reshape in reshapes if reshape]
    if types.is_tensor(op.results[0].type) or None in reshapes or len({types.shape(x.type) for x in values}) != 1:
        return Declined("it is not a reduction of whole blocks of one shape")
    while shape := types.shape(values[0].type):
        results = [types.tensor(shape[1:], type) if shape[1:] else type for type in op.result_types]
        combiner = b.region(body(op).arg_types, "linalg.yield", lambda *pair: b.inline(body(op), pair))
        values = b.op(op.name, [values], results, combiner, axis=0).results
    return values


@rules.on("scf.if")
def known_branch(b: Builder, op: Operation, _: None) -> Outcome:
    known = constant(operand(op, "condition"))
    if known is None:
        return Declined("its condition is not constant")
    if not known and op.regions[1].first_block is None:
        return []
    taken = body(op, 0 if known else 1)
    b.move(*body_ops(taken))
    return list(terminator(taken).operands)


@rules.on(*control.STRUCTURED)
def unused_channels(b: Builder, op: Operation, _: None) -> Outcome:
    """Drop the values that nothing reads, and those that a `for` loop carries unchanged."""
    dropped = []
    for channel in control.channels(op):
        if op.name == "scf.for" and channel.sources[1] is channel.outputs[0]:
            for output in channel.outputs:
                output.replace_all_uses_with(channel.sources[0])
        if all((use.operation, use.index) in channel.inputs for output in channel.outputs for use in output.uses):
            dropped.append(channel)
    control.cut_channels(dropped)
    control.drop_outputs(dropped)
    return CHANGED if dropped else Declined("every value is used")
