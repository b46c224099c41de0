"""Assign a time to each line of a serial capture, from a terminal's prefix or a fixed rate."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby

import numpy as np

from nodesim.datafiles import cells

DEFAULT_RATE_HZ = 1.0
# In order of precedence. The fraction may follow a point, a comma or a colon.
TIMESTAMP_PATTERNS = {
    "date": re.compile(
        r"(?<!\d)\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,:]\d+)?(?:Z|[+-]\d\d(?::?\d\d)?)?"
    ),
    "time of day": re.compile(rf"(?<![\d:]){cells.TIME_OF_DAY_PATTERN.pattern}", re.IGNORECASE),
    "seconds": re.compile(r"^[\[( ]*\d+\.\d+"),
}


def find_timestamp(prefix: str) -> tuple[str, str] | None:
    """Return the kind and the text of the timestamp in `prefix`."""
    for kind, pattern in TIMESTAMP_PATTERNS.items():
        if match := pattern.search(prefix):
            text = match[0].lstrip("[( ")
            return kind, re.sub(r"(?<=\d:\d\d:\d\d)[,:]", ".", text, count=1)
    return None


def resolve_times(
    timestamps: Sequence[tuple[str, str] | None], rate_hz: float | None
) -> tuple[list[str], list[str]]:
    """Return a time cell for each line, empty if it has none, and notes on what was assumed."""
    ((kind, _),) = Counter(timestamp and timestamp[0] for timestamp in timestamps).most_common(1)
    notes = []
    if kind is None or (rate_hz is not None and kind != "date"):
        if rate_hz is None:
            notes.append(
                f"the lines have no timestamps, so a rate of {DEFAULT_RATE_HZ:g} Hz is assumed. "
                "Give the actual rate with --rate-hz"
            )
        elif kind is not None:
            notes.append(f"--rate-hz {rate_hz:g} replaces the lines' timestamps")
        rate_hz = rate_hz or DEFAULT_RATE_HZ
        return [repr(index / rate_hz) for index in range(len(timestamps))], notes

    texts = [timestamp[1] if timestamp and timestamp[0] == kind else "" for timestamp in timestamps]
    if rate_hz is not None:
        notes.append("the lines have dates, so --rate-hz is not used")
    if kind == "seconds":
        notes.append("the number that starts each line is read as a time in seconds")
    elif not any("." in text for text in texts) and len(set(texts)) < len(texts):
        notes.append("timestamps are whole seconds, so the lines of each second are spaced evenly")
        texts = _add_fractions(texts)
    return texts, notes


def _add_fractions(texts: list[str]) -> list[str]:
    """Space the lines of each second evenly. The first and last use the median line count."""
    groups = [(text, len(list(group))) for text, group in groupby(texts)]
    median_count = int(np.median([count for _, count in groups[1:-1] or groups]))
    result = []
    for index, (text, count) in enumerate(groups):
        slot_count = count if 0 < index < len(groups) - 1 else max(count, median_count)
        first_slot = 0 if index else slot_count - count
        for slot in range(first_slot, first_slot + count):
            fraction = f"{slot / slot_count:.6f}"[1:]
            result.append(re.sub(r"(?<=\d:\d\d:\d\d)", fraction, text, count=1))
    return result
