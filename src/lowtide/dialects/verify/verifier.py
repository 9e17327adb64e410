"""Checks that a module is well formed: each op by its row and its own checks, its blocks, symbols and dominance."""

from xdsl.utils.exceptions import VerifyException

from lowtide.dialects import control, types
from lowtide.dialects.core import Block, Operation, Region, Value, position
from lowtide.dialects.properties import I32_ARRAY, UNIT
from lowtide.dialects.spec import SEGMENTS, SPECS, Spec, is_terminator, operand_groups, prop, split
from lowtide.dialects.syntax import bindings_of
from lowtide.dialects.verify import tensor_checks  # noqa: F401
from lowtide.dialects.verify.checks import CHECKS, Invalid, require
from lowtide.errors import Error, located

_MALFORMED = (AttributeError, LookupError, TypeError, ValueError, AssertionError, StopIteration)
"""What reading an op raises when its generic form has a property missing or of the wrong kind."""
_REFERENCES = {
    "func.call": "callee",
    "tt.call": "callee",
    "util.call": "callee",
    "flow.dispatch": "callee",
    "memref.get_global": "name",
}


def verify(module: Operation) -> None:
    _visit(module, set(), {})


def _visit(op: Operation, visible: set[Value], symbols: dict[str, Operation]) -> None:
    try:
        for n, operand in enumerate(op.operands):
            if operand not in visible:
                raise Invalid(f"operand #{n} does not dominate this use")
        if spec := SPECS.get(op.name):
            _check_op(op, spec)
        if op.name in _REFERENCES:
            _check_reference(op, symbols)
    except (Invalid, VerifyException) as problem:
        raise _fail(op, str(problem).strip().splitlines()[-1].strip()) from None
    except _MALFORMED as problem:
        detail = str(problem) if isinstance(problem, TypeError) and "NoneType" not in str(problem) else ""
        raise _fail(op, detail or "has a property or region that is missing or malformed") from None
    if op.name == "builtin.module":
        symbols = _symbol_table(op)
    for region in op.regions:
        _visit_region(op, region, set() if op.name in control.ISOLATED else visible, symbols)


def _visit_region(op: Operation, region: Region, visible: set[Value], symbols: dict[str, Operation]) -> None:
    """Verifies a region in the order of its dominator tree, so that only the values of dominating blocks are
    visible.
    """
    if region.first_block is None:
        return
    children = _dominator_tree(region)
    pending = [(region.first_block, True)]
    while pending:
        block, is_entering = pending.pop()
        if not is_entering:
            visible.difference_update(block.args, *(inner.results for inner in block.ops))
            continue
        visible.update(block.args)
        for inner in block.ops:
            if inner.next_op is not None and is_terminator(inner):
                raise _fail(inner, "must be the last operation in its block")
            _visit(inner, visible, symbols)
            visible.update(inner.results)
        last = block.last_op
        is_open = last is None or (last.name in SPECS and not is_terminator(last))
        if is_open and op.name in SPECS and op.name not in ("builtin.module", "scf.forall.in_parallel"):
            raise _fail(last or op, "ends a block, but is not a terminator" if last else "has an empty block")
        pending += [(block, False), *((child, True) for child in children.get(block, ()))]


def _fail(op: Operation, message: str) -> Error:
    return Error(located(position(op), f"'{op.name}' op {message}"))


def _dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """Returns the children of each block, by the algorithm of Cooper, Harvey and Kennedy.

    Unreachable blocks come last.
    """
    if region.first_block is region.last_block:
        return {}
    order = control.reverse_postorder(region)
    rank = {block: n for n, block in enumerate(order)}
    before: dict[int, list[int]] = {}
    for block in order:
        for successor in block.last_op.successors if block.last_op else ():
            before.setdefault(rank[successor], []).append(rank[block])
    parents, is_settled = {0: 0}, False
    while not is_settled:
        is_settled = True
        for n in range(1, len(order)):
            common, *others = (each for each in before[n] if each in parents)
            for other in others:
                while other != common:
                    other, common = (parents[other], common) if other > common else (other, parents[common])
            is_settled &= parents.get(n) == common
            parents[n] = common
    children: dict[Block, list[Block]] = {}
    for n in range(1, len(order)):
        children.setdefault(order[parents[n]], []).append(order[n])
    children.setdefault(order[0], []).extend(block for block in region.blocks if block not in rank)
    return children


