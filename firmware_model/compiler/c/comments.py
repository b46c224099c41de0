"""Converts source comments and docstrings to C comments."""

import ast
import inspect
import io
import re
import tokenize
from dataclasses import is_dataclass
from functools import lru_cache

from firmware_model.compiler.frontend.source import read_text

_DIRECTIVE_PATTERN = re.compile(r"#\s*(noqa|type:|fmt:|pragma).*")


def format_comment(text: str) -> list[str]:
    """Format `text` as C comment lines, escaping delimiters, trigraphs and line continuations."""
    lines = ["".join(filter(str.isprintable, line)).rstrip() for line in text.strip().splitlines()]
    lines = [
        re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)|(?<=\\)$", " ", unescaped)
        for unescaped in lines
    ]
    lines = [line + "." * line.rstrip().endswith("\\") for line in lines]
    if len(lines) <= 1:
        return [f"/* {line} */" for line in lines]
    return [f"/* {lines[0]}", *(f" * {line}".rstrip() for line in lines[1:]), " */"]


@lru_cache(maxsize=256)
def _extract_comments(text: str) -> dict[int, str]:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    comments_by_key = {
        token.start[0]: _DIRECTIVE_PATTERN.sub("", token.string).lstrip("#")
        for token in tokens
        if token.type == tokenize.COMMENT
    }
    return {
        line: comment_text for line, comment_text in comments_by_key.items() if comment_text.strip()
    }


class CommentReader:
    """Returns each comment of `file` once, starting at `first_line`."""

    def __init__(self, file: str, first_line: int) -> None:
        self._by_line = _extract_comments(read_text(file))
        self._next_line = first_line

    def read_through_line(self, line: int) -> list[str]:
        lines = range(self._next_line, line + 1)
        self._next_line = max(self._next_line, line + 1)
        return format_comment(
            "\n".join(
                self._by_line[line_number].strip()
                for line_number in lines
                if line_number in self._by_line
            )
        )


def extract_class_comments(cls: type) -> dict[str, list[str]]:
    """Return the comments of `cls` by field name. The key "" holds the class docstring."""
    comments_by_key = {}
    for owner in filter(is_dataclass, reversed(cls.__mro__)):
        try:
            lines, first_line = inspect.getsourcelines(owner)
        except OSError, TypeError:
            continue
        # The `if` prefix lets an indented class parse without dedenting.
        module = ast.parse("if 1:\n" * lines[0][0].isspace() + "".join(lines))
        definition = next(node for node in ast.walk(module) if isinstance(node, ast.ClassDef))
        line_offset = first_line - 1 - lines[0][0].isspace()
        comments_by_key[""] = format_comment(ast.get_docstring(definition) or "")
        comments = CommentReader(inspect.getfile(owner), first_line)
        for node in definition.body:
            field_comments = comments.read_through_line(
                (node.end_lineno or node.lineno) + line_offset
            )
            if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
                comments_by_key[node.target.id] = field_comments
    return comments_by_key
