"""Ops, types, verifiers and folds. This package is the only door to xDSL.

Importing it defines every op, so that `spec.SPECS` is whole.
"""

from importlib import import_module

_DIALECTS = "arith control math affine linalg memref tensor vector llvm llvm_module ptr rt simd tt tts iree polygeist"
for _dialect in _DIALECTS.split():
    import_module(f"{__name__}.{_dialect}")
