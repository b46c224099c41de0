"""Finds a function's AST in the current contents of its source file."""

import ast
import linecache
from collections import defaultdict
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from firmware_model.compiler.errors import CompileError


def read_lines(file: str) -> list[str]:
    """Return the lines of `file`, as the same list object until the file changes."""
    linecache.checkcache(file)
    return linecache.getlines(file)


def read_text(file: str) -> str:
    return "".join(read_lines(file))


@lru_cache(maxsize=256)
def _parse_definitions(text: str, file: str) -> dict[str, list[ast.FunctionDef]]:
    """Return every function definition in `text`, by qualified name."""
    definitions = defaultdict(list)

    def visit_node(node: ast.AST, prefix: str) -> None:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef):
                definitions[prefix + child.name].append(child)
                visit_node(child, f"{prefix}{child.name}.<locals>.")
            elif isinstance(child, ast.ClassDef):
                visit_node(child, f"{prefix}{child.name}.")
            elif not isinstance(child, ast.expr):
                visit_node(child, prefix)

    try:
        visit_node(ast.parse(text, file), "")
    except SyntaxError as error:
        raise CompileError(error.msg, file, error.lineno) from None
    return definitions


def find_definition(function: Callable[..., Any], text: str) -> ast.FunctionDef:
    code = function.__code__
    candidates = _parse_definitions(text, code.co_filename).get(code.co_qualname)
    if not candidates:
        raise CompileError(
            f"cannot find the source of {function.__qualname__}; define it with `def`, in a file"
        )
    return min(candidates, key=lambda node: abs(node.lineno - code.co_firstlineno))
