"""Defines the keywords that a launch may pass."""

import hashlib
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class _Relevant:
    """Holds the options that can change the code or its launch."""

    debug: bool = False
    sanitize_overflow: bool = True
    enable_fp_fusion: bool = True
    ir_override: str | None = None
    launch_cooperative_grid: bool = False

    # Triton's front end reads these.
    backend_name: str = "cpu"
    arch: str | None = None
    supported_fp8_dtypes: tuple[str, ...] = ("fp8e4b15", "fp8e4b8", "fp8e4nv", "fp8e5", "fp8e5b16")
    deprecated_fp8_dot_operand_dtypes: tuple[str, ...] = ()
    default_dot_input_precision: str = "tf32"
    allowed_dot_input_precisions: tuple[str, ...] = ("ieee", "tf32", "tf32x3", "bf16x3", "bf16x6")
    max_num_imprecise_acc_default: int = 0
    num_warps: int = 4
    instrumentation_mode: str = ""


@dataclass(frozen=True)
class Options(_Relevant):
    """Adds the options that only tune a GPU. Triton refuses a keyword that is not here."""

    num_ctas: int = 1
    num_stages: int = 3
    warp_size: int = 32
    cluster_dims: tuple[int, ...] = (1, 1, 1)
    launch_pdl: bool = False
    allow_flush_denorm: Any = None
    clc: Any = None
    enable_reflect_ftz: Any = None
    extern_libs: Any = None
    fpsan_homomorphic_casts: Any = None
    kpack: Any = None
    llvm_fn_attrs: Any = None
    matrix_instr_nonkdim: Any = None
    maxnreg: Any = None
    min_shared_mem: Any = None
    ptx_options: Any = None
    ptx_version: Any = None
    sched4reg: Any = None
    schedule_hint: Any = None
    waves_per_eu: Any = None

    def hash(self) -> str:
        """Leaves out the options that only tune a GPU: an autotuner tries dozens, and all give the same code."""
        relevant = [getattr(self, field.name) for field in fields(_Relevant)]
        return hashlib.sha256(repr(relevant).encode()).hexdigest()
