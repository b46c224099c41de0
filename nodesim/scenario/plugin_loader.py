"""Loads a bundled plugin or a user's `file.py:NAME`, and validates its `options` table."""

import pkgutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import dataclasses

from pydantic import ValidationError
lazy from pydantic import TypeAdapter

from nodesim.errors import SettingError
from nodesim.scenario.validation import find_closest_match
lazy from nodesim.scenario.module_loader import convert_user_errors, load_cached_module


def is_user_plugin(name: str) -> bool:
    return ".py:" in name


def load_plugin(registry: Mapping[str, str], name: str, key: str, directory: Path) -> Any:
    """Return the object that `name`, the value of the scenario key `key`, refers to.

    A user's file is relative to `directory`. It is executed, so commands that only read a stored
    run must not call this.
    """
    if not is_user_plugin(name):
        return pkgutil.resolve_name(registry[name])
    path, _, attribute = name.rpartition(":")
    file = (directory / path).resolve()
    if not file.is_file():
        raise SettingError(key, f"there is no file {path}")
    module = load_cached_module(file, directory)
    with convert_user_errors(file):  # reading an attribute can trigger a lazy import
        if hasattr(module, attribute):
            return getattr(module, attribute)
    names = {each.lower(): each for each in vars(module)}
    suggestion = find_closest_match(attribute, names)
    hint = f" Did you mean {names[suggestion]}?" if suggestion else ""
    raise SettingError(key, f"{file.name} does not define {attribute}.{hint}")


def parse_options[Options](
    options_type: type[Options], values: Mapping[str, Any] | None, key: str
) -> Options:
    """Validate the table `values`, at the scenario key `key`, against a plugin's dataclass."""
    names = [field.name for field in dataclasses.fields(options_type)]  # type: ignore[arg-type]
    for name in values or ():
        if name not in names:
            valid = f"The plugin's options are {', '.join(names)}" if names else "It takes none"
            raise SettingError(f"{key}.{name}", f"unknown option. {valid}.")
    try:
        return TypeAdapter(options_type).validate_python(dict(values or {}))
    except ValidationError as error:
        first = error.errors()[0]
        raise SettingError(".".join([key, *map(str, first["loc"])]), first["msg"]) from None
