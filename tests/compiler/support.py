"""Helpers that load firmware source text as modules and run it."""

import importlib.util
import sys
import textwrap
from itertools import count

from firmware_model.compiler import Options, create_zeroed, translate_program

PREAMBLE = (
    "import math; from dataclasses import dataclass, field; from enum import IntEnum; "
    "from typing import Annotated, Protocol; from firmware_model.lang import *; "
    "from firmware_model.lang.host import Buffer, Ref, Table, call_entry_point, floor_to_long\n"
)
_module_counter = count()


def load_module(directory, source, name="firmware"):
    """Write `source` to `directory` and import it. Its first line is line 2 of the file."""
    path = directory / f"{name}.py"
    path.write_text(PREAMBLE + textwrap.dedent(source).lstrip("\n"))
    spec = importlib.util.spec_from_file_location(f"{name}_{next(_module_counter)}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    exec(compile(path.read_text(), str(path), "exec"), vars(module))
    return module


def find_marker_line(module, marker="# here"):
    with open(module.__file__) as file:  # noqa: PTH123
        return next(line_number for line_number, text in enumerate(file, 1) if marker in text)


def run_once(function, state, **options):
    """Call `function` once on `state`, and return the resulting block."""
    program = translate_program(function, (state,), Options(**options))
    block = program.create_block(state)
    program.run_block(block)
    return block


def run_step(module, **options):
    return run_once(module.step, create_zeroed(module.State), **options)
