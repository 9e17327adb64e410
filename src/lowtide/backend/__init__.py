"""LLVM IR and object code. The only importer of LLVM's optimiser and code generator."""
