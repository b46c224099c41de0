"""Translates each reachable function, once for each combination of argument types."""

import ast
import re
import typing
import zlib
from collections.abc import Callable, Sequence
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.annotations import (
    is_protocol,
    resolve_storage_type,
    resolve_type_hints,
    split_annotation,
)
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend import source
from firmware_model.compiler.frontend.assignments import WidenedError
from firmware_model.compiler.frontend.flow import NESTING_ERROR, check_depth, check_flow
from firmware_model.compiler.frontend.instrumentation import instrument_block
from firmware_model.compiler.frontend.scope import Scope
from firmware_model.compiler.frontend.statements import StatementTranslator
from firmware_model.compiler.options import Options

PythonFunction = Callable[..., Any]


class Translator:
    def __init__(self, options: Options) -> None:
        self.options = options
        self.real = dt.parse_number_format(options.number_format)
        self.sources: dict[str, list[str]] = {}  # each file's lines at translation time
        self._texts: dict[str, str] = {}
        self._annotations: dict[PythonFunction, dict[str, Any]] = {}
        self._parameter_types: dict[PythonFunction, dict[str, dt.Type | None]] = {}
        self._functions: dict[tuple[PythonFunction, tuple[dt.Type, ...]], tree.Function] = {}
        self._symbols: set[str] = set()
        self._in_progress: list[PythonFunction] = []

    def get_parameter_types(self, python_function: PythonFunction) -> dict[str, dt.Type | None]:
        """Return the parameter types; None marks a struct or array typed by its argument."""
        if python_function not in self._parameter_types:
            definition = self._get_definition(python_function)
            try:
                annotations = self._annotations[python_function] = _read_annotations(
                    python_function, definition
                )
                self._parameter_types[python_function] = {
                    name: self._resolve_declared_type(annotation)
                    for name, annotation in annotations.items()
                    if name != "return"
                }
            except CompileError as error:
                error.set_location(python_function.__code__.co_filename, definition.lineno)
                raise
        return self._parameter_types[python_function]

    def specialise_function(
        self, python_function: PythonFunction, types: Sequence[dt.Type]
    ) -> tree.Function:
        key = (python_function, tuple(types))
        if key not in self._functions:
            if python_function in self._in_progress:
                raise CompileError(
                    f"{python_function.__name__} is called recursively; use a loop instead"
                )
            parameters = self._bind_parameter_types(python_function, types)
            self._in_progress.append(python_function)
            try:
                self._functions[key] = self._translate_function(python_function, parameters)
            finally:
                self._in_progress.pop()
        return self._functions[key]

    def _get_definition(self, python_function: PythonFunction) -> ast.FunctionDef:
        file = python_function.__code__.co_filename
        if file not in self.sources:
            self.sources[file] = source.read_lines(file)
            self._texts[file] = "".join(self.sources[file])
        return source.find_definition(python_function, self._texts[file])

    def _resolve_declared_type(self, annotation: Any) -> dt.Type | None:
        if annotation is type(None):
            return dt.VOID
        base_type = split_annotation(annotation)[0]
        if typing.get_origin(base_type) is tuple:
            items = [resolve_storage_type(item, self.real) for item in typing.get_args(base_type)]
            return dt.ResultTuple(tuple(map(dt.get_value_type, items)))
        if _is_typed_by_argument(base_type):
            return None
        return dt.get_value_type(resolve_storage_type(annotation, self.real))

    def _bind_parameter_types(
        self, python_function: PythonFunction, types: Sequence[dt.Type]
    ) -> dict[str, dt.Type]:
        names = self.get_parameter_types(python_function)
        if len(names) != len(types):
            raise CompileError(
                f"{python_function.__name__} takes {len(names)} arguments, but {len(types)} were "
                "given",
                python_function.__code__.co_filename,
                python_function.__code__.co_firstlineno,
            )
        for name, actual_type in zip(names, types, strict=True):
            annotation = self._annotations[python_function][name]
            if names[name] is None and not _is_assignable(annotation, actual_type, self.real):
                raise CompileError(
                    f"argument {name} of {python_function.__name__} cannot be {actual_type.name}; "
                    "pass a value of the annotated type"
                )
        return {
            name: names[name] or actual_type for name, actual_type in zip(names, types, strict=True)
        }

    def _translate_function(
        self, python_function: PythonFunction, parameters: dict[str, dt.Type]
    ) -> tree.Function:
        definition = self._get_definition(python_function)
        file = python_function.__code__.co_filename
        widened_types: dict[str, dt.Type] = {}
        while True:
            scope = Scope(self, python_function, parameters | widened_types)
            try:
                result = self._resolve_declared_type(self._annotations[python_function]["return"])
                statements = StatementTranslator(scope, list(parameters), result)
                body = statements.translate_block(definition.body)
                break
            except WidenedError as widening:
                widened_types[widening.name] = widening.wider_type
            except CompileError as error:
                error.set_location(file, scope.line)
                raise
            except RecursionError:
                raise CompileError(NESTING_ERROR, file, scope.line) from None
        if statements.result is None:
            raise CompileError(
                f"{python_function.__name__} has no return; add one", file, definition.lineno
            )
        function = tree.Function(
            python_function=python_function,
            symbol=self._allocate_symbol(python_function, parameters),
            file=file,
            line=definition.lineno,
            parameters=list(parameters),
            variables=scope.variables,
            result=statements.result,
            body=body,
            callees=list(scope.callees),
            is_unit=getattr(python_function, "is_unit", False),
            is_runtime=scope.is_runtime,
        )
        check_depth(body, file)
        check_flow(function, definition.end_lineno or definition.lineno)
        if self.options.counted and not function.is_runtime:
            function.body = instrument_block(body, function.line, set())
        return function

    def _allocate_symbol(
        self, python_function: PythonFunction, parameters: dict[str, dt.Type]
    ) -> str:
        module = Path(python_function.__code__.co_filename).name
        identity = f"{module}:{','.join(map(dt.get_signature, parameters.values()))}"
        name = re.sub(r"\W+", "_", python_function.__qualname__, flags=re.ASCII)
        symbol = f"{name}_{zlib.crc32(identity.encode()):08x}"
        while symbol in self._symbols:
            symbol += "_"
        self._symbols.add(symbol)
        return symbol


