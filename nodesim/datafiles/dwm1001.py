"""Parse the `les` and `lec` output of a DWM1001's shell."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nodesim.datafiles.columns import FROM, RANGE, TIME, TO
from nodesim.datafiles.line_times import find_timestamp, resolve_times
from nodesim.datafiles.positions import PositionTable
from nodesim.datafiles.table import MAX_HEADER_SEARCH_LINES, SkippedRows, TextTable, open_text_file
from nodesim.errors import InputError

TAG_ID = "T"  # the shell does not print the id of the tag that it runs on
MAX_CORRUPT_REPEATS = 2  # an anchor position that repeats more often is not a transmission error
_SEPARATOR = r'"?[,;\t] ?"?'  # a comma, or the delimiter that a spreadsheet replaced it with
# Patterns match upper-case text. Each starts with a literal, which `re` searches for quickly.
LES_START_PATTERN = re.compile(r"\[(?<=\b([0-9A-F]{4})\[)")
LEC_START_PATTERN = re.compile(r"AN(?<!\wAN)\d+\b")
ROUND_START_PATTERN = re.compile(rf"DIST{_SEPARATOR}(\d\d?)\b")
ROUND_CONTENT_PATTERN = re.compile(r"\b(?:[0-9A-F]{4}\[|AN\d+\b|LE_US=|EST\[)")
ANSI_ESCAPE_PATTERN = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")

type Position = tuple[float, ...]


class RangeEntry(NamedTuple):
    line: int
    round_index: int
    anchor_id: str
    position_m: Position
    range_text: str


@dataclass
class SerialCapture:
    entries: list[RangeEntry] = field(default_factory=list)
    timestamps: list[tuple[str, str] | None] = field(default_factory=list)  # by round
    skipped_lines: defaultdict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    positions_m: dict[tuple[str, str, str], Position] = field(default_factory=dict)  # by text

    def add_line(self, line_number: int, line: str) -> None:
        line = _normalize_line(line)
        starts = [match.start() for match in ROUND_START_PATTERN.finditer(line)]
        first_content_match = ROUND_CONTENT_PATTERN.search(
            line, 0, starts[0] if starts else len(line)
        )
        if not (starts or first_content_match):
            if line.strip():
                self.skipped_lines["no ranges"].append(line_number)
            return
        prefix = line[: first_content_match.start() if first_content_match else starts[0]]
        timestamp = find_timestamp(prefix) if prefix else None
        # If a line break was lost, a line holds several rounds.
        for start, end in zip([0, *starts[1:]], [*starts[1:], len(line)], strict=True):
            self._add_round(line_number, line[start:end])
            self.timestamps.append(timestamp)

    def _add_round(self, line_number: int, text: str) -> None:
        matches = _find_entries(text)
        declared_count_match = ROUND_START_PATTERN.search(text)
        expected_count = max(
            len(LES_START_PATTERN.findall(text)) + len(LEC_START_PATTERN.findall(text)),
            text.count("]="),
            int(declared_count_match[1]) if declared_count_match else 0,
        )
        if not expected_count:
            self.skipped_lines["no ranges"].append(line_number)
        elif expected_count > len(matches):
            self.skipped_lines["a damaged range"] += [line_number] * (expected_count - len(matches))
        for anchor_id, x, y, z, range_text in matches:
            if (position_m := self.positions_m.get((x, y, z))) is None:
                position_m = self.positions_m[x, y, z] = (float(x), float(y), float(z))
            self.entries.append(
                RangeEntry(line_number, len(self.timestamps), anchor_id, position_m, range_text)
            )

    def skip_entries(self, is_skipped: list[bool], cause: str) -> None:
        if not any(is_skipped):
            return
        pairs = list(zip(self.entries, is_skipped, strict=True))
        self.skipped_lines[cause] += (entry.line for entry, flag in pairs if flag)
        self.entries = [entry for entry, flag in pairs if not flag]


def _compile_entry_patterns(separator: str, decimal_marks: str) -> list[re.Pattern[str]]:
    """Return the `les` and the `lec` pattern, which capture an id, x, y, z and a range."""
    number = rf"(-?\d{{1,8}}(?:[{decimal_marks}]\d+)?)"
    point, distance = separator.join([number] * 3), rf"{number}(?![\w\[.]|[{decimal_marks}]\d)"
    patterns = [
        rf"{LES_START_PATTERN.pattern}{point}\]={distance}",
        separator.join([LEC_START_PATTERN.pattern, "([0-9A-F]{4})", point, distance]),
    ]
    return [re.compile(pattern) for pattern in patterns]


COMMA_PATTERNS = _compile_entry_patterns(r'"?, ?"?', ".")
SPREADSHEET_PATTERNS = _compile_entry_patterns(r'"?[;\t] ?"?', ".,")


def is_shell_log(path: Path) -> bool:
    with open_text_file(path, errors="replace") as stream:
        lines = islice(stream, MAX_HEADER_SEARCH_LINES)
        return any(_find_entries(_normalize_line(line)) for line in lines)


def read_shell_log(path: Path, rate_hz: float | None) -> tuple[TextTable, PositionTable]:
    capture = SerialCapture()
    with open_text_file(path, errors="replace") as stream:  # noise on a serial line is not UTF-8
        for line_number, line in enumerate(stream, start=1):
            capture.add_line(line_number, line)
    _skip_truncated_ranges(capture)
    anchors_m = _resolve_anchors(path, capture)
    times, notes = resolve_times(capture.timestamps, rate_hz)

    rows = [
        (times[entry.round_index], TAG_ID, entry.anchor_id, entry.range_text)
        for entry in capture.entries
    ]
    grid = np.array(rows, dtype=np.dtypes.StringDType()).reshape(-1, 4)
    texts = {column.name: grid[:, i] for i, column in enumerate((TIME, FROM, TO, RANGE))}
    lines = np.array([entry.line for entry in capture.entries], dtype=np.int64)
    table = TextTable(path, texts, dict.fromkeys(texts, 1), lines, allow_skipping=True)
    table.notes += (f"{path}: {note}" for note in notes)
    table.skipped += (
        SkippedRows(str(path), cause, len(numbers), min(numbers))
        for cause, numbers in capture.skipped_lines.items()
        if numbers
    )
    tracks = {name: np.array([[0.0, *position_m]]) for name, position_m in anchors_m.items()}
    return table, PositionTable(tracks, {}, has_times=False)


def _normalize_line(line: str) -> str:
    return ANSI_ESCAPE_PATTERN.sub("", line).upper()


def _find_entries(text: str) -> list[tuple[str, ...]]:
    """Return each entry's id, x, y, z and range, with decimal points."""
    entries = [entry for pattern in COMMA_PATTERNS for entry in pattern.findall(text)]
    return entries or [
        tuple(cell.replace(",", ".") for cell in entry)
        for pattern in SPREADSHEET_PATTERNS
        for entry in pattern.findall(text)
    ]


