"""Implements Triton's compiler interface, which runs Triton's own passes up to TTIR and then Lowtide."""

import json
from dataclasses import asdict, fields
from importlib import import_module
from types import ModuleType
from typing import Any

from triton import knobs
from triton.backends.compiler import BaseBackend, GPUTarget

from lowtide import settings
from lowtide.float_modes import default_modes
from lowtide.frontends.triton.plugin import versions
from lowtide.frontends.triton.plugin.benchmarker import is_timing
from lowtide.frontends.triton.plugin.options import Options


class CPUBackend(BaseBackend):
    def __init__(self, target: GPUTarget) -> None:
        import_module("lowtide.frontends.triton.plugin.patches")  # Not while Triton itself is being imported.
        super().__init__(target)

    @property
    def binary_ext(self) -> str:
        """Under `TRITON_STORE_BINARY_ONLY`, Triton keeps only files that are named like a GPU's."""
        return "hsaco" if knobs.compilation.store_binary_only else "lowtide"

    @staticmethod
    def supports_target(target: GPUTarget) -> bool:
        return bool(target.backend == "cpu")

    def hash(self) -> str:
        from lowtide.runtime import cache, host

        return cache.key(host.target(), versions.version(), settings.checks_enabled(), self.binary_ext)

    def parse_options(self, options: dict[str, Any]) -> Options:
        given = {f.name: options[f.name] for f in fields(Options) if options.get(f.name) is not None}
        given["enable_fp_fusion"] = versions.may_fuse(given.get("enable_fp_fusion"))
        return Options(**given)

    def add_stages(self, stages: dict[str, Any], options: Options, language: Any = None) -> None:
        stages["ttir"] = lambda module, metadata: versions.simplify(module)
        stages[self.binary_ext] = lambda module, metadata: _compile(module, metadata, options)

    def load_dialects(self, context: Any) -> None:
        """Loads nothing, since the back end adds no dialect to Triton's MLIR context."""

    def pack_metadata(self, metadata: Any) -> tuple[()]:
        return ()

    def get_codegen_implementation(self, options: Options) -> dict[str, Any]:
        from lowtide.frontends.triton.plugin.float8e4b15 import convert

        return {"min_dot_size": lambda lhs, rhs: (1, 1, 1), "convert_custom_types": convert}

    def get_module_map(self) -> dict[str, ModuleType]:
        from triton.language.extra.cuda import libdevice

        complete = ModuleType(libdevice.__name__)
        vars(complete).update(vars(libdevice), fast_tanhf=libdevice.tanh)
        return {"triton.language.extra.libdevice": complete}


@default_modes()
def _compile(module: Any, metadata: dict[str, Any], options: Options) -> bytes:
    """Triton keeps only the source: the code is in Lowtide's cache, where a launch may need other variants of it."""
    from lowtide.frontends.triton import workers
    from lowtide.frontends.triton.source import KernelSource, checked_in_code

    source = KernelSource(
        module.get_entry_func_name(), module.str(), settings.checks_enabled(), options.enable_fp_fusion
    )
    if model := checked_in_code():  # Errors belong to the compilation, not to the first launch.
        from lowtide.frontends.triton.checked_source import build_checked

        build_checked(source, model)
    else:
        workers.build(source, is_tuning=is_timing())
    metadata.update(name=source.name, shared=1)  # Kernels that tune their occupancy divide by it.
    return json.dumps(asdict(source)).encode()
