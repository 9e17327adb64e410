"""Verifies the IR after every pass."""

from lowtide.dialects.spec import is_terminator
from lowtide.dialects.verify import verifier
from lowtide.rewrite.passes import check_removed, run_passes

_check_op, _right = verifier._check_op, {}


def check_each_form_once(op, spec):
    """Most ops are right or wrong by their types and properties alone, and most passes leave most ops as they are."""
    if op.regions or is_terminator(op) or op.name == "linalg.index":
        return _check_op(op, spec)
    parts = (*op.operand_types, None, *op.result_types, *op.properties.values(), *op.attributes.values())
    if (form := (op.name, *op.properties, *op.attributes, *map(id, parts))) not in _right:
        _check_op(op, spec)
        _right[form] = parts  # While they live, nothing else has their ids.


def _verify(finished, module):
    verifier.verify(module)
    check_removed(finished, module)


def run_verified(passes, module, context):
    run_passes(passes, module, context, _verify)
    _right.clear()
