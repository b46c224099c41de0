"""Readers for range logs: tables, and the `les` and `lec` output of the DWM1001 shell."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import SEEK_END, PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from nodesim.datafiles.cells import FloatArray
from nodesim.datafiles.columns import DOPPLER, FROM, RANGE, TIME, TO
from nodesim.datafiles.dwm1001 import is_shell_log, read_shell_log
from nodesim.datafiles.positions import PositionTable
from nodesim.datafiles.table import SkippedRows, TextTable, read_table
from nodesim.datafiles.time_order import check_time_order

MAX_RANGE_M = 2e6  # fits in a 32-bit count of millimetres
# Device sentinels for "no measurement", in the column's unit. The last four are integer limits.
SENTINEL_RANGES = (0, -1, -999, -9999, 2**16 - 1, 2**31 - 1, -(2**31), 2**32 - 1)
MIN_ROWS_FOR_FIXED_FORMAT = 10


@dataclass(frozen=True)
class RangeLog:
    """Measurements in file order."""

    path: Path
    ids: tuple[str, ...]
    line_numbers: NDArray[np.int64]
    time_s: FloatArray
    initiator: NDArray[np.int64]  # indices into `ids`
    responder: NDArray[np.int64]
    range_m: FloatArray
    doppler_hz: FloatArray | None  # NaN for a row without Doppler
    skipped: tuple[SkippedRows, ...]
    anchors: PositionTable | None = None  # set if the log contains anchor positions
    notes: tuple[str, ...] = ()
    file_headings: frozenset[str] = frozenset()


def read_ranges(
    path: str | PathLike[str],
    columns: Mapping[str, str] | None = None,
    rate_hz: float | None = None,
) -> RangeLog:
    """Read `time_s,from,to,range_m[,doppler_hz]`, or a shell log of `rate_hz` lines per second."""
    path = Path(path)
    if is_shell_log(path):
        table, anchors = read_shell_log(path, rate_hz)
    else:
        table, anchors = read_table(path, (TIME, FROM, TO, RANGE), (DOPPLER,), columns), None
        _skip_truncated_last_row(table)
        if rate_hz is not None:
            table.notes.append(f"{path}: has a time column, so --rate-hz is not used")

    index_by_id: dict[str, int] = {}
    range_m, time_s = table.parse_numbers(RANGE), table.parse_numbers(TIME)
    endpoints = np.stack([table.encode_ids(FROM, index_by_id), table.encode_ids(TO, index_by_id)])
    table.reject_rows(endpoints[0] == endpoints[1], "a range from a node to itself")
    sentinels_m = np.array(SENTINEL_RANGES) / table.divisors[RANGE.name]
    for sentinel, sentinel_m in zip(SENTINEL_RANGES, sentinels_m, strict=True):
        table.reject_rows(range_m == sentinel_m, f"a range of {sentinel} (no measurement)")
    table.reject_rows(abs(range_m) > MAX_RANGE_M, f"a range beyond {MAX_RANGE_M / 1000:g} km")
    doppler_hz = table.parse_numbers(DOPPLER, required=False) if DOPPLER in table else None
    rows = table.get_valid_rows()
    check_time_order(table, rows, time_s, endpoints[0] * len(index_by_id) + endpoints[1])
    used_mask = np.bincount(endpoints[:, rows].ravel(), minlength=len(index_by_id)) > 0
    initiator, responder = (np.cumsum(used_mask) - 1)[endpoints[:, rows]]
    return RangeLog(
        path=path,
        ids=tuple(name for name, is_used in zip(index_by_id, used_mask, strict=True) if is_used),
        line_numbers=table.line_numbers[rows],
        time_s=time_s[rows],
        initiator=initiator,
        responder=responder,
        range_m=range_m[rows],
        doppler_hz=None if doppler_hz is None else doppler_hz[rows],
        skipped=tuple(table.skipped),
        anchors=anchors,
        notes=tuple(table.notes),
        file_headings=table.file_headings,
    )


def _skip_truncated_last_row(table: TextTable) -> None:
    """Skip a last range with fewer decimals than all others: the logger stopped mid-line."""
    texts = table.texts[RANGE.name][-1000:].tolist()
    *decimal_counts, last_count = (len(text.replace(",", ".").partition(".")[2]) for text in texts)
    if (
        texts[-1]
        and len(decimal_counts) >= MIN_ROWS_FOR_FIXED_FORMAT
        and last_count < min(decimal_counts) == max(decimal_counts)
        and not _has_final_newline(table.path)
    ):
        table.reject_rows(table.line_numbers == table.line_numbers[-1], "a truncated range")


def _has_final_newline(path: Path) -> bool:
    with path.open("rb") as stream:
        stream.seek(-1, SEEK_END)
        return stream.read() in b"\r\n"
