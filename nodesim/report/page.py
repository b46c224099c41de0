"""A builder for a self-contained HTML page. All text is escaped."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from pathlib import Path

import polars as pl
from plotly.io.json import to_json_plotly
from plotly.offline import get_plotlyjs

from nodesim._version import __version__
from nodesim.output import OutputFile
from nodesim.report.figure import Figure
from nodesim.report.formatting import format_metric
from nodesim.report.tables import write_csv
from nodesim.trace.recognition import recognize_report

MAX_TABLE_ROWS = 2000
# Makes the browser block every network request.
CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' 'unsafe-eval'; "
    "style-src 'unsafe-inline'; img-src data: blob:"
)


@dataclass(frozen=True)
class StatusCell:
    """A table cell that is shaded as a pass or a fail."""

    text: str
    passed: bool

    def __str__(self) -> str:
        return self.text


class Page:
    def __init__(self, title: str, subtitle: str = "") -> None:
        self._title = escape(title)
        self._parts = [f"<h1>{self._title}</h1>"]
        self.add_note(subtitle)

    def add_heading(self, text: str) -> None:
        self._parts.append(f"<h2>{escape(text)}</h2>")

    def add_paragraph(self, text: str) -> None:
        self._parts.append(f"<p>{escape(text)}</p>")

    def add_note(self, text: str) -> None:
        self._parts.append(f'<p class="note">{escape(text)}</p>')

    def add_code(self, text: str) -> None:
        self._parts.append(f"<pre>{escape(text)}</pre>")

    def add_key_value_table(self, entries: dict[str, str]) -> None:
        rows = (
            f"<tr><th>{escape(name)}</th>{_render_cell(text)}</tr>"
            for name, text in entries.items()
        )
        self._parts.append(f"<table>{''.join(rows)}</table>")

    def add_table(
        self, headings: Sequence[str], rows: Sequence[Sequence[str | StatusCell]]
    ) -> None:
        # A long dotted name may break after a dot.
        head = "".join(f"<th>{escape(name).replace('.', '.<wbr>')}</th>" for name in headings)
        body = "".join(
            f"<tr>{''.join(map(_render_cell, row))}</tr>" for row in rows[:MAX_TABLE_ROWS]
        )
        table = f"<table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
        self._parts.append(f'<div class="scroll">{table}</div>')
        if len(rows) > MAX_TABLE_ROWS:
            self.add_note(f"The first {MAX_TABLE_ROWS:,} of {len(rows):,} rows.")

    def add_data_frame(self, frame: pl.DataFrame) -> None:
        """Add `frame` as a table, formatting each number in the unit of its column's suffix."""
        self.add_table(
            frame.columns,
            [list(map(format_metric, frame.columns, row, strict=True)) for row in frame.rows()],
        )

    def add_figures(self, figures: Iterable[Figure], *, wide: bool = False) -> None:
        """Add `figures` in two columns, or at full width if `wide`."""
        markup = "".join(_render_figure(figure, wide=wide) for figure in figures)
        self._parts.append(f'<div class="figures">{markup}</div>')

    @contextmanager
    def add_collapsed_section(self, heading: str) -> Iterator[None]:
        """Put the content added in this context in a collapsed section, whose plots are drawn when
        it is opened.
        """
        self._parts.append(f"<details><summary>{escape(heading)}</summary>")
        yield
        self._parts.append("</details>")

    def write_html(self, file: Path, kind: str = "report") -> Path:
        """Write the page to `file`, replacing only an unmodified report of the same `kind`."""
        with OutputFile(file, kind, force=True, recognize=recognize_report) as output:
            output.write(self.render_html())
        return file

    def render_html(self) -> bytes:
        assets = files("nodesim.report") / "assets"
        lines = (
            '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">',
            f'<meta http-equiv="Content-Security-Policy" content="{CONTENT_SECURITY_POLICY}">',
            '<meta name="viewport" content="width=device-width"><link rel="icon" href="data:,">',
            f"<title>{self._title}</title>",
            f"<style>{(assets / 'page.css').read_text('utf-8')}</style></head><body>",
            *self._parts,
            f"<footer>Made by nodesim {__version__}</footer>",
            f"<script>{get_plotlyjs()}</script>",
            f"<script>{(assets / 'page.js').read_text('utf-8')}</script></body></html>",
        )
        return "\n".join(lines).encode()


def _render_cell(cell: str | StatusCell) -> str:
    if isinstance(cell, StatusCell):
        return f'<td class="{"pass" if cell.passed else "fail"}">{escape(cell.text)}</td>'
    return f"<td>{escape(cell)}</td>"


def _render_figure(figure: Figure, *, wide: bool) -> str:
    write_csv(figure.data, csv := io.BytesIO())
    name = re.sub(r"\W+", "-", figure.title.lower()).strip("-")
    # This escapes < and >, so that no text can end the script element.
    content = to_json_plotly({"spec": figure.spec, "csv": csv.getvalue().decode(), "name": name})
    return (
        f'<figure class="{"wide" if wide or "grid" in figure.layout else ""}">'
        f"<figcaption><b>{escape(figure.title)}</b>"
        '<button class="save-svg">Save SVG</button><button class="save-csv">Save CSV</button>'
        f'</figcaption><p class="note">{escape(figure.caption)}</p><div class="plot"></div>'
        f'<script type="application/json">{content}</script></figure>'
    )
