"""Compiles functions on memrefs and pointers as they are written, with MLIR's descriptors."""
