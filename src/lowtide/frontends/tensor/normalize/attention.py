"""Picks the attentions that become one tiled dispatch. `generalize` breaks any other into products and a softmax.

%y = tm_tensor.attention ins(%q, %k, %v)   ->   cf.assert (the sizes fit);  %y = flow.attention ins(%q, %k, %v)
"""

from lowtide.codegen.attention.problem import working_type
from lowtide.dialects import attention, types
from lowtide.dialects.arith import constant_attribute
from lowtide.dialects.core import ModuleOp, Operation, walk
from lowtide.dialects.spec import Index, operand_groups, prop
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.dynamic_tensors import all_sizes, expect_equal
from lowtide.rewrite.passes import Context
from lowtide.rewrite.rules import Declined, Outcome, Rules, rewrite_each

ATTENTIONS = "linalg_ext.attention", "tm_tensor.attention"
MAX_HEAD = 1024
"""The largest size of a head, since a tile's operands must fit in a thread's scratch memory."""

rules = Rules[None]()


def tile_attention(module: ModuleOp, context: Context) -> None:
    for op, declined in rewrite_each(walk(module, *ATTENTIONS), rules, None):
        context.remark(op, f"this attention stores all of its scores, because {declined.reason}")


@rules.on(*ATTENTIONS)
def tiled(b: Builder, op: Operation, _: None) -> Outcome:
    inputs, outputs = attention.inputs(op), attention.outputs(op)
    element, mask = types.element(inputs["query"].type), inputs.get("mask")
    depth, width = (types.shape(inputs[name].type)[-1] for name in ("query", "value"))
    if types.DYNAMIC in (depth, width) or max(depth, width) > MAX_HEAD:
        return Declined(f"the size of its heads is dynamic, or more than {MAX_HEAD}")
    if any(0 in types.shape(type) for type in op.operand_types):
        return Declined("it has no elements")
    allowed = dict.fromkeys(attention.AXES, element)
    allowed |= dict.fromkeys(("logarithm", "key_gradient", "value_gradient"), working_type(element))
    is_usual = all(types.element(x.type) == allowed[name] for name, x in (inputs | outputs).items() if name != "mask")
    if not is_usual or element not in (types.f16, types.bf16, types.f32, types.f64):
        return Declined("its operands do not have one of the usual float types")
    if mask and not (types.is_bool(mask.type) or types.is_float(mask.type)):
        return Declined("its mask is neither of floats nor of bools")
    _check_sizes(b, op)
    flags = {name: name in op.properties or None for name in ("causal", "backward")}
    scale = prop(op, "scale") or constant_attribute(depth**-0.5, types.f64)
    return b.op(attention.TILED, [*operand_groups(op).values()], op.result_types, scale=scale, **flags).results


def _check_sizes(b: Builder, op: Operation) -> None:
    inputs = attention.inputs(op)
    operands = inputs | dict(zip(attention.outputs(op), operand_groups(op)["outputs"]))
    (*batch, m, d), (*shared, n, _), (*_, e) = (all_sizes(b, inputs[name]) for name in ("query", "key", "value"))
    lengths: dict[str, Index] = {"m": m, "n": n, "d": d, "e": e}
    shared = [1 if own == 1 else size for own, size in zip(shared, batch)]
    for name, value in operands.items():
        sizes = all_sizes(b, value)
        wanted = [*(shared if attention.is_per_key(name) else batch), *map(lengths.__getitem__, attention.AXES[name])]
        if name == "mask":
            wanted = [1 if own == 1 else size for own, size in zip(sizes, wanted)]
        expect_equal(b, sizes, wanted, f"the {name} of {op.name} does not fit the other operands")
