"""Validation against a pydantic model, with a readable message for each error."""

import json
import reprlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from difflib import get_close_matches
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from nodesim.errors import InputError, SettingError
from nodesim.scenario.schema.plugins import USER_PLUGIN_TAG
from nodesim.scenario.source_locations import SourceMap

MAX_REPORTED_ERRORS = 30

# Description of the expected value, by pydantic error type.
_EXPECTED_BY_ERROR_TYPE = {
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "dict_type": "a table",
    "finite_number": "a finite number",
    "float_parsing": "a plain number, in the unit that the key names",
    "float_type": "a number",
    "greater_than": "above {gt:,.12g}",
    "greater_than_equal": "at least {ge:,.12g}",
    "int_from_float": "an integer",
    "int_parsing": "an integer",
    "int_parsing_size": "a smaller number",
    "int_type": "an integer",
    "less_than": "below {lt:,.19g}",
    "less_than_equal": "at most {le:,.16g}",
    "list_type": "a list, written [a, b] or as [[tables]]",
    "literal_error": "{expected}",
    "model_attributes_type": 'a table, such as {{ kind = "..." }}',
    "model_type": "a table",
    "string_too_long": "at most {max_length} characters long",
    "string_type": "a quoted string",
    "too_long": "a list of at most {max_length:,}",
    "too_short": "a list of at least {min_length}",
    "union_tag_invalid": "one of {expected_tags}",
}
_NODE_ID_DESCRIPTION = (
    "a name of letters, digits and _ . : -, which starts with a letter or a digit"
)
_PATTERN_DESCRIPTIONS = {
    **dict.fromkeys(("estimator", "protocol", "kind"), "your own 'file.py:NAME'"),
    "firmware": "a Python file and a function in it, as in 'my_node.py:step'",
    "number_format": "'f64', 'f32' or 'q1' to 'q30'",
    "id": _NODE_ID_DESCRIPTION,
    "host": _NODE_ID_DESCRIPTION,
    "nodes": _NODE_ID_DESCRIPTION,
}


def validate_model[Model: BaseModel](
    model: type[Model],
    data: dict[str, Any],
    source_map: SourceMap,
    prior_errors: Iterable[SettingError] = (),
) -> Model:
    """Validate `data` against `model`.

    Raise one InputError that lists `prior_errors` and all new errors.
    """
    setting_errors = [*prior_errors, *find_setting_errors(model, data)]
    lines = [
        source_map.format_error(entry.key, entry.reason)
        for entry in setting_errors[:MAX_REPORTED_ERRORS]
    ]
    if len(setting_errors) > MAX_REPORTED_ERRORS:
        lines.append("... and more.")
    if lines:
        raise InputError("\n".join(lines))
    return model.model_validate(data)


def find_setting_errors(model: type[BaseModel], data: dict[str, Any]) -> list[SettingError]:
    """Return the errors in `data`, up to one more than `MAX_REPORTED_ERRORS`."""
    # Lax mode correctly accepts 1e3 as an integer, but also accepts true as 1.
    errors = [
        error for error in _collect_errors(model, data, strict=True) if _has_bool_input(error)
    ]
    errors += [
        error for error in _collect_errors(model, data, strict=False) if not _has_bool_input(error)
    ]
    errors_by_key: dict[tuple[str, ...], list[ErrorDetails]] = defaultdict(list)
    for error in errors:
        errors_by_key[_get_key_path(error, data)].append(error)
    return [
        SettingError(".".join(path), _format_errors(model, path, entry))
        for path, entry in list(errors_by_key.items())[: MAX_REPORTED_ERRORS + 1]
    ]


def find_closest_match(name: str, choices: Iterable[str]) -> str | None:
    """Return the entry of `choices` closest to `name`, or None.

    A key matches without its unit suffix.
    """
    candidates = list(choices)
    stem = name.lower().rpartition("_")[0]
    matches = (
        [choice for choice in candidates if choice.startswith(f"{name.lower()}_")]
        or get_close_matches(name.lower(), candidates, 1)
        or [choice for choice in candidates if stem and choice.rpartition("_")[0] == stem]
    )
    return matches[0] if matches else None


def _collect_errors(
    model: type[BaseModel], data: dict[str, Any], *, strict: bool
) -> list[ErrorDetails]:
    try:
        model.model_validate(data, strict=strict)
    except ValidationError as error:
        return error.errors(include_url=False)
    return []


def _has_bool_input(error: ErrorDetails) -> bool:
    return isinstance(error["input"], bool)


