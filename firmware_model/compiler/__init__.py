"""Translates firmware to numba or C, and caches the result."""

import numpy as np

from firmware_model.compiler.annotations import resolve_struct_type
from firmware_model.compiler.datatypes import parse_number_format
from firmware_model.compiler.errors import CompileError, FirmwareFault, PackError
from firmware_model.compiler.memory.block import Block
from firmware_model.compiler.memory.header import FAULT
from firmware_model.compiler.memory.packing import create_zeroed
from firmware_model.compiler.memory.views import to_numpy_dtype
from firmware_model.compiler.options import Options
from firmware_model.compiler.program import Program, build_programs, translate_program

__all__ = [
    "FAULT",
    "Block",
    "CompileError",
    "FirmwareFault",
    "Options",
    "PackError",
    "Program",
    "build_programs",
    "create_zeroed",
    "get_dtype",
    "translate_program",
]


def get_dtype(cls: type, number_format: str = "f64") -> np.dtype:
    """Return the NumPy structured dtype with the memory layout of the dataclass `cls`."""
    return to_numpy_dtype(resolve_struct_type(cls, parse_number_format(number_format)))
