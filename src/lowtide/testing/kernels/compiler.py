"""Compiles a kernel twice: with Triton's back end for the GPU, for its verdict, and with Lowtide's, to run it."""

import hashlib
import re
import threading
from collections import namedtuple
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any
from unittest import mock

from triton._C.libtriton import amd, get_cache_invalidating_env_vars, ir, nvidia
from triton.backends.compiler import GPUTarget
from triton.compiler import compiler as stock
from triton.runtime.cache import get_cache_key

from lowtide import gpu_model
from lowtide.errors import Error
from lowtide.frontends.triton.plugin import patches
from lowtide.frontends.triton.plugin.driver import CPUDriver
from lowtide.runtime import cache
from lowtide.testing.deception import Method
from lowtide.testing.kernels.driver import target_of

_SHARED_OPTIONS = ("debug", "sanitize_overflow", "enable_fp_fusion", "launch_cooperative_grid", "num_warps")
"""These options of a GPU's back end mean the same to Lowtide's."""
_JUDGED_LATE = re.compile(r"tt\.elementwise_inline_asm|f8E\dM\d")
"""Only the last stages say which inline assembly and which conversions of fp8 a GPU has."""
_lowering = threading.Lock()


def backend_for(original: Method, target: GPUTarget) -> Any:
    """Takes the place of `make_backend`. A launch's keywords are parsed by the GPU's back end only if it has a say."""
    is_stood_in = gpu_model.active is not None and target == target_of(gpu_model.active)
    return original(
        CPUDriver().get_current_target() if is_stood_in and not gpu_model.is_checked("compiler") else target
    )


def compile(original: Method, src: Any, target: Any = None, options: Any = None, **rest: Any) -> Any:
    """Takes the place of `triton.compile`. It returns Lowtide's kernel, with the GPU's resources in its metadata."""
    model = gpu_model.active
    if model is None or not isinstance(src, stock.ASTSource) or target not in (None, target_of(model)):
        return original(src, target, options, **rest)
    target, options = target_of(model), dict(options or {})
    resources = _resources(src, target, options) if "compiler" in model.checks else {}
    if resources.get("shared", 0) > model.hardware.shared_memory:
        kernel, fields = _Oversized(src), vars(stock.make_backend(target).parse_options(options)) | {"name": src.name}
    else:
        kernel = original(src, CPUDriver().get_current_target(), _own_options(model, options), **rest)
        fields = kernel.metadata._asdict() | {key: options[key] for key in ("num_stages", "num_ctas") if key in options}
    fields |= {"warp_size": target.warp_size, **resources}
    kernel.metadata = namedtuple("KernelMetadata", fields)(**fields)
    kernel.asm = _Listings(kernel.asm, lambda: original(src, target, options).asm)
    return kernel


def _own_options(model: gpu_model.GpuModel, given: dict[str, Any]) -> dict[str, Any]:
    """Returns the options with which Lowtide's back end gives a kernel the meaning that it has on the GPU."""
    defaults = stock.make_backend(target_of(model)).parse_options({})
    return {
        **{name: given[name] for name in _SHARED_OPTIONS if name in given},
        "default_dot_input_precision": defaults.default_dot_input_precision,
        "allowed_dot_input_precisions": defaults.allowed_dot_input_precisions,
        # A kernel may ask for its target, and ranges are checked in the code, so both belong in Triton's key.
        "arch": model.name if "compiler" in model.checks else f"{model.name} unchecked",
    }


class _Oversized(stock.CompiledKernel):
    """Triton raises `OutOfResources` when it loads this kernel, so no time is spent on code for the CPU."""

    def __init__(self, source: Any) -> None:
        self.src, self.name, self.asm = source, source.name, dict[str, Any]()
        self.module = self.function = self._run = self.packed_metadata = None


class _Listings(dict[str, Any]):
    """Adds the GPU's listings, such as `asm["ptx"]`, for which the kernel is compiled in full when they are read."""

    def __init__(self, own: dict[str, Any], of_gpu: Callable[[], Any]) -> None:
        super().__init__(own)
        self._of_gpu = of_gpu

    def __missing__(self, stage: str) -> Any:
        return self._of_gpu()[stage]


def _resources(source: Any, target: GPUTarget, given: dict[str, Any]) -> dict[str, int]:
    """Returns what the kernel needs of the GPU, or raises what Triton would. Only a success is cached."""
    backend = stock.make_backend(target)
    options = backend.parse_options(given)
    key = f"resources {get_cache_key(source, backend, options, get_cache_invalidating_env_vars())}"
    return cache.cached(hashlib.sha256(key.encode()).hexdigest(), lambda: _lower(source, backend, options))


def _lower(source: Any, backend: Any, options: Any) -> dict[str, int]:
    """Runs the back end until it knows the shared memory. The stages after that take most of the time."""
    context = ir.context()
    ir.load_dialects(context)
    backend.load_dialects(context)
    module = _front_end(source, backend, options, context)
    is_whole = _JUDGED_LATE.search(module.str())
    stages: dict[str, Method] = {}
    backend.add_stages(stages, options, source.language)
    metadata = {"target": backend.target, **vars(options)}
    with _lowering, nullcontext() if is_whole else _stopping_after_allocation(module, backend.target):
        code = module
        for stage in stages.values():
            code = stage(code, metadata)
    return {  # The stages have rewritten the module in place.
        "shared": module.get_int_attr("ttg.shared"),
        "tmem_size": module.get_int_attr("ttg.tensor_memory_size"),
        "num_warps": module.get_int_attr("ttg.total-num-warps") or options.num_warps,
        "global_scratch_size": module.get_int_attr("ttg.global_scratch_memory_size") or 0,
    }


def _front_end(source: Any, backend: Any, options: Any, context: Any) -> Any:
    differences: list[str] = []
    token = patches.differences.set(differences)
    try:
        functions = backend.get_codegen_implementation(options)
        module = source.make_ir(backend.target, options, functions, backend.get_module_map(), context)
    except Exception as error:
        stock.filter_traceback(error)
        raise
    finally:
        patches.differences.reset(token)
    if differences:
        raise Error(differences[0])
    return module


class _Allocated(Exception):
    """The back end has laid out the kernel's memory."""


@contextmanager
def _stopping_after_allocation(module: Any, target: GPUTarget) -> Iterator[None]:
    """Runs the passes that are queued when the back end asks for its conversion to LLVM, and ends the compilation."""

    def stop(manager: Any, *_: Any, **__: Any) -> None:
        manager.run(module, "allocate")
        raise _Allocated

    vendor = amd if target.backend == "hip" else nvidia
    with mock.patch.object(vendor.passes.ttgpuir, "add_to_llvmir", stop), suppress(_Allocated):
        yield
