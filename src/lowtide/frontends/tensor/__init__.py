"""Tensor programs: functions of `linalg` on tensors, from a file or from PyTorch."""
