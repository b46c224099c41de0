"""Resolves the `lazy` imports that a function uses before it is translated."""

import ast
from collections.abc import Sequence
from types import LazyImportType

from firmware_model.compiler import datatypes as dt
from firmware_model.compiler import tree
from firmware_model.compiler.errors import CompileError
from firmware_model.compiler.frontend.functions import PythonFunction, Translator


class LazyImportTranslator(Translator):
    """The front end reads a module's dictionary, which does not trigger a lazy import."""

    def specialise_function(
        self, origin: PythonFunction, types: Sequence[dt.Type]
    ) -> tree.Function:
        names = origin.__globals__
        if LazyImportType in map(type, names.values()):
            for node in ast.walk(self._get_definition(origin)):
                if isinstance(node, ast.Name) and type(names.get(node.id)) is LazyImportType:
                    try:
                        names[node.id] = names[node.id].resolve()
                    except Exception as error:
                        reason = f"the lazy import of {node.id} failed: {error!r}"
                        file = origin.__code__.co_filename
                        raise CompileError(reason, file, node.lineno) from error
        return super().specialise_function(origin, types)
