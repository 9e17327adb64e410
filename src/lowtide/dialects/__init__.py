"""Ops, types, verifiers and folds. Only this package and `text` import xDSL.

Importing it defines every op, so that `spec.SPECS` is whole.
"""

from importlib import import_module

_DIALECTS = """
    arith control scf math affine linalg linalg_named attention memref tensor tm_tensor vector llvm llvm_module ptr rt
    simd tt tts iree check polygeist
"""
for _dialect in _DIALECTS.split():
    import_module(f"{__name__}.{_dialect}")
