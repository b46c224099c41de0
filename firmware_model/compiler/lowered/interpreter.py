"""Runs lowered code in Python with the source's file names and line numbers, for pdb."""

import ast
import ctypes
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.lowered.primitive import Trap
from firmware_model.compiler.lowered.printer import (
    BLOCK_PARAMETER,
    COUNTS_PARAMETER,
    LoweredFunction,
)
from firmware_model.compiler.memory.block import Layout
from firmware_model.compiler.memory.header import FAULT, HEADER
from firmware_model.compiler.memory.views import ArrayView, get_reader

ENTRY_TYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)


def get_entry_address(entry: Any) -> int:
    """Return the address of `entry`, a Python function wrapped as an `ENTRY_TYPE`."""
    return ctypes.cast(entry, ctypes.c_void_p).value or 0


class Interpreter:
    def __init__(
        self, functions: Sequence[LoweredFunction], layout: Layout, iteration_limit: int
    ) -> None:
        """Load `functions`, ordered with callees before callers and the entry function last."""
        loaded_functions: dict[str, Callable[..., Any]] = {}
        for lowered in functions:
            loaded_functions[lowered.function.symbol] = _load_function(lowered, loaded_functions)
        self._root = loaded_functions[functions[-1].function.symbol]
        self._offsets = [argument.offset for argument in layout.arguments]
        self._iteration_limit = iteration_limit
        self.errors: dict[int, BaseException] = {}  # Python exceptions, by block address
        self.entry = ENTRY_TYPE(self._run_entry)

    def _run_entry(self, block: int) -> int:
        try:
            header = get_reader(HEADER)(block, {})
            header.iterations_left = self._iteration_limit
            return int(self._root(block, *(block + offset for offset in self._offsets)) or 0)
        except Trap as trap:
            header.fault_site, header.fault_index, header.fault_length = trap.args
        except BaseException as error:  # exceptions cannot propagate through a C caller
            self.errors[block] = error
        return FAULT


def _load_function(
    lowered: LoweredFunction, loaded_functions: dict[str, Callable[..., Any]]
) -> Callable[..., Any]:
    function = lowered.function
    wrappers = {} if function.is_runtime else _get_debug_wrappers(function)
    module = ast.parse(lowered.text)
    definition = module.body[0]
    assert isinstance(definition, ast.FunctionDef)
    del definition.args.args[1]  # no local counters: count directly into the header
    definition.body[:0] = ast.parse(
        "; ".join(
            [
                f"{COUNTS_PARAMETER} = {BLOCK_PARAMETER}",
                *(f"{name} = {name}" for name in function.parameters),
            ]
        )
    ).body
    for node in list(ast.walk(definition)):
        match node:
            case ast.Assign(targets=[ast.Name(id=name)]) if name in wrappers:
                wrapped_value = ast.Call(ast.Name(f"__show_{name}", ast.Load()), [node.value], [])
                node.value = ast.fix_missing_locations(ast.copy_location(wrapped_value, node))
    for node in ast.walk(definition):
        if isinstance(node, ast.stmt | ast.expr | ast.arg):
            node.lineno = node.end_lineno = lowered.source_lines[node.lineno - 1]
            node.col_offset = node.end_col_offset = 0
    namespace = {
        **function.python_function.__globals__,
        **{callee.symbol: loaded_functions[callee.symbol] for callee in function.callees},
        **{name: primitive.python_impl for name, primitive in lowered.primitives.items()},
        **{f"__show_{name}": wrapper for name, wrapper in wrappers.items()},
    }
    exec(compile(module, function.file, "exec"), namespace)
    result: Callable[..., Any] = namespace[function.symbol]
    result.__code__ = result.__code__.replace(co_name=function.python_function.__name__)
    return result


def _get_debug_wrappers(function: tree.Function) -> dict[str, Callable[[Any], Any]]:
    """Return a debugger display wrapper for each variable whose raw value is not readable."""
    return {
        name: wrapper
        for name, type_ in function.variables.items()
        if not name.startswith(tree.TEMPORARY_PREFIX) and (wrapper := _get_debug_wrapper(type_))
    }


def _get_debug_wrapper(type_: dt.Type) -> Callable[[Any], Any] | None:
    if isinstance(type_, dt.Struct):
        view = get_reader(type_)
        return lambda address: view(operator.index(address), {})
    if isinstance(type_, dt.Array):
        return lambda span: ArrayView(type_.item, span.address, span.length, {})
    if isinstance(type_, dt.Real) and (bits := type_.fraction_bits) is not None:
        return type(type_.name, (int,), {"__repr__": lambda raw: repr(math.ldexp(raw, -bits))})
    return bool if type_ == dt.BOOL else None