def _read_annotations(
    python_function: PythonFunction, definition: ast.FunctionDef
) -> dict[str, Any]:
    """Return the parameter annotations in order, followed by the return annotation."""
    arguments = definition.args
    if arguments.vararg or arguments.kwarg:
        raise CompileError("firmware has no *args or **kwargs; name each parameter")
    names = [arg.arg for arg in (*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs)]
    hints = {"self": Any, **resolve_type_hints(python_function)}
    for name in (*names, "return"):
        if name not in hints:
            description = (
                "its result, as in `-> None`" if name == "return" else f"its parameter {name}"
            )
            raise CompileError(f"{python_function.__name__} needs an annotation for {description}")
        if name.startswith(tree.TEMPORARY_PREFIX):
            raise CompileError(
                f"names that start with __ are reserved for the compiler; rename {name}"
            )
    return {name: hints[name] for name in (*names, "return")}


def _is_generic(base_type: Any) -> bool:
    return base_type is Any or base_type is typing.Self or isinstance(base_type, TypeVar)


def _is_typed_by_argument(base_type: Any) -> bool:
    is_array = base_type is bytearray or typing.get_origin(base_type) is list
    return is_array or _is_generic(base_type) or is_dataclass(base_type) or is_protocol(base_type)


def _is_assignable(annotation: Any, actual_type: dt.Type, real: dt.Real) -> bool:
    base_type = split_annotation(annotation)[0]
    if _is_generic(base_type):
        return True
    if isinstance(actual_type, dt.Reference):
        actual_type = actual_type.target
    if isinstance(actual_type, dt.Struct):
        return is_protocol(base_type) or (
            isinstance(base_type, type) and issubclass(actual_type.cls, base_type)
        )
    if isinstance(actual_type, dt.Array):
        if base_type is bytearray or actual_type.item == dt.BYTE:
            return base_type is bytearray and actual_type.item == dt.BYTE
        is_list = typing.get_origin(base_type) is list
        return is_list and _is_assignable(typing.get_args(base_type)[0], actual_type.item, real)
    if _is_typed_by_argument(base_type):
        return False
    if isinstance(actual_type, dt.Real):
        return base_type is float
    return dt.get_value_type(resolve_storage_type(annotation, real)) == dt.get_value_type(
        actual_type
    )
