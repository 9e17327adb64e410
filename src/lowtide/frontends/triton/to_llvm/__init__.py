"""What only a kernel's loops need on their way to LLVM: atomics, prefetches, polls for Ctrl-C, and the entry point."""
