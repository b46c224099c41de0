"""The reader for users' tables. It detects the header and delimiter from the column names."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np
from numpy.typing import NDArray

from nodesim.datafiles import cells
from nodesim.datafiles.cells import FloatArray, StringArray
from nodesim.datafiles.columns import (
    DATES_ONLY,
    KNOWN_HEADINGS,
    TIME,
    Column,
    build_heading_map,
    normalize_heading,
)
from nodesim.datafiles.header import Header, find_column_indices, find_header, split_line
from nodesim.datafiles.rows import Rows, read_rows
from nodesim.errors import InputError

MAX_FILE_BYTES = 500_000_000
MAX_HEADER_SEARCH_LINES = 200
# Above this fraction, malformed rows indicate a misparsed file rather than logger glitches.
MAX_MALFORMED_FRACTION = 0.01
MAX_HEADER_CANDIDATES = 100_000  # more unreadable cells than this exceed MAX_MALFORMED_FRACTION
NULL_TOKENS = frozenset(
    {"", "-", "--", "?", "na", "n/a", "#n/a", "nan", "-nan", "null", "none", "inf", "-inf"}
)
TOTAL_ROW_LABELS = frozenset({"total", "totals", "sum", "average", "mean"})
# Needs no escaping in HTML, a terminal, a spreadsheet cell or a file name.
SAFE_ID_PATTERN = re.compile(r"\w[\w .:-]{0,63}")


@dataclass(frozen=True)
class SkippedRows:
    """The rows of one file that were skipped for one cause."""

    file: str
    cause: str
    rows: int
    first_line: int

    def __str__(self) -> str:
        rows = "1 row" if self.rows == 1 else f"{self.rows} rows"
        return f"{self.file}: skipped {rows} with {self.cause}, from line {self.first_line}"


@dataclass
class TextTable:
    """Text columns. Parsing a column marks its invalid rows; `get_valid_rows` returns the rest."""

    path: Path
    texts: dict[str, StringArray]  # by column name
    divisors: dict[str, int]
    line_numbers: NDArray[np.int64]
    allow_skipping: bool
    header: Header | None = None
    skipped: list[SkippedRows] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    has_dates: bool = False  # the times were dates or times of day, and are now seconds

    def __post_init__(self) -> None:
        self._is_valid = np.ones(len(self.line_numbers), dtype=bool)

    def __contains__(self, column: Column) -> bool:
        return column.name in self.texts and bool((self.texts[column.name] != "").any())

    @property
    def file_headings(self) -> frozenset[str]:
        return frozenset(map(normalize_heading, self.header.cells if self.header else ()))

    def check_unmapped(self, column: Column) -> None:
        """Reject a file that lacks the optional `column`, but has a heading that resembles it."""
        if column.name in self.texts or not self.header:
            return
        if candidate := self.header.find_candidate(column):
            raise InputError(
                f"{self.path}, line {self.header.line}: column {candidate[0]!r} is not read, but "
                f"seems to be {column.name}. Rename it, or map it: "
                f"{self.header.format_hint([column])}. Otherwise, delete the column."
            )

    def create_error(self, row: int, reason: str) -> InputError:
        return InputError(f"{self.path}, line {self.line_numbers[row]}: {reason}.")

    def reject_rows(
        self, rows: NDArray[np.bool_], cause: str, malformed_reason: str | None = None
    ) -> None:
        """Exclude `rows`, or raise InputError if skipping is not allowed.

        With `malformed_reason`, at most MAX_MALFORMED_FRACTION of the rows may be excluded.
        """
        indices = np.flatnonzero(rows & self._is_valid)
        if not len(indices):
            return
        if not self.allow_skipping or (
            malformed_reason and len(indices) > MAX_MALFORMED_FRACTION * len(self.line_numbers)
        ):
            raise self.create_error(
                indices[0], malformed_reason or f"the row has {cause}. Correct or delete it"
            )
        self.exclude_rows(rows, cause)

    def exclude_rows(self, rows: NDArray[np.bool_], cause: str) -> None:
        indices = np.flatnonzero(rows & self._is_valid)
        if not len(indices):
            return
        self.skipped.append(
            SkippedRows(str(self.path), cause, len(indices), int(self.line_numbers[indices[0]]))
        )
        self._is_valid[indices] = False

    def parse_numbers(
        self, column: Column, limit: float = np.inf, required: bool = True
    ) -> FloatArray:
        """Parse `column` into its standard unit.

        Unless `required`, empty cells are valid and become NaN.
        """
        texts, divisor = self.texts[column.name], self.divisors[column.name]
        try:
            if column is TIME and cells.has_dates(texts):
                self.has_dates = True
                values = cells.parse_dates(texts)
            elif column is TIME and cells.has_times_of_day(texts):
                self.has_dates = True
                values = cells.parse_times_of_day(texts)
            elif divisor == DATES_ONLY:
                raise cells.AmbiguousCellError(
                    0,
                    "is not a date such as 2025-01-31T14:05:12.5, and the heading has no unit. "
                    "Use that format, or name the column time_s, time_ms, time_us or time_ns",
                )
            else:
                heading = next(name for name, entry in column.divisors.items() if entry == divisor)
                texts = cells.remove_unit(texts, heading.partition("_")[2])
                values = cells.parse_numbers(texts, expect_thousands=divisor > 1) / divisor
        except cells.AmbiguousCellError as error:
            raise self.create_error(
                error.row, f"{self._format_cell(column, error.row)} {error}"
            ) from None

        is_unparsed = ~np.isfinite(values)
        is_empty = np.zeros_like(is_unparsed)
        is_empty[is_unparsed] = [cell.casefold() in NULL_TOKENS for cell in texts[is_unparsed]]
        self._check_repeated_headers(column, is_unparsed & ~is_empty)
        if required:
            self.reject_rows(is_empty, f"no {column.name}")
        example = "12.5 or 2025-01-31T14:05:12.5" if column is TIME else "12.5"
        self._reject_malformed_rows(
            column, is_unparsed & ~is_empty, f"is not a value such as {example}"
        )
        self._reject_malformed_rows(
            column, ~is_unparsed & (abs(values) > limit), f"exceeds the limit of {limit:g}"
        )
        return np.where(is_unparsed, np.nan, values)

    def encode_ids(self, column: Column, index_by_id: dict[str, int]) -> NDArray[np.int64]:
        """Return each row's index in `index_by_id`, adding new ids to it."""
        texts = self.texts[column.name]
        names = texts.tolist()
        for name in dict.fromkeys(names):
            index_by_id.setdefault(name, len(index_by_id))
        indices = np.fromiter(map(index_by_id.__getitem__, names), np.int64, len(names))
        self.reject_rows(texts == "", f"no {column.name}")
        is_unsafe = np.array(
            [not SAFE_ID_PATTERN.fullmatch(name) for name in index_by_id], dtype=bool
        )
        reason = "is not an id: up to 64 letters, digits, spaces and _.:-, a letter or digit first"
        self._reject_malformed_rows(column, is_unsafe[indices], reason)
        return indices

    def get_valid_rows(self) -> NDArray[np.int64]:
        """Return the indices of the rows that are valid in every parsed column."""
        if not self._is_valid.any():
            causes = "".join(f"; {entry.rows} with {entry.cause}" for entry in self.skipped)
            raise InputError(f"{self.path}: no usable rows under the header{causes}.")
        return np.flatnonzero(self._is_valid)

    def _check_repeated_headers(self, column: Column, is_unreadable: NDArray[np.bool_]) -> None:
        """Reject concatenated files whose columns differ in order or unit."""
        if not self.header:
            return
        heading = normalize_heading(self.header.cells[self.header.find_indices(column)[0]])
        known_headings = (KNOWN_HEADINGS | self.file_headings) - {""}
        is_repeated = np.zeros_like(is_unreadable)
        texts = self.texts[column.name]
        for row in np.flatnonzero(is_unreadable)[:MAX_HEADER_CANDIDATES].tolist():
            if (cell := normalize_heading(texts[row])) == heading:
                is_repeated[row] = True
            elif cell in known_headings:
                raise self.create_error(
                    row,
                    f"a second header has {texts[row]!r} where line {self.header.line} has "
                    f"{heading!r}. Split the file there",
                )
        self.exclude_rows(is_repeated, "a repeated header")

    def _reject_malformed_rows(self, column: Column, rows: NDArray[np.bool_], reason: str) -> None:
        if (rows := rows & self._is_valid).any():
            quoted = self._format_cell(column, int(rows.argmax()))
            self.reject_rows(rows, f"an unreadable {column.name}", f"{quoted} {reason}")

    def _format_cell(self, column: Column, row: int) -> str:
        return f"{column.name} {self.texts[column.name][row][:70]!r}"


