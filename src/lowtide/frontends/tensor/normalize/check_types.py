"""Refuses a program whose types Lowtide cannot compute with."""

from lowtide.dialects import arith, attention, types
from lowtide.dialects.core import ModuleOp, Type, blocks, position, walk
from lowtide.errors import Error, located
from lowtide.rewrite.passes import Context

MAX_RANK, MAX_ELEMENTS = 16, 1 << 44
TOO_MANY = f"a tensor has more than 2**{MAX_ELEMENTS.bit_length() - 1} elements"


def _problem(type: Type) -> str | None:
    element = types.element(type)
    if not (types.is_tensor(type) or type is element) or not (types.is_integer(element) or types.is_float(element)):
        return "a function on tensors may have only ranked tensors, integers and floats"
    if 1 < types.bits(element) < 8:
        return "its elements are narrower than 8 bits"
    if types.is_float(element):
        is_storable = arith.has_dtype(element)
    else:
        is_storable = type is element or types.bits(element) in (1, 8, 16, 32, 64)
    if not is_storable:
        return f"no array can hold {element}"
    if types.least_count(type) > MAX_ELEMENTS:
        return TOO_MANY
    return f"it has more than {MAX_RANK} axes" if len(types.shape(type)) > MAX_RANK else None


def check_types(module: ModuleOp, context: Context) -> None:
    for op in walk(module, "arith.scaling_extf", "arith.scaling_truncf"):
        raise Error(located(position(op), f"{op.name} is not supported: Lowtide has no scaled casts"))
    for op in walk(module, attention.TILED):
        raise Error(located(position(op), f"{op.name} is the compiler's own op; write linalg_ext.attention instead"))
    seen: set[int] = set()
    for op in walk(module):
        for value in (*op.results, *(argument for block in blocks(op) for argument in block.args)):
            if id(value.type) not in seen and (problem := _problem(value.type)):
                raise Error(located(position(op), f"{value.type} is not supported: {problem}"))
            seen.add(id(value.type))