def _skip_truncated_ranges(capture: SerialCapture) -> None:
    """Skip ranges with too few decimals, unless a spreadsheet has trimmed trailing zeros."""
    fractions = [entry.range_text.partition(".")[2] for entry in capture.entries]
    coordinates = {text.partition(".")[2] for texts in capture.positions_m for text in texts}
    if any(fraction.endswith("0") for fraction in {*fractions, *coordinates}):
        ((decimal_count, _),) = Counter(map(len, fractions)).most_common(1)
        is_truncated = [len(fraction) < decimal_count for fraction in fractions]
        capture.skip_entries(is_truncated, "a truncated range")


def _resolve_anchors(path: Path, capture: SerialCapture) -> dict[str, Position]:
    """Return each anchor's position, and skip the entries with a corrupt id or position."""
    counts = Counter((entry.anchor_id, entry.position_m) for entry in capture.entries)
    frequent = [key for key, count in counts.items() if count > MAX_CORRUPT_REPEATS]
    frequent_ids = {anchor_id for anchor_id, _ in frequent}
    # Anchors that were never configured share the origin, so it does not identify one.
    frequent_positions_m = {position_m for _, position_m in frequent if any(position_m)}
    corrupt = {
        (anchor_id, position_m)
        for (anchor_id, position_m), count in counts.items()
        if count <= MAX_CORRUPT_REPEATS
        and (anchor_id in frequent_ids or position_m in frequent_positions_m)
    }
    # The same error can recur in a long log, but not in consecutive entries of its anchor.
    by_anchor = defaultdict(list)
    for entry in capture.entries:
        by_anchor[entry.anchor_id].append(entry.position_m)
    for anchor_id, positions_m in by_anchor.items():
        runs = [(position_m, len(list(run))) for position_m, run in groupby(positions_m)]
        if stable_m := {position_m for position_m, size in runs if size > MAX_CORRUPT_REPEATS}:
            corrupt |= {(anchor_id, other_m) for other_m, _ in runs if other_m not in stable_m}
    capture.skip_entries(
        [(entry.anchor_id, entry.position_m) in corrupt for entry in capture.entries],
        "a corrupt anchor id or position",
    )

    anchors_m: dict[str, Position] = {}
    for entry in capture.entries:
        if anchors_m.setdefault(entry.anchor_id, entry.position_m) != entry.position_m:
            raise InputError(
                f"{path}, line {entry.line}: anchor {entry.anchor_id} has moved since the log "
                "began. Split the log at that line."
            )
    return anchors_m
