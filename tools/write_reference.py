"""Generate docs/scenario.md and docs/scenario.schema.json from the scenario models."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nodesim.scenario import Scenario
from nodesim.scenario.schema.plugins import USER_PLUGIN_PATTERN, USER_PLUGIN_TAG

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
Schema = dict[str, Any]

INTRODUCTION = """\
# Scenario reference

A scenario is a TOML file. Only `[[nodes]]` is required, and each key names its unit. Paths are
relative to the file. A scenario that names `firmware` runs that Python file, so read it first.

`--set` changes any key by its dotted name, and a list's item goes by its number or its id:
`--set attacks.0.delay_ns=30 --set nodes.T.count=8`. Editors that understand JSON Schema can check
and complete keys from [scenario.schema.json](scenario.schema.json).

`tools/write_reference.py` writes this page. A blank default is derived, or means "off".
"""
TYPE_LABELS = {"boolean": "`true`, `false`", "string": "text", "object": "table"}


def render_documents() -> dict[Path, str]:
    schema = Scenario.model_json_schema()
    page = "\n".join(
        [INTRODUCTION, *_render_sections(schema, schema["$defs"], "", "Top level", {})]
    )
    return {
        DOCS_DIRECTORY / "scenario.md": page,
        DOCS_DIRECTORY / "scenario.schema.json": json.dumps(_adapt_schema_to_toml(schema), indent=1)
        + "\n",
    }


def _adapt_schema_to_toml(schema: Any) -> Any:
    """Remove titles, which repeat the keys, and nulls, which TOML cannot represent."""
    if isinstance(schema, list):
        return [_adapt_schema_to_toml(item) for item in schema if item != {"type": "null"}]
    if not isinstance(schema, dict):
        return schema
    filtered = {
        key: _adapt_schema_to_toml(value) for key, value in schema.items() if value is not None
    }
    filtered.pop("title", None)
    return filtered.pop("anyOf")[0] | filtered if len(filtered.get("anyOf", ())) == 1 else filtered


def _render_sections(
    table: Schema, models: Schema, path: str, title: str, rendered: dict[str, Any]
) -> Iterator[str]:
    """Yield the Markdown for `table`.

    `rendered` tracks tables and attack rows to avoid duplicates.
    """
    yield f"## {title}\n"
    if path and "description" in table:
        yield _format_table_cell(table["description"]) + "\n"
    rows, nested_tables = [], []
    for key, field in table["properties"].items():
        tables = [(key, field, models[name]) for name in _iter_model_names(field)]
        nested_tables += tables
        if not ((tables and not path) or (key == "kind" and "const" in field)):
            default = "required" if key in table.get("required", ()) else _format_default(field)
            description = _format_table_cell(field.get("description", ""))
            rows.append(
                f"| `{key}` | {_format_allowed_values(field)} | {default} | {description} |"
            )
    if shared := [row for row in rows if path == "attacks." and row in rendered]:
        yield f"As above: {', '.join(row.split()[1] for row in shared)}.\n"
    rows = [row for row in rows if row not in shared]
    rendered |= dict.fromkeys(rows if path == "attacks." else ())
    if rows:
        yield "\n".join(["| Key | Values | Default | Meaning |", "|---|---|---|---|", *rows, ""])
    for key, field, model in nested_tables:
        heading = f"`[[{path}{key}]]`" if field.get("type") == "array" else f"`[{path}{key}]`"
        if kind := model["properties"].get("kind", {}).get("const"):
            heading += f' with `kind = "{kind}"`'
        elif model["properties"].get("kind", {}).get("pattern") == USER_PLUGIN_PATTERN:
            heading += f' with `kind = "{USER_PLUGIN_TAG}"`'
        if model["title"] not in rendered:
            rendered[model["title"]] = None
            yield from _render_sections(model, models, f"{path}{key}.", heading, rendered)


def _iter_model_names(field: Schema) -> Iterator[str]:
    if "$ref" in field:
        yield field["$ref"].rpartition("/")[2]
    for part in (*field.get("anyOf", ()), *field.get("oneOf", ()), field.get("items")):
        yield from _iter_model_names(part) if part else ()


def _format_allowed_values(field: Schema) -> str:
    kind = field.get("type", "")
    if any(_iter_model_names(field)):
        return "tables" if kind == "array" else "table"
    if "anyOf" in field:
        return " or ".join(
            _format_allowed_values(part) for part in field["anyOf"] if part != {"type": "null"}
        )
    if "enum" in field or "const" in field:
        return ", ".join(f"`{choice}`" for choice in field.get("enum") or [field["const"]])
    if kind == "array":
        is_nested = field["items"].get("type") == "array"
        return (
            "list of points"
            if is_nested
            else f"list, each {_format_allowed_values(field['items'])}"
        )
    if field.get("pattern") == USER_PLUGIN_PATTERN:
        return "`file.py:NAME`"
    if kind in TYPE_LABELS:
        return TYPE_LABELS[kind]
    low = field.get("minimum", field.get("exclusiveMinimum"))
    high = field.get("maximum", field.get("exclusiveMaximum"))
    if low is None or high is None:
        return str(kind)
    if "exclusiveMaximum" in field and kind == "integer" and high.bit_count() == 1:
        return f"{low} to 2^{high.bit_length() - 1} - 1"
    return f"{'over ' if 'exclusiveMinimum' in field else ''}{low:,.9g} to {high:,.9g}"


def _format_default(field: Schema) -> str:
    default = field.get("default")
    if isinstance(default, dict):
        default = default.get("kind")
    if default is None or default in ("", []):
        return ""
    return f"`{default:g}`" if isinstance(default, float) else f"`{str(default).lower()}`"


def _format_table_cell(text: str) -> str:
    return " ".join(text.split()).replace("|", "\\|")


if __name__ == "__main__":
    for file, content in render_documents().items():
        file.write_text(content, "utf-8")
