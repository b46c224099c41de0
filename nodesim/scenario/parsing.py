"""TOML parsing with limits on file size and nesting depth."""

import io
import re
import tomllib
from pathlib import Path
from typing import Any

from nodesim.errors import InputError

MAX_FILE_BYTES = 16 << 20
MAX_NESTING_DEPTH = 32
# `tomllib` needs time and memory quadratic in the number of parts of a dotted key.
_DEEP_KEY_PATTERN = re.compile(
    rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_NESTING_DEPTH}}}"""
)
_ERROR_POSITION_PATTERN = re.compile(r" \(at (?:line (\d+), column \d+|end of document)\)$")


def read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise InputError(
                f"{file}: larger than the limit of {MAX_FILE_BYTES >> 20} MB. "
                "Keep long lists of nodes in a positions_file."
            )
        return io.StringIO(content.decode("utf-8-sig"), newline=None).read()
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}. Specify a readable TOML file.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"{file}:{line}: not UTF-8 text. Save the file as UTF-8.") from None


def parse_toml(text: str, file: str) -> dict[str, Any]:
    depth_error = InputError(
        f"{file}: nested more than {MAX_NESTING_DEPTH} levels deep. Flatten it."
    )
    if _DEEP_KEY_PATTERN.search(text):
        raise depth_error
    try:
        data = tomllib.loads(text)
    except RecursionError:
        raise depth_error from None
    except ValueError as error:
        raise InputError(_format_syntax_error(str(error), text, file)) from None
    if _compute_depth(data) > MAX_NESTING_DEPTH:
        raise depth_error
    return data


def _format_syntax_error(parser_message: str, text: str, file: str) -> str:
    lines = text.rstrip().split("\n")
    position = _ERROR_POSITION_PATTERN.search(parser_message)
    line = min(int(position[1]), len(lines)) if position and position[1] else len(lines)
    cause = _ERROR_POSITION_PATTERN.sub("", parser_message)
    hint = "Write key = value, with text in quotes and brackets closed."
    if cause.startswith("Cannot"):
        hint = "Define each key and table only once."
    elif not lines[line - 1].isascii():
        hint = f"Use ASCII spaces, quotes and minus signs. {hint}"
    return f"{file}:{line}: not valid TOML: {cause}, in `{lines[line - 1].strip()[:80]}`. {hint}"


def _compute_depth(data: Any) -> int:
    depth, level = 0, [data]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [
            child for item in level for child in (item.values() if isinstance(item, dict) else item)
        ]
    return depth
