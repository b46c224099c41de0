"""Lowered code: Python with only calls and jumps, which numba compiles and CPython also runs."""
