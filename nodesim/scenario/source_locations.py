"""Source locations of a scenario's keys, for error messages."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cached_property

_TOKEN_PATTERN = re.compile(
    r"""
    "{3}(?:\\.|[^\\])*?"{3,5} | '{3}.*?'{3,5} | "(?:\\.|[^"\\])*" | '[^']*'
    | \#[^\n]* | [\[\]{}=,\n] | [^\s\[\]{}=,\#"']+
    """,
    re.VERBOSE | re.DOTALL,
)


@dataclass(frozen=True)
class SourceMap:
    file: str = "scenario"
    text: str = field(default="", repr=False)
    overridden_keys: tuple[str, ...] = ()

    def format_location(self, key: str) -> str:
        """Return the file and line of the dotted `key`, or of its nearest enclosing table."""
        if any(
            f"{key}.".startswith(f"{overridden_key}.") for overridden_key in self.overridden_keys
        ):
            return f"{self.file}: --set"
        if key not in self._line_by_key and any(
            name.startswith(f"{key}.") for name in self.overridden_keys
        ):
            return f"{self.file}: --set"
        parent_key = key
        while parent_key and parent_key not in self._line_by_key:
            parent_key = parent_key.rpartition(".")[0]
        return f"{self.file}:{self._line_by_key[parent_key]}" if parent_key else self.file

    def format_error(self, key: str, reason: str) -> str:
        location = self.format_location(key)
        if not key:
            return f"{location}: {reason}"
        return f"{location}{' ' if location.endswith('--set') else ': '}{key}: {reason}"

    @cached_property
    def _line_by_key(self) -> dict[str, int]:
        return _KeyScanner(self.text).scan_keys()


class _KeyScanner:
    """Finds the line of every key and list item in valid TOML; `tomllib` keeps no positions."""

    def __init__(self, text: str) -> None:
        self._tokens = (match.group() for match in _TOKEN_PATTERN.finditer(text))
        self._token = ""
        self._line_number = 1
        self._line_by_key: dict[str, int] = {}
        self._last_index: dict[tuple[str, ...], int] = {}

    def scan_keys(self) -> dict[str, int]:
        table: tuple[str, ...] = ()
        self._advance_token()
        while self._token:
            if self._token == "[":
                table = self._parse_table_header()
            else:
                self._parse_key_value(table)
        return self._line_by_key

    def _advance_token(self) -> None:
        while True:
            self._line_number += self._token.count("\n")
            self._token = next(self._tokens, "")
            if not self._token.startswith(("\n", "#")):
                return

    def _record_line(self, path: tuple[str, ...]) -> None:
        for length in range(1, len(path) + 1):
            self._line_by_key.setdefault(".".join(path[:length]), self._line_number)

    def _parse_key(self, terminator: str) -> tuple[str, ...]:
        key_text = ""
        while self._token not in (terminator, ""):
            key_text += self._token
            self._advance_token()
        parts = []
        nested = tomllib.loads(f"{key_text} = 0")
        while nested:
            ((part, nested),) = nested.items()
            parts.append(part)
        return tuple(parts)

    def _parse_table_header(self) -> tuple[str, ...]:
        self._advance_token()
        is_array_table = self._token == "["
        if is_array_table:
            self._advance_token()
        *parents, last_part = self._parse_key(terminator="]")
        path: tuple[str, ...] = ()
        for part in parents:
            path += (part,)
            if path in self._last_index:
                path += (str(self._last_index[path]),)
        path += (last_part,)
        if is_array_table:
            self._last_index[path] = self._last_index.get(path, -1) + 1
            path += (str(self._last_index[path]),)
            self._advance_token()
        self._record_line(path)
        self._advance_token()
        return path

    def _parse_key_value(self, table: tuple[str, ...]) -> None:
        path = table + self._parse_key(terminator="=")
        self._advance_token()
        self._parse_value(path)

    def _parse_value(self, path: tuple[str, ...]) -> None:
        self._record_line(path)
        first_token, line = self._token, self._line_number
        self._advance_token()
        if first_token not in ("[", "{"):
            # A date and a time may be separated by a space.
            if self._line_number == line and self._token[:1].isdigit():
                self._advance_token()
            return
        index = 0
        while self._token not in ("]", "}", ""):
            if self._token == ",":
                index += 1
                self._advance_token()
            elif first_token == "[":
                self._parse_value((*path, str(index)))
            else:
                self._parse_key_value(path)
        self._advance_token()