def _get_key_path(error: ErrorDetails, data: Any) -> tuple[str, ...]:
    """Return the location of `error`, without the labels that pydantic adds for union members."""
    path: list[str] = []
    location = error["loc"]
    for depth, part in enumerate(location, 1):
        is_last = depth == len(location)
        is_tag = isinstance(data, dict) and data.get("kind") == part and not is_last
        if is_tag and location[depth - 2] != part:
            continue
        if (isinstance(data, dict) and part in data) or (
            isinstance(data, list | tuple) and isinstance(part, int) and part < len(data)
        ):
            data = data[part]  # type: ignore[index]
            path.append(str(part))
        elif is_last and error["type"] == "missing":
            path.append(str(part))
    if error["type"].startswith("union_tag") and isinstance(data, dict):
        path.append("kind")
    return tuple(path)


def _format_errors(
    model: type[BaseModel], path: tuple[str, ...], errors: list[ErrorDetails]
) -> str:
    """Format the `errors` of one key. Multiple errors come from the members of a union."""
    first_error = errors[0]
    context = first_error.get("ctx", {})
    if first_error["type"] == "extra_forbidden":
        return _format_unknown_key(model, path, first_error)
    if first_error["type"] in ("missing", "union_tag_not_found"):
        field = model.model_fields.get(path[0]) if len(path) == 1 else None
        is_table = path == ("nodes",) and field and any(iter_nested_models(field.annotation))
        return "missing. Add " + ("a [[nodes]] table." if is_table else "this key.")
    if first_error["type"] == "value_error":
        return str(context["error"])
    actual = context.get("tag", first_error["input"])
    expected = " or ".join(dict.fromkeys(_describe_expected(path, error) for error in errors))
    allowed_values = str(context.get("expected") or context.get("expected_tags", "")).split("'")[
        1::2
    ]
    suggestion = find_closest_match(actual, allowed_values) if isinstance(actual, str) else None
    hint = f" Did you mean '{suggestion}'?" if suggestion else ""
    actual_text = json.dumps(actual) if isinstance(actual, bool) else reprlib.repr(actual)
    return f"got {actual_text}, but it must be {expected}.{hint}"


def _describe_expected(path: tuple[str, ...], error: ErrorDetails) -> str:
    context = error.get("ctx", {})
    if error["type"] == "string_pattern_mismatch":
        name = next(part for part in reversed(path) if not part.isdecimal())
        return _PATTERN_DESCRIPTIONS.get(name, f"a string that matches {context['pattern']}")
    if error["type"] in _EXPECTED_BY_ERROR_TYPE:
        return _EXPECTED_BY_ERROR_TYPE[error["type"]].format(**context)
    return error["msg"].removeprefix("Input should be ")


def _format_unknown_key(model: type[BaseModel], path: tuple[str, ...], error: ErrorDetails) -> str:
    key = path[-1]
    valid_keys = _get_valid_keys(model, error["loc"][:-1])
    keys_in_other_tables = [
        f"{table}.{key}" for table in model.model_fields if key in _get_valid_keys(model, (table,))
    ]
    if len(path) > 1 and key in model.model_fields:
        return "unknown key here. Move it to the top of the file, above the first table."
    if suggestion := find_closest_match(key, valid_keys):
        alternative_hint = f" Or {keys_in_other_tables[0]}?" if keys_in_other_tables else ""
        return f"unknown key. Did you mean {suggestion}?{alternative_hint}"
    if keys_in_other_tables:
        return f"unknown key here. Did you mean {' or '.join(keys_in_other_tables)}?"
    return f"unknown key. The keys here are {', '.join(valid_keys)}."


def _get_valid_keys(model: type[BaseModel], location: tuple[int | str, ...]) -> list[str]:
    tables = [model]
    for part in location:
        tagged_tables = [table for table in tables if part in _get_kinds(table)]
        nested_tables = [
            nested_model
            for table in tables
            if part in table.model_fields
            for nested_model in iter_nested_models(table.model_fields[str(part)].annotation)
        ]
        if isinstance(part, str):
            tables = tagged_tables if tagged_tables and len(tables) > 1 else nested_tables
    return list(dict.fromkeys(key for table in tables for key in table.model_fields))


def _get_kinds(table: type[BaseModel]) -> tuple[Any, ...]:
    if "kind" not in table.model_fields:
        return ()
    return get_args(table.model_fields["kind"].annotation) or (USER_PLUGIN_TAG,)


def iter_nested_models(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the models in `annotation`, including those inside lists and unions."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from iter_nested_models(argument)
