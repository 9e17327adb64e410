"""Finds the loop nests in clang's LLVM IR, and imports each as a function of `scf` loops."""
