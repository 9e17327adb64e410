"""Compiles tensor programs, which are functions of `linalg` on tensors, from a file or from PyTorch.

A function passes through `normalize`, `dispatch` and `to_loops`; the last two read it as `formulas`.
"""
