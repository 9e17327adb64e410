"""Ops, types, verifiers and folds. This package is the only door to xDSL.

Importing it defines every op, so that `spec.SPECS` is whole.
"""

from lowtide.dialects import arith, control, linalg, llvm, math, memref, ptr, rt, simd, tensor, tt, tts, vector

__all__ = ["arith", "control", "linalg", "llvm", "math", "memref", "ptr", "rt", "simd", "tensor", "tt", "tts", "vector"]
