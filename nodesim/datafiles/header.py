"""Locate a table's header row, and map its headings to columns."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from nodesim.datafiles.columns import (
    DATES_ONLY,
    KNOWN_HEADINGS,
    Column,
    normalize_heading,
    split_unit,
    suggest_heading,
)
from nodesim.errors import InputError

DELIMITERS = ",;\t| "
MAX_HEADER_CHARACTERS = 20_000


@dataclass(frozen=True)
class Header:
    line: int
    delimiter: str
    cells: list[str]
    headings: list[str]  # normalized, and renamed

    def find_indices(self, column: Column) -> list[int]:
        matching_indices = [
            i for i, heading in enumerate(self.headings) if heading in column.divisors
        ]
        with_unit = [i for i in matching_indices if column.divisors[self.headings[i]] != DATES_ONLY]
        return with_unit or matching_indices

    def find_candidate(self, column: Column) -> tuple[str, str] | None:
        """Return an unmapped cell that resembles `column`, and the heading that fits its unit."""
        for cell, heading in zip(self.cells, self.headings, strict=True):
            if heading not in KNOWN_HEADINGS and (suggestion := suggest_heading(column, cell)):
                return cell.strip(), suggestion
        return None

    def format_hint(self, columns: Sequence[Column]) -> str:
        """Return the `--columns` option that maps `columns`, each in its heading's own unit."""
        pairs: list[str] = []
        alternatives: list[str] = []
        for column in columns:
            cell, heading = self.find_candidate(column) or ("YOUR_NAME", column.name)
            pairs.append(f"{heading}={cell if cell.isidentifier() else normalize_heading(cell)}")
            units = [name for name, divisor in column.divisors.items() if divisor != DATES_ONLY]
            if len(units) > 1 and split_unit(cell)[1] != split_unit(heading)[1]:
                alternatives += (f"_{split_unit(name)[1]}" for name in units[1:])
        suffixes = ", ".join(dict.fromkeys(alternatives))
        unit_hint = f" (for another unit, change the suffix: {suffixes})" if suffixes else ""
        return f"--columns {','.join(pairs)}{unit_hint}"


def split_line(line: str, delimiter: str) -> list[str]:
    text = line[:MAX_HEADER_CHARACTERS].rstrip("\n")
    if delimiter == " ":
        text = text.expandtabs(1).strip()
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def find_header(
    path: Path, leading_lines: list[str], required: Sequence[Column], renames: Mapping[str, str]
) -> Header:
    best_header, best_missing = None, list(required)
    # A comment that lists the columns is the header only if there is no other.
    for line_number, line in sorted(
        enumerate(leading_lines, 1), key=lambda item: item[1].startswith("#")
    ):
        for delimiter in DELIMITERS:
            names = split_line(line, delimiter)
            if delimiter == " " and names[:1] in (["#"], ["%"]):
                # A comment marker, as `numpy.savetxt` writes it, unless rows have a cell under it.
                cell_counts = [len(split_line(row, " ")) for row in leading_lines[line_number:]]
                names = names[cell_counts.count(len(names)) <= cell_counts.count(len(names) - 1) :]
            normalized_names = [normalize_heading(name) for name in names]
            # Ignore a standard heading that --columns has mapped to another column.
            mapped_headings = {renames[name] for name in normalized_names if name in renames}
            headings = [
                renames.get(name, "" if name in mapped_headings else name)
                for name in normalized_names
            ]
            header = Header(line_number, delimiter, names, headings)
            missing = [column for column in required if not header.find_indices(column)]
            if not missing:
                return header
            if len(missing) < len(best_missing):
                best_header, best_missing = header, missing
    missing_names = ", ".join(column.name for column in best_missing)
    if best_header is None:
        first_line = leading_lines[0] if leading_lines else ""
        cells_by_delimiter = {
            delimiter: split_line(first_line, delimiter) for delimiter in DELIMITERS
        }
        names = next((cells for cells in cells_by_delimiter.values() if len(cells) > 1), [])
        hint = Header(1, "", names, names).format_hint(best_missing)
        excerpt = f" It begins {first_line.strip()[:60]!r}." if leading_lines else ""
        raise InputError(
            f"{path}, line 1: no header row with {missing_names}.{excerpt} "
            f"Rename the columns, or map them: {hint}."
        )
    cell_list = ", ".join(repr(name[:30]) for name in best_header.cells[:12])
    raise InputError(
        f"{path}, line {best_header.line}: the header has {cell_list}, but no {missing_names}. "
        f"Rename the columns, or map them: {best_header.format_hint(best_missing)}."
    )


def find_column_indices(path: Path, header: Header, columns: Sequence[Column]) -> dict[str, int]:
    indices = {}
    for column in columns:
        matching_indices = header.find_indices(column)
        exact_indices = [i for i in matching_indices if header.headings[i] == column.name]
        if len(exact_indices or matching_indices) > 1:
            names = " and ".join(repr(header.cells[i]) for i in matching_indices)
            raise InputError(
                f"{path}, line {header.line}: {names} could each be {column.name}. Keep one."
            )
        if matching_indices:
            indices[column.name] = (exact_indices or matching_indices)[0]
    return indices
