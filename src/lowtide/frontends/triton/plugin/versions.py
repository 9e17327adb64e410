"""Holds everything that depends on the version of Triton, but for the spellings in `dialects/tt.py`."""

from typing import Any

import triton
from triton._C.libtriton import ir, passes

from lowtide.errors import Error
from lowtide.float_modes import default_modes

SUPPORTED = ("3.7", "3.8", "3.9")


def version() -> str:
    found = ".".join(triton.__version__.split(".")[:2])
    if found not in SUPPORTED:
        raise Error(f"Lowtide supports Triton {', '.join(SUPPORTED)}, but {triton.__version__} is installed")
    return found


def may_fuse(requested: bool | None = None) -> bool:
    """Returns whether multiplications and additions may be fused. Only Triton 3.9 can overrule a launch."""
    language = triton.knobs.language
    if getattr(language, "force_disable_fp_fusion", False):
        return False
    return bool(language.default_fp_fusion if requested is None else requested)


@default_modes()
def simplify(module: Any) -> Any:
    """Runs Triton's own passes. Afterwards there are no block pointers or descriptors, only tensors of pointers."""
    manager = ir.pass_manager(module.context)
    passes.common.add_inliner(manager)
    if version() == "3.7":  # Later versions have no ops for block pointers.
        passes.ttir.add_rewrite_tensor_pointer(manager)
    passes.ttir.add_rewrite_tensor_descriptor_to_pointer(manager)
    passes.common.add_canonicalizer(manager)
    passes.ttir.add_combine(manager)
    passes.ttir.add_reorder_broadcast(manager)
    passes.common.add_cse(manager)
    passes.common.add_licm(manager)
    passes.common.add_symbol_dce(manager)
    manager.run(module, "lowtide")
    return module


def descriptor_fields(type: str) -> list[str]:
    """Returns the types of the parameters that a host-side descriptor becomes, which Triton 3.7 cannot list."""
    element, _, block = type.partition("<")[2].partition("[")
    rank = block.partition("]")[0].count(",") + 1
    return [f"*{element}", *["i64"] * 2 * rank, "i1", "i1", *["i32"] * rank, *["i64"] * rank]


def descriptor_values(descriptor: Any) -> list[Any]:
    layout = [*descriptor.shape, *descriptor.strides]
    return [descriptor.base, *layout, descriptor.padding == "nan", descriptor.round_f32_to_tf32, *layout]
