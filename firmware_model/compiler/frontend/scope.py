"""The translation context of one function: its locals and the enclosing names."""

import ast
import builtins
from collections import ChainMap
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.options import Options
from firmware_model.lang import arrays, fixed, float32

_RUNTIME_MODULES = (arrays.__name__, fixed.__name__, float32.__name__)


class FunctionRegistry(Protocol):
    """The program's functions."""

    options: Options
    real: dt.Real

    def get_parameter_types(self, python_function: Callable[..., Any]) -> dict[str, dt.Type | None]:
        """Return the parameter types; None marks a struct or array typed by its argument."""
        ...

    def specialise_function(
        self, python_function: Callable[..., Any], types: Sequence[dt.Type]
    ) -> tree.Function: ...


class Scope:
    def __init__(
        self,
        functions: FunctionRegistry,
        python_function: Callable[..., Any],
        variables: dict[str, dt.Type],
    ) -> None:
        self.functions = functions
        self.options = functions.options
        self.real = functions.real
        self.python_function = python_function
        self.is_runtime = python_function.__module__ in _RUNTIME_MODULES
        self.variables = variables
        self.callees: dict[tree.Function, None] = {}
        self.line = python_function.__code__.co_firstlineno
        self.local_names = {
            *python_function.__code__.co_varnames,
            *python_function.__code__.co_cellvars,
        }
        self.nonlocal_names = ChainMap(
            _get_closure_values(python_function), python_function.__globals__, vars(builtins)
        )

    def make_check(self, message: str) -> tree.Check | None:
        """Return a run-time check at the current line, or None if checks are disabled."""
        is_enabled = self.options.checked and not self.is_runtime
        return tree.Check(self.line, message) if is_enabled else None

    def create_temporary(self, type_: dt.Type, prefix: str = "value") -> tree.Local:
        name = f"{tree.TEMPORARY_PREFIX}{prefix}{len(self.variables)}"
        self.variables[name] = type_
        return tree.Local(type_, name)

    def share_value(self, value: tree.Expr) -> tuple[tree.Expr, tree.Expr]:
        """Return two uses of `value`: the first evaluates it, and the second reuses the result."""
        if isinstance(value, tree.Const | tree.Local):
            return value, value
        temporary = self.create_temporary(value.type)
        return tree.Bind(value.type, temporary.name, args=(value,)), temporary

    def make_call(
        self,
        python_function: Callable[..., Any],
        args: Sequence[tree.Expr],
        cost: tree.Cost,
        types: Sequence[dt.Type] | None = None,
    ) -> tree.Call:
        function = self.functions.specialise_function(
            python_function, types or [arg.type for arg in args]
        )
        self.callees[function] = None
        return tree.Call(function.result, function, args=tuple(args), cost=cost)

    def is_nonlocal(self, node: ast.expr) -> bool:
        """Return whether the name or attribute chain `node` starts outside the function."""
        while isinstance(node, ast.Attribute):
            node = node.value
        return (
            isinstance(node, ast.Name)
            and node.id not in self.variables
            and node.id not in self.local_names
        )

    def resolve_nonlocal(self, node: ast.expr) -> Any:
        """Return the Python object for `node`: a nonlocal name, attribute chain or annotation."""
        if isinstance(node, ast.Name) and node.id in self.nonlocal_names:
            return self.nonlocal_names[node.id]
        try:
            return eval(compile(ast.Expression(node), "", "eval"), {}, self.nonlocal_names)
        except Exception as error:  # evaluating a user's annotation may raise any exception
            raise CompileError(f"{error}; define or import it at the top of the module") from None

    def require_host(self, feature: str) -> None:
        if not self.options.host:
            raise CompileError(
                f"{feature} is from lang.host, which accesses memory outside the node; firmware "
                "must store all its data in its own state"
            )


def _get_closure_values(python_function: Callable[..., Any]) -> dict[str, Any]:
    values = {}
    for name, cell in zip(
        python_function.__code__.co_freevars, python_function.__closure__ or (), strict=True
    ):
        with suppress(ValueError):  # an empty cell
            values[name] = cell.cell_contents
    return values
