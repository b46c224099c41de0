"""A program: a function translated for the types of its arguments."""

import ctypes
import gc
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.annotations import resolve_struct_type
from firmware_model.compiler.deadlines import flatten_with_deadline_checks
from firmware_model.compiler.errors import CompileError, FirmwareFault
from firmware_model.compiler.flop_analysis import FlopAnalysis
from firmware_model.compiler.frontend.lazy_imports import LazyImportTranslator
from firmware_model.compiler.frontend.source import read_lines
from firmware_model.compiler.lowered.interpreter import ENTRY_TYPE, Interpreter, get_entry_address
from firmware_model.compiler.memory.block import Block, Layout
from firmware_model.compiler.memory.header import FAULT
from firmware_model.compiler.native.building import Executable, ProgressCallback, get_object_files
from firmware_model.compiler.native.jobs import FUNCTION_COUNTS_SYMBOL, UnitJob
from firmware_model.compiler.native.units import FUNCTION_COUNT_WORDS, split_into_units
from firmware_model.compiler.options import Options

_PROGRAM_CACHE_SIZE = 64


class Program:
    def __init__(
        self, function: Callable[..., Any], types: Sequence[dt.Struct], options: Options
    ) -> None:
        translator = LazyImportTranslator(options)
        self.options = options
        self._types = tuple(types)
        try:
            self.root = translator.specialise_function(function, types)
        except CompileError as error:
            error.set_location(function.__code__.co_filename, function.__code__.co_firstlineno)
            raise
        if self.root.result != dt.VOID and not isinstance(self.root.result, dt.Integer):
            reason = f"{function.__name__} must return None or an integer"
            raise CompileError(reason, self.root.file, self.root.line)
        self.sources = translator.sources
        self.layout = Layout(dict(zip(self.root.parameters, types, strict=True)))
        self.functions = list(
            map(flatten_with_deadline_checks, tree.find_reachable_functions(self.root))
        )
        self._flop_analysis = FlopAnalysis([lowered.function for lowered in self.functions])
        self.executable: Executable | None = None
        self._interpreter = (
            Interpreter(self.functions, self.layout, options.iteration_limit)
            if options.interpreted
            else None
        )

    @cached_property
    def units(self) -> list[UnitJob]:
        return split_into_units(self.functions, self.layout, self.options)

    @cached_property
    def entry(self) -> int:
        """The address of `int64 entry(void *block)`, valid for the lifetime of this program.

        The entry point returns the function's result, 0 for None, or `FAULT`.
        """
        if self._interpreter is not None:
            return get_entry_address(self._interpreter.entry)
        build_programs([self])
        assert self.executable is not None
        return self.executable.entry

    @cached_property
    def entry_function(self) -> Callable[[int], int]:
        """The entry point as a Python function of a block's address."""
        return ENTRY_TYPE(self.entry)

    @cached_property
    def function_counts(self) -> np.ndarray:
        """A profiled program's live counts: one row per item of `functions`, over all blocks."""
        build_programs([self])
        assert self.executable is not None
        table_type = ctypes.c_int64 * FUNCTION_COUNT_WORDS * len(self.functions)
        return np.ctypeslib.as_array(
            table_type.from_address(self.executable.get_symbol_address(FUNCTION_COUNTS_SYMBOL))
        )

    def create_variant(self, *, interpreted: bool = False, profiled: bool = False) -> Program:
        """Return this program with other execution options. Both accept the same blocks."""
        options = replace(self.options, interpreted=interpreted, profiled=profiled)
        return _get_cached_program(self.root.python_function, self._types, options)

    def create_block(self, *arguments: object) -> Block:
        with _pause_gc():
            return self.layout.pack_arguments(arguments, self._flop_analysis.derive_bound)

    def run_block(self, block: Block) -> int:
        result = self.entry_function(block.address)
        if result == FAULT:
            raise self.get_fault(block)
        return result

    def get_fault(self, block: Block) -> FirmwareFault:
        """Return the fault that caused the entry point to return `FAULT` for `block`."""
        if self._interpreter is not None and block.address in self._interpreter.errors:
            return self._convert_python_error(self._interpreter.errors.pop(block.address))
        header = block.header
        for lowered in self.functions:
            if check := lowered.checks.get(header.fault_site):
                reason = check.message.format(
                    index=header.fault_index,
                    length=header.fault_length,
                    iteration_limit=self.options.iteration_limit,
                )
                return FirmwareFault(reason, lowered.function.file, check.line)
        return FirmwareFault(
            "the entry function returned a nonzero value", self.root.file, self.root.line
        )

    def _convert_python_error(self, error: BaseException) -> FirmwareFault:
        if isinstance(error, KeyboardInterrupt):
            raise error
        files = {
            lowered.function.file for lowered in self.functions if not lowered.function.is_runtime
        }
        file, line = self.root.file, self.root.line
        for frame, line_number in traceback.walk_tb(error.__traceback__):
            if frame.f_code.co_filename in files:
                file, line = frame.f_code.co_filename, line_number
        is_debugger_exit = isinstance(error, SystemExit)  # only the debugger raises it in firmware
        fault = FirmwareFault("the debugger quit" if is_debugger_exit else repr(error), file, line)
        fault.__cause__ = error
        return fault


_program_cache: dict[object, Program] = {}


@contextmanager
def _pause_gc() -> Iterator[None]:
    """Disable the garbage collector, which would add 50% to the translation time.

    Translation allocates many objects but produces no garbage.
    """
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def translate_program(
    function: Callable[..., Any], arguments: Sequence[object], options: Options | None = None
) -> Program:
    """Translate `function` for `arguments`, which are dataclass instances.

    Only the arguments' classes matter, not their values or array lengths.
    """
    options = options or Options()
    if not isinstance(function, FunctionType):
        raise CompileError(f"{function!r} is not a plain function; define it with `def`")
    real = dt.parse_number_format(options.number_format)
    types = tuple(resolve_struct_type(type(argument), real, argument) for argument in arguments)
    return _get_cached_program(function, types, options)


def _get_cached_program(
    function: Callable[..., Any], types: tuple[dt.Struct, ...], options: Options
) -> Program:
    key = (function, types, options)
    program = _program_cache.pop(key, None)
    if program is None or any(
        read_lines(file) != cached_lines for file, cached_lines in program.sources.items()
    ):
        with _pause_gc():
            program = Program(function, types, options)
    _program_cache[key] = program
    if len(_program_cache) > _PROGRAM_CACHE_SIZE:
        del _program_cache[next(iter(_program_cache))]
    return program


def build_programs(programs: Iterable[Program], progress: ProgressCallback | None = None) -> None:
    """Compile the uncached units of `programs` in parallel, and load the programs."""
    pending = [
        candidate
        for candidate in programs
        if not candidate.options.interpreted and not candidate.executable
    ]
    if pending:
        objects = get_object_files(
            [unit for candidate in pending for unit in candidate.units], progress
        )
        for program in dict.fromkeys(pending):
            program.executable = Executable([objects[unit.key] for unit in program.units])
