"""Converts the rest of the `tt` dialect, and calls to libdevice, to ops on tensors."""