@contextmanager
def open_text_file(path: Path, errors: str = "strict") -> Iterator[TextIO]:
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(
                f"{path}: is larger than the limit of {MAX_FILE_BYTES // 10**6} MB. Split it."
            )
        if not path.is_file():  # a pipe could not be read twice
            raise InputError(f"{path}: is not a regular file. Specify a table saved on disk.")
        with path.open(encoding="utf-8-sig", errors=errors) as stream:
            yield stream
    except OSError as error:
        raise InputError(f"{path}: cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path}: is not UTF-8 text. Save it as 'CSV UTF-8'.") from None


def read_table(
    path: Path,
    required: Sequence[Column],
    optional: Sequence[Column] = (),
    columns: Mapping[str, str] | None = None,
    allow_skipping: bool = True,
) -> TextTable:
    """Read the `required` and `optional` columns of `path`.

    `columns` pairs standard headings with the file's headings.
    """
    with open_text_file(path) as stream:
        leading_lines = list(islice(stream, MAX_HEADER_SEARCH_LINES))
        header = find_header(path, leading_lines, required, build_heading_map(columns or {}))
        column_indices = find_column_indices(path, header, [*required, *optional])
        rows = read_rows(
            path, chain(leading_lines[header.line :], stream), header, list(column_indices.values())
        )
    cell_matrix, line_numbers = rows.grid, rows.lines
    if not len(line_numbers):
        raise InputError(f"{path}, line {header.line}: there are no rows under the header.")
    by_name = {column.name: column for column in (*required, *optional)}
    table = TextTable(
        path,
        texts={name: cell_matrix[:, i] for i, name in enumerate(column_indices)},
        divisors={
            name: by_name[name].divisors[header.headings[i]] for name, i in column_indices.items()
        },
        line_numbers=line_numbers,
        allow_skipping=allow_skipping,
        header=header,
    )
    numeric_indices = [
        column_indices[column.name] for column in required if len(column.divisors) > 1
    ]
    _report_rows_above_header(table, header, leading_lines, numeric_indices)
    if any(_has_totals_label(texts) for texts in table.texts.values()):
        table.exclude_rows(line_numbers == line_numbers[-1], "totals")
    units = [
        header.headings[column_index].partition("_")[2] for column_index in column_indices.values()
    ]
    if [normalize_heading(cell) for cell in cell_matrix[0]] == units:
        table.exclude_rows(line_numbers == line_numbers[0], "units")
    table.reject_rows(
        np.isin(line_numbers, rows.long_lines),
        "more cells than the header",
        "the row has more cells than the header. With decimal commas, separate cells with ';'",
    )
    if rows.short_lines and _are_short_rows_ambiguous(
        header, leading_lines, rows, max(column_indices.values())
    ):
        table.reject_rows(np.isin(line_numbers, rows.short_lines), "fewer cells than the header")
    return table


