"""Parsing of text columns into numbers or times. An unparsable cell becomes NaN."""

import math
import re
from datetime import UTC, datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

type StringArray = NDArray[Any]  # dtype is NumPy's variable-width StringDType
type FloatArray = NDArray[np.float64]

# 1,234 and 1.234 are each a decimal fraction in one locale and 1234 in another.
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")
GROUPED_NUMBER_PATTERN = re.compile(
    r"([+-]?[1-9]\d{0,2}([., '])\d{3}(?:\2\d{3})*)(?:(?!\2)([.,])(\d*))?"
)
UNICODE_TO_ASCII = str.maketrans("\u2212\u00a0\u202f\u2009\u2019", "-   '")
ISO_DATE_PATTERN = re.compile(r"\d{4}[-/]\d\d[-/]\d\d")
TIME_OF_DAY_PATTERN = re.compile(
    r"([01]?\d|2[0-3]):([0-5]\d):([0-5]\d)(?:[.,:](\d+))?(?:\s?([AP])M)?", re.IGNORECASE
)
SECONDS_PER_DAY = 86_400


class AmbiguousCellError(Exception):
    def __init__(self, row: int, reason: str) -> None:
        super().__init__(reason)
        self.row = row


def parse_numbers(cells: StringArray, expect_thousands: bool) -> FloatArray:
    """Parse `cells` with either decimal separator, with or without digit grouping.

    Set `expect_thousands` for units such as millimetres, where 4,485 is as likely to be an integer
    as a decimal fraction.
    """
    has_separator = {separator: np.strings.find(cells, separator) >= 0 for separator in ".,"}
    has_points, has_commas = has_separator["."].any(), has_separator[","].any()
    # In a column that also has 999, the cell 1,000 is more probably 1000 than 1.0.
    cells_without_separator = cells[np.flatnonzero(~(has_separator["."] | has_separator[","]))]
    has_hundreds = (
        np.strings.isdigit(cells_without_separator)
        & (np.strings.str_len(cells_without_separator) == 3)
    ).any()
    if expect_thousands or has_hundreds or (has_points and has_commas):
        _reject_ambiguous_separators(cells, has_separator)
    try:
        return (np.strings.replace(cells, ",", ".") if has_commas else cells).astype(np.float64)
    except ValueError:
        return np.fromiter(map(_parse_number, cells), np.float64, len(cells))


def _reject_ambiguous_separators(
    cells: StringArray, has_separator: dict[str, NDArray[np.bool_]]
) -> None:
    """Raise AmbiguousCellError if a separator in `cells` could be a decimal or a thousands
    separator.

    It is a decimal separator if some cell of the column has no other interpretation.
    """
    for separator, other_separator in (".,", ",."):
        rows = np.flatnonzero(has_separator[separator] & ~has_separator[other_separator])
        if any(_has_unambiguous_decimal_separator(cell) for cell in cells[rows]):
            continue
        for row in rows:
            if AMBIGUOUS_NUMBER_PATTERN.fullmatch(cells[row]):
                raise AmbiguousCellError(
                    int(row),
                    f"could be {cells[row].replace(',', '.')} or "
                    f"{cells[row].replace(separator, '')}. Save the column without thousands "
                    "separators, and with one decimal separator",
                )


def _has_unambiguous_decimal_separator(cell: str) -> bool:
    grouped_match = GROUPED_NUMBER_PATTERN.fullmatch(cell.translate(UNICODE_TO_ASCII))
    return bool(grouped_match[3]) if grouped_match else not math.isnan(_parse_number(cell))


def _parse_number(cell: str) -> float:
    try:
        return float(cell.replace(",", "."))
    except ValueError:
        normalized = cell.translate(UNICODE_TO_ASCII)
    if not AMBIGUOUS_NUMBER_PATTERN.fullmatch(normalized) and (
        grouped_match := GROUPED_NUMBER_PATTERN.fullmatch(normalized)
    ):
        return float(f"{grouped_match[1].replace(grouped_match[2], '')}.{grouped_match[4] or 0}")
    return math.nan if normalized == cell else _parse_number(normalized)


def remove_unit(cells: StringArray, unit: str) -> StringArray:
    """Strip `unit` from cells such as `4.25 m`. Any other unit leaves its cell unparsable."""
    if not any(cell.endswith(unit) for cell in cells[:100]):
        return cells
    pattern = re.compile(rf"(?<=\d)\s*{unit}$")
    return np.array([pattern.sub("", cell) for cell in cells], dtype=cells.dtype)


def is_value(cell: str) -> bool:
    """Return whether `cell` is a number, a date or a time of day."""
    cell = cell.strip()
    return math.isfinite(_parse_number(cell)) or bool(
        ISO_DATE_PATTERN.match(cell) or TIME_OF_DAY_PATTERN.match(cell)
    )


def has_dates(cells: StringArray) -> bool:
    return any(ISO_DATE_PATTERN.match(cell) for cell in cells[:100])


def has_times_of_day(cells: StringArray) -> bool:
    return (
        sum(bool(TIME_OF_DAY_PATTERN.fullmatch(cell)) for cell in cells[:100])
        > len(cells[:100]) / 2
    )


def parse_times_of_day(cells: StringArray) -> FloatArray:
    """Return seconds since the first midnight. A decrease of over 12 hours is the next day."""
    seconds = np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        if match := TIME_OF_DAY_PATTERN.fullmatch(cell):
            hour, minute, second, fraction, half_day = match.groups()
            hours = int(hour) % 12 + 12 * (half_day in "Pp") if half_day else int(hour)
            seconds[row] = 3600 * hours + 60 * int(minute) + float(f"{second}.{fraction or 0}")
    is_valid = ~np.isnan(seconds)
    day_steps = -np.rint(np.diff(seconds[is_valid]) / SECONDS_PER_DAY)
    days = np.r_[0, np.cumsum(day_steps)]
    seconds[is_valid] += SECONDS_PER_DAY * (days - days.min())
    return seconds


def parse_dates(cells: StringArray) -> FloatArray:
    """Parse ISO 8601 `cells` into Unix time in seconds. The default time zone is UTC."""
    seconds = np.full(len(cells), np.nan)
    has_time_zone = None
    for row, cell in enumerate(cells):
        try:
            timestamp = datetime.fromisoformat(cell.replace("/", "-"))
        except ValueError:
            continue
        if has_time_zone is None:
            has_time_zone = timestamp.tzinfo is not None
        if has_time_zone != (timestamp.tzinfo is not None):
            raise AmbiguousCellError(
                row, "mixes times with and without a time zone. Specify it in every row or in none"
            )
        seconds[row] = (timestamp if has_time_zone else timestamp.replace(tzinfo=UTC)).timestamp()
    return seconds
