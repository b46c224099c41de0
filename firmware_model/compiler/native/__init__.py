"""Compiles lowered code to machine code through numba and LLVM, with a cache."""
