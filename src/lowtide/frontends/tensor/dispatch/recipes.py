"""Hashes how each prepared constant is computed, so that programs with the same frozen weights can share them."""

import hashlib
from functools import cache

from lowtide.dialects import control
from lowtide.dialects.core import ModuleOp, Operation, Value, blocks, body, body_ops, terminator, walk
from lowtide.dialects.spec import prop
from lowtide.runtime.abi import Recipe

_WRITTEN_ONCE = ("flow.dispatch", "flow.tensor.reshape", "arith.constant")
"""These ops write each element once, so running them again over a shared result never leaves it half-written."""


def _digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def _described(op: Operation) -> list[str]:
    properties = (f"{name}={value}" for name, value in op.properties.items() if name != "callee")
    return [op.name, *properties, *map(str, op.result_types)]


def recipes(prepare: Operation, module: ModuleOp) -> tuple[Recipe | None, ...]:
    functions = {prop(each, "sym_name"): each for each in control.functions(module)}

    @cache
    def callee(name: str) -> str:
        ops = walk(functions[name])
        defined = [x for op in (functions[name], *ops) for x in (*op.results, *(y for z in blocks(op) for y in z.args))]
        numbers = {value: number for number, value in enumerate(defined)}
        return _digest(*((_described(op), [numbers[operand] for operand in op.operands]) for op in ops))

    known: dict[Value, Recipe] = {x: Recipe(_digest(str(x.type)), (x.index,)) for x in body(prepare).args}
    for op in body_ops(body(prepare)):
        if op.name in _WRITTEN_ONCE and all(operand in known for operand in op.operands):
            parts = [known[operand] for operand in op.operands]
            arguments = tuple(dict.fromkeys(number for part in parts for number in part.arguments))
            wiring = [(part.digest, [*map(arguments.index, part.arguments)]) for part in parts]
            digest = _digest(_described(op), op.name == "flow.dispatch" and callee(prop(op, "callee")), wiring)
            known.update({result: Recipe(_digest(digest, result.index), arguments) for result in op.results})
    return tuple(map(known.get, terminator(body(prepare)).operands))