def _symbol_table(module: Operation) -> dict[str, Operation]:
    symbols: dict[str, Operation] = {}
    for op in (op for block in module.regions[0].blocks for op in block.ops):
        name = getattr(op.properties.get("sym_name"), "data", None)
        if name is not None and symbols.setdefault(name, op) is not op:
            raise Error(located(position(op), f"redefinition of symbol named '{name}'"))
    return symbols


def _check_reference(op: Operation, symbols: dict[str, Operation]) -> None:
    name = prop(op, _REFERENCES[op.name])
    require(name in symbols, f"refers to @{name}, which is not defined")
    if op.name == "memref.get_global":
        require(prop(symbols[name], "type") == op.results[0].type, f"does not have the type of @{name}")
    else:
        require(symbols[name].name in control.FUNCTIONS, f"calls @{name}, which is not a function")
        wanted = tuple(map(tuple, control.signature(symbols[name])))
        arguments = operand_groups(op).get("arguments", op.operands)
        require(
            wanted == (tuple(each.type for each in arguments), tuple(op.result_types)),
            f"does not match the type of @{name}",
        )


def _check_op(op: Operation, spec: Spec) -> None:
    if spec.regions is None:
        if op.name not in (
            *control.ISOLATED,
            "func.call",
            "scf.reduce",
        ):  # For these, xDSL would search what is searched here.
            op.get_irdl_definition().verify(op)  # type: ignore[attr-defined]
            op.verify_()
    else:
        require(len(op.regions) == spec.regions, f"must have {spec.regions} region(s)")
        _check_properties(op, spec)
        _check_signature(op, spec)
    for check in CHECKS.get(op.name, ()):
        check(op)


def _check_properties(op: Operation, spec: Spec) -> None:
    for name, attr in op.properties.items():
        if name in spec.properties:
            spec.properties[name].decode(attr)
    is_optional = False
    for word in (spec.syntax or "").split():
        is_optional = word == "{" or (is_optional and word != "}")
        if word[0] in "@#" and not is_optional:
            name = word[1:] if word[0] == "@" else f"static_{word[1:]}"
            require(name in op.properties or spec.properties[name] is UNIT, f"requires the attribute '{name}'")


def _check_signature(op: Operation, spec: Spec) -> None:
    if spec.has_segments:
        sizes = I32_ARRAY.decode(op.properties[SEGMENTS])
        require(len(sizes) >= len(spec.operands), f"has the wrong number of {SEGMENTS}")
    operands = operand_groups(op)
    slots, groups = spec.operands + spec.results, [*operands.values(), *split(spec.results, op.results)]
    is_counted = sum(map(len, groups)) == len(op.operands) + len(op.results)
    fits = all(len(group) == 1 or slot.arity == "*" or (slot.arity and not group) for slot, group in zip(slots, groups))
    require(is_counted and fits, "has the wrong number of operands or results")
    for name, values in operands.items():
        if f"static_{name}" in spec.properties:
            gaps = prop(op, f"static_{name}").count(types.DYNAMIC)
            require(gaps == len(values), f"needs {gaps} dynamic {name}, not {len(values)}")
    bindings = bindings_of(op)
    if spec.infer:
        bindings["R"] = [spec.infer(bindings, op.properties)]
    for slot, values in zip(slots, groups):
        actual, expected = [value.type for value in values], slot.types(bindings, len(values))
        if actual != expected:
            want, got = (", ".join(map(str, side)) for side in (expected, actual))
            raise Invalid(f"expects {slot.name or 'its result'} to have type {want}, not {got}")
    if spec.elementwise:
        shapes = {types.shape(value.type) for value in (*op.operands, *op.results) if types.is_shaped(value.type)}
        require(len(shapes) < 2, "mixes shapes")
