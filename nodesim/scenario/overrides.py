"""Scenario overrides by dotted key, as given with `--set`."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any

from nodesim.errors import InputError, SettingError
from nodesim.scenario.parsing import MAX_NESTING_DEPTH, parse_toml

Overrides = Mapping[str, Any] | Iterable[str]


def parse_value(text: str) -> Any:
    """Parse `text` as a TOML value.

    Invalid TOML is returned as a string, so quotes are optional.
    """
    try:
        (value,) = parse_toml(f"value = {text}", "--set").values()
    except InputError, ValueError:
        return text.strip()
    return value


def split_setting(setting: str, option: str = "--set") -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not (equals and key.strip()):
        raise InputError(f"{option} {setting}: write KEY=VALUE, as in {option} radio.loss=0.1")
    return key.strip(), value


def parse_overrides(overrides: Overrides | None) -> dict[str, Any]:
    """Return values by dotted key, from a mapping or from `KEY=VALUE` strings."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    settings = [overrides] if isinstance(overrides, str) else overrides or ()
    return {key: parse_value(value) for key, value in map(split_setting, settings)}


def apply_override(data: dict[str, Any], key: str, value: Any) -> str:
    """Set `key` in `data` to `value`; None restores the default.

    Return `key` with list item ids replaced by indices.
    """
    parts = key.split(".")
    if "" in parts or len(parts) > MAX_NESTING_DEPTH:
        raise SettingError(key, "not a key. Join names with single dots, as in radio.loss.")
    current: Any = data
    for depth, part in enumerate(parts):
        parent_key = ".".join(parts[:depth])
        if not isinstance(current, dict | list):
            raise SettingError(
                key, f"{parent_key} is not a table or a list. Set {parent_key} itself."
            )
        subscript = (
            _find_item_index(current, part, key, parent_key) if isinstance(current, list) else part
        )
        parts[depth] = str(subscript)
        is_last = depth == len(parts) - 1
        if isinstance(current, list) and subscript == len(current):
            current.append({})
        elif isinstance(current, dict) and part not in current:
            current[part] = [] if not is_last and parts[depth + 1].isdecimal() else {}
        current, container = current[subscript], current
    if value is None:
        del container[subscript]
    else:
        container[subscript] = to_builtin_copy(value)
    return ".".join(parts)


def to_builtin_copy(value: Any) -> Any:
    """Return a deep copy of `value`, with NumPy scalars and arrays converted to built-in types."""
    return value.tolist() if hasattr(value, "tolist") else copy.deepcopy(value)


def _find_item_index(items: list[Any], part: str, key: str, parent_key: str) -> int:
    """Resolve `part`, an index or an `id`, to an index in `items`. `len(items)` appends an item."""
    if part.isdecimal() and len(part) < 10 and int(part) <= len(items):
        return int(part)
    for index, item in enumerate(items):
        if isinstance(item, dict) and "id" in item and str(item["id"]) == part:
            return index
    raise SettingError(
        key,
        f"{parent_key} has {len(items)} item(s), and none is {part}. "
        "Specify an id or a zero-based index.",
    )
