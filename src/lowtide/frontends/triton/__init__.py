"""Compiles Triton kernels, which pass through `plugin`, `addresses`, `to_linalg`, `to_loops` and `to_llvm`.

Every `import triton` imports this module, so it must stay light.
"""
