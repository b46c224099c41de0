"""The file names of a run directory, and the default output directories."""

import json
import re
import shlex
import shutil
import tempfile
import weakref
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import Any

from nodesim.errors import InputError

TRACE_FILE = "trace.msgpack"
SUMMARY_FILE = "summary.json"
REPORT_FILE = "report.html"
RESULTS_FILE = "results.csv"
DEFAULT_RUNS_DIRECTORY = Path("runs")


def sanitize_directory_name(name: str) -> str:
    return re.sub(r"[^\w.]+", "-", name).strip("-.")[:50] or "scenario"


def create_numbered_directory(name: str) -> Path:
    """Create `runs/NAME-n` with the smallest unused n."""
    stem = sanitize_directory_name(name)
    DEFAULT_RUNS_DIRECTORY.mkdir(exist_ok=True)
    for number in count(1):
        with suppress(FileExistsError):
            (directory := DEFAULT_RUNS_DIRECTORY / f"{stem}-{number}").mkdir()
            break
    return directory


def list_numbered_directories(name: str) -> list[Path]:
    return sorted(DEFAULT_RUNS_DIRECTORY.glob(f"{sanitize_directory_name(name)}-*"))


def find_trace_file(directory: Path) -> Path:
    if (directory / RESULTS_FILE).is_file() and not (directory / TRACE_FILE).is_file():
        raise InputError(
            f"{directory}: contains a sweep, which stores no traces. Repeat one of its runs with "
            f"`nodesim run {shlex.quote(str(directory))} --set KEY=VALUE --seed N`."
        )
    if not (directory / TRACE_FILE).is_file():
        raise InputError(
            f"{directory}: not a run directory, as it has no {TRACE_FILE}. Specify a directory "
            "that `nodesim run` or `nodesim replay` wrote."
        )
    return directory / TRACE_FILE


def serialize_summary(summary: dict[str, Any]) -> str:
    return json.dumps(summary, indent=2, allow_nan=False) + "\n"


class ScratchDirectory:
    """A temporary directory that is removed when this object is garbage-collected."""

    def __init__(self, parent: str | None = None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="nodesim-", dir=parent))
        weakref.finalize(self, shutil.rmtree, self.directory, ignore_errors=True)
