"""Gives a kernel the GPU's numbers where they differ from a CPU's by more than the last bits."""

from lowtide.dialects import types
from lowtide.dialects.core import ModuleOp, Operation, walk
from lowtide.dialects.spec import prop
from lowtide.frontends.triton.to_linalg.saturation import saturating_integer
from lowtide.rewrite.builder import Builder
from lowtide.rewrite.rules import CHANGED, Declined, Outcome, Rules, rewrite_each
from lowtide.rewrite.terms import Term

rules = Rules[str]()
TF32_DROPPED_BITS = 13


def use_gpu_numerics(module: ModuleOp, gpu: str) -> None:
    rewrite_each(walk(module, "tt.dot", "arith.fptosi", "arith.fptoui"), rules, gpu)


@rules.on("tt.dot")
def tf32(b: Builder, op: Operation, gpu: str) -> Outcome:
    """Tensor cores ignore the low bits of their operands, and Triton does not round them first."""
    is_f32 = all(types.same(types.element(each.type), types.f32) for each in op.operands[:2])
    if not is_f32 or prop(op, "inputPrecision") != "tf32" or (gpu.startswith("gfx") and gpu != "gfx942"):
        return Declined("it is not computed in tf32")
    for side in (0, 1):
        op.operands[side] = (Term(b, op.operands[side]).bits() & -1 << TF32_DROPPED_BITS).bitcast(types.f32).value
    return CHANGED


@rules.on("arith.fptosi", "arith.fptoui")
def to_integer(b: Builder, op: Operation, gpu: str) -> Outcome:
    """A GPU saturates to its narrowest register, and a still narrower integer takes the low bits of that."""
    to, is_nvidia = types.element(op.results[0].type), gpu.startswith("sm")
    register = types.integer(max(types.bits(to), 16 if is_nvidia else 32))
    x, signed = Term(b, op.operands[0]), op.name == "arith.fptosi"
    return saturating_integer(x, register, signed=signed, is_nvidia=is_nvidia).cast(to).value
