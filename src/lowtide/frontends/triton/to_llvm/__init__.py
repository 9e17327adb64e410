"""Adds what only a kernel needs on its way to LLVM: atomics, prefetches, polls for Ctrl-C, and the entry point."""
