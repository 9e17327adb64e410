"""The middle that the front ends share: loops on buffers in, the LLVM dialect out. `pipeline` has the order."""
