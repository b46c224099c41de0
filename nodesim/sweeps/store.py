"""Sweep directory storage. The append-only `results.csv` is the sole record of finished runs."""

import csv
import io
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from nodesim.datafiles.csv_escaping import escape_formula
from nodesim.errors import InputError
from nodesim.output import OutputDirectory
from nodesim.sweeps.plan import SweepPlan
from nodesim.sweeps.worker import Outcome
from nodesim.trace.run_directory import (
    RESULTS_FILE,
    list_numbered_directories,
)

MANIFEST_FILE = "sweep.json"
STATISTICS_FILE = "summary.csv"
MAX_ERROR_CHARACTERS = 2000


class Manifest(BaseModel):
    format: Literal[1] = 1
    name: str
    vary: dict[str, list[Any]]
    seeds: list[int]
    require: list[str]
    fingerprints: dict[str, str]


def read_manifest(directory: Path) -> Manifest:
    file = directory / MANIFEST_FILE
    if not file.is_file():
        raise InputError(f"{directory}: not a sweep directory: it has no {MANIFEST_FILE}.")
    try:
        return Manifest.model_validate_json(file.read_bytes())
    except ValidationError:
        raise InputError(
            f"{file}: corrupt, or written by a newer nodesim. Start the sweep in another directory."
        ) from None


def find_resumable_directory(name: str, plan: SweepPlan) -> Path | None:
    """Find a directory under `runs/` with the fingerprints of `plan`, to resume without `-o`."""
    fingerprints = plan.compute_fingerprints()
    for directory in list_numbered_directories(name):
        with suppress(InputError):
            if read_manifest(directory).fingerprints == fingerprints:
                return directory
    return None


def read_complete_lines(file: Path) -> bytes:
    """Read `file`, omitting a last line truncated by a crash or a full disk."""
    content = file.read_bytes()
    return content[: content.rfind(b"\n") + 1]


def format_cell(value: Any) -> str:
    """Format `value` as a single-line CSV cell, escaped against formula injection."""
    if value is None:
        return ""
    if isinstance(value, str):
        return escape_formula(" ".join(value.splitlines()))
    return json.dumps(value, ensure_ascii=False)


class ResultStore:
    def __init__(self, output: OutputDirectory, plan: SweepPlan) -> None:
        self._output, self._plan = output, plan
        self._file = output.write_in_place(RESULTS_FILE)
        self._columns = ["variant", "seed", *plan.vary, "status", "error"]
        self.finished: set[tuple[int, int]] = set()
        self.failure_count = 0
        if self._file.exists() and self._file.stat().st_size:
            self._load_finished_runs()
        else:
            self._rewrite_file()

    def add_outcome(self, outcome: Outcome) -> None:
        row = outcome.metrics | self._plan.variants[outcome.variant]
        row |= {"variant": outcome.variant, "seed": outcome.seed}
        row["status"] = "failed" if outcome.error else "ok"
        row["error"] = outcome.error[:MAX_ERROR_CHARACTERS]
        if new_columns := [name for name in row if name not in self._columns]:
            self._columns += new_columns
            self._rewrite_file()
        line = io.StringIO()
        csv.writer(line, lineterminator="\n").writerow(
            format_cell(row.get(name)) for name in self._columns
        )
        with self._file.open("a", encoding="utf-8", newline="") as stream:
            stream.write(line.getvalue())
        self.finished.add((outcome.variant, outcome.seed))
        self.failure_count += bool(outcome.error)

    def _load_finished_runs(self) -> None:
        content, line_number = read_complete_lines(self._file), 1
        try:
            rows = csv.reader(io.TextIOWrapper(io.BytesIO(content), "utf-8", newline=""))
            columns = next(rows)
            if columns[: len(self._columns)] != self._columns:
                raise ValueError(columns)
            self._columns = columns
            for cells in rows:
                line_number += 1
                row = dict(zip(columns, cells, strict=True))
                self.finished.add((int(row["variant"]), int(row["seed"])))
                self.failure_count += row["status"] != "ok"
        except ValueError, StopIteration, csv.Error:
            raise InputError(
                f"{self._file}:{line_number}: not as nodesim wrote it. "
                "Restore or delete that line, or move the file away to start again."
            ) from None
        os.truncate(self._file, len(content))

    def _read_rows(self) -> Iterator[list[str]]:
        if self._file.exists():
            with self._file.open(encoding="utf-8", newline="") as stream:
                yield from csv.reader(stream)

    def _rewrite_file(self) -> None:
        """Rewrite the file with the current columns, padding rows that lack the new metrics."""
        rows = self._read_rows()
        next(rows, None)
        with (
            self._output.rewrite_in_place(RESULTS_FILE) as raw,
            io.TextIOWrapper(raw, "utf-8", newline="") as stream,
        ):
            writer = csv.writer(stream, lineterminator="\n")
            writer.writerow(self._columns)
            writer.writerows(row + [""] * (len(self._columns) - len(row)) for row in rows)
