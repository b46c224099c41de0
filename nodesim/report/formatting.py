"""Text formatting of metrics. A metric's unit is the suffix of its name."""

import re
from collections.abc import Iterable, Sequence
from string import Formatter
from typing import Any

from nodesim.analysis.metric_units import get_unit
from nodesim.trace.header import Header

MISSING_VALUE_TEXT = "-"


def format_number(value: float) -> str:
    """Format `value` with three significant digits, or as an integer if its magnitude is 100 or
    more.
    """
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def format_metric(name: str, value: Any) -> str:
    if value is None:
        return MISSING_VALUE_TEXT
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return str(value)
    unit = get_unit(name)
    if unit == "%":
        # A value below 1 must not round up to 100%.
        return f"{format_number(min(100 * value, 99.9) if value < 1 else 100 * value)}%"
    if unit == "m" and abs(value) < 1:
        return f"{format_number(round(100 * value, 3) + 0)} cm"
    return f"{format_number(value)} {unit}".rstrip()


def render_lines(lines: dict[str, Any], metrics: dict[str, Any]) -> dict[str, str]:
    """Render the templates of `lines` with `metrics`.

    A template is omitted if one of its metrics is None, or is marked `!r` and is zero.
    """
    rendered = {
        label: ", ".join(
            filter(None, (_render_template(template, metrics) for template in templates))
        )
        for label, templates in lines.items()
    }
    return {label: resolve_plurals(line) for label, line in rendered.items() if line}


def resolve_plurals(text: str) -> str:
    """Resolve each `(s)` in `text`: `1 hop(s)` becomes `1 hop`, and `2 hop(s)` becomes `2 hops`."""
    return re.sub(r"(?<![\d,])1 (\w+)\(s\)", r"1 \1", text).replace("(s)", "s")


def _render_template(template: str, metrics: dict[str, Any]) -> str | None:
    text = ""
    for literal, name, _, skip_if_zero in Formatter().parse(template):
        value = metrics.get(name) if name else ""
        if value is None or (skip_if_zero and not value):
            return None
        text += literal + format_metric(name or "", value)
    return text


def format_id_list(ids: list[str], max_count: int = 8) -> str | None:
    return " ".join(ids[:max_count]) + (" ..." if len(ids) > max_count else "") or None


def get_frame_type_name(header: Header, code: int) -> str:
    spec = header.get_frame_specs().get(code)
    return spec.name if spec else f"type {code:#04x}"


def align_columns(rows: Iterable[Sequence[str]], indent: str = "") -> list[str]:
    cells = [[escape_control_characters(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]


def escape_control_characters(text: str) -> str:
    """Escape non-printable characters other than newline, so that `text` cannot control the
    terminal.
    """
    return "".join(
        character if character.isprintable() or character == "\n" else repr(character)[1:-1]
        for character in text
    )
