"""The last conversions, of pointers and parallel loops to the LLVM dialect."""
