"""Functions on memrefs and pointers, which are compiled as they are written, with MLIR's descriptors."""