def _report_rows_above_header(
    table: TextTable, header: Header, leading_lines: list[str], numeric_indices: list[int]
) -> None:
    """Count data rows above the header, as when a capture starts before the logger does."""
    line_numbers = [
        line_number
        for line_number, line in enumerate(leading_lines[: header.line - 1], start=1)
        if len(row := split_line(line, header.delimiter)) == len(header.cells)
        and all(cells.is_value(row[index]) for index in numeric_indices)
    ]
    if line_numbers and not table.allow_skipping:
        raise InputError(
            f"{table.path}, line {line_numbers[0]}: a data row is above the header on line "
            f"{header.line}. Move the header to the top."
        )
    if line_numbers:
        table.skipped.append(
            SkippedRows(str(table.path), "no header above", len(line_numbers), line_numbers[0])
        )


def _are_short_rows_ambiguous(
    header: Header, leading_lines: list[str], rows: Rows, last_index: int
) -> bool:
    """Return whether a short row may lack any cell, rather than only trailing empty cells."""
    if header.delimiter == " ":  # an empty cell leaves no delimiter
        return True
    column_count = len(header.cells)
    if last_index == column_count - 1 or len(rows.short_lines) >= len(rows.lines) / 2:
        return False
    # A logger always writes a numeric column, whereas a note is often omitted.
    samples = (split_line(line, header.delimiter) for line in leading_lines[header.line :])
    return all(cells.is_value(row[-1]) for row in samples if len(row) == column_count)


def _has_totals_label(texts: StringArray) -> bool:
    """Return whether the last cell, and no other, is a spreadsheet label for a totals row."""
    return normalize_heading(texts[-1]) in TOTAL_ROW_LABELS and not (texts[:-1] == texts[-1]).any()
