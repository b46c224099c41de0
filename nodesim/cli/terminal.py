"""Terminal output. Control characters in user-supplied text are escaped."""

import json
import shlex
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from nodesim.report.formatting import align_columns, escape_control_characters
lazy from nodesim.api.result import Result


def print_text(text: str = "") -> None:
    print(escape_control_characters(text))


def print_warning(text: str) -> None:
    print(escape_control_characters(text), file=sys.stderr)


def print_error(message: str, error: BaseException) -> None:
    print_warning("\n".join([message, *getattr(error, "__notes__", ())]))


def print_json(data: Any) -> None:
    print(json.dumps(data, indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    for line in align_columns(rows, indent):
        print(line)


def print_output_location(directory: Path) -> None:
    print_text(f"Saved in {directory}. To see it: nodesim report {shlex.quote(str(directory))}")


def print_result(result: Result, directory: Path, *, as_json: bool) -> None:
    if as_json:
        print_json(result.summary)
    else:
        print_text(repr(result))
        print_output_location(directory)


def open_result(directory: Path) -> Result:
    result = Result(directory)
    if result.run.trace.footer is None:
        print_warning(
            f"{directory}: the trace is truncated. Using its first {result.run.duration_s:.3f} s."
        )
    return result
