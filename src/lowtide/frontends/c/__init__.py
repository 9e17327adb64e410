"""C: clang gives LLVM IR, the loop nests in it that can be raised are optimised, and clang compiles the rest."""
