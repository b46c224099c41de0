"""Split a table's body into cells, and record the rows whose cell count is wrong."""

import csv
from array import array
from collections.abc import Iterable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nodesim.datafiles.cells import StringArray
from nodesim.datafiles.header import Header
from nodesim.errors import InputError

CELLS_PER_BATCH = 200_000


@dataclass(frozen=True)
class Rows:
    grid: StringArray  # the selected cells of each row
    lines: NDArray[np.int64]
    long_lines: list[int]  # with more cells than the header
    short_lines: list[int]


def read_rows(path: Path, body: Iterable[str], header: Header, indices: list[int]) -> Rows:
    """Read the cells at `indices` from each row of `body`."""
    if header.delimiter == " ":
        body = (line.expandtabs(1).strip() + "\n" for line in body)
    reader = csv.reader(body, delimiter=header.delimiter, skipinitialspace=True)
    header_cells, column_count, select_cells = header.cells, len(header.cells), itemgetter(*indices)
    batches: list[StringArray] = []
    batch: list[str] = []
    lines, long_lines, short_lines = array("q"), [], []
    line = 0  # counted from the header
    try:
        for row in reader:
            line += 1
            if line != reader.line_num:
                _check_multiline_row(path, header, row, line, max(indices))
                line = reader.line_num
            if len(row) != column_count or not row[0] or row[0][0] == "#":
                if not "".join(row).strip() or _is_comment(row, column_count):
                    continue
                if "".join(row[column_count:]).strip():
                    long_lines.append(header.line + line)
                elif len(row) < column_count:
                    short_lines.append(header.line + line)
                    row += [""] * (column_count - len(row))
            elif row == header_cells:  # concatenated logs
                continue
            batch += select_cells(row)
            lines.append(line)
            if len(batch) >= CELLS_PER_BATCH:
                batches.append(_pack_cells(batch))
                batch = []
    except csv.Error as error:
        raise InputError(
            f"{path}, line {header.line + line + 1}: {error}. Check for an unclosed quote."
        ) from None
    grid = np.concatenate([*batches, _pack_cells(batch)]).reshape(-1, len(indices))
    return Rows(grid, header.line + np.array(lines, dtype=np.int64), long_lines, short_lines)


def _check_multiline_row(
    path: Path, header: Header, row: list[str], line: int, last_index: int
) -> None:
    """Reject a quoted cell that contains other rows. A multi-line note is valid."""
    first_line, *continuation_lines = header.delimiter.join(row).split("\n")
    row_count = sum(text.count(header.delimiter) >= last_index for text in continuation_lines)
    row_count += first_line.count(header.delimiter) >= last_index or first_line.startswith("#")
    if row_count > 1:
        raise InputError(
            f'{path}, line {header.line + line}: a quote (") is not closed on this line, so the '
            "following rows would be read as one cell. Close or delete the quote."
        )


def _is_comment(row: list[str], column_count: int) -> bool:
    """Return whether `row` is a comment. A full row that starts with # is data, such as id #1."""
    if not row[0].startswith("#"):
        return False
    return len(row) != column_count or not all(row) or row[0][1:2] in ("", " ")


def _pack_cells(batch: list[str]) -> StringArray:
    return np.strings.strip(np.array(batch, dtype=np.dtypes.StringDType()))
