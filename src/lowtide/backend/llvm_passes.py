"""Runs LLVM's own passes."""

import llvmlite.binding as llvm


def run_once(passes: llvm.ModulePassManager, module: llvm.ModuleRef, builder: llvm.PassBuilder) -> None:
    """Runs the passes and frees them.

    llvmlite 0.50 does not free them, since an empty `_dispose` hides the real one.
    """
    passes.run(module, builder)
    llvm.NewPassManager._dispose(passes)
    passes.detach()
