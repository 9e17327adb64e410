"""Makes each dispatch a call. Those that differ only in their arguments, as a model's layers do, share a function.

%y = flow.dispatch.workgroups(%x) { .. }   ->   %y = flow.dispatch @dispatch0(%x)
"""

from collections.abc import Hashable

from lowtide.dialects.core import ModuleOp, Operation, Value, blocks, body, replace, terminator, walk
from lowtide.dialects.iree import DISPATCH
from lowtide.dialects.spec import operand_groups
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.functions import add_function
from lowtide.rewrite.passes import Context


def outline_dispatches(module: ModuleOp, context: Context) -> None:
    names: dict[Hashable, str] = {}
    for op in walk(module, DISPATCH):
        if (key := _structure(op)) not in names:
            names[key], block = f"lowtide.dispatch{len(names)}", op.regions[0].detach_block(0)
            end = terminator(block)
            replace(end, Builder.at(end).op("func.return", [end.operands]).results)
            function = add_function(Builder(body(module), None, op.location), names[key], block, "private")
            function.attributes = dict(op.attributes)
        groups = operand_groups(op)
        call = Builder.at(op).op(
            "flow.dispatch", [groups["arguments"], groups["result_dims"]], op.result_types, callee=names[key]
        )
        call.attributes = dict(op.attributes)
        replace(op, call.results)


def _structure(dispatch: Operation) -> Hashable:
    """Returns a key that equal dispatches share.

    It includes each assertion's location, since a failure reports that.
    """
    numbers: dict[Value, int] = {}
    parts: list[Hashable] = []
    for op in (dispatch, *walk(dispatch)):
        defined = [*op.results, *(argument for block in blocks(op) for argument in block.args)]
        numbers.update({value: len(numbers) + n for n, value in enumerate(defined)})
        parts.append((op.name, tuple(id(value.type) for value in defined)))
        if op is not dispatch:
            uses = tuple(numbers[operand] for operand in op.operands)
            named = (*map(id, op.properties.values()), *op.properties, *op.attributes.items())
            parts.append((uses, named, op.location if op.name == "rt.assert" else None))
    return (*parts, *dispatch.attributes.items())
