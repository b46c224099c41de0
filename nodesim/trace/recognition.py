"""Identifies the files of a run that no manifest lists.

A run from nodesim 0.1.0 has no manifest, a copy made with `cp run/*` omits it, and it does not list
the trace of a process that was killed.
"""

import json
import tomllib
from contextlib import suppress
from pathlib import Path

from nodesim.errors import InputError
from nodesim.output import Ownership, list_scenario_inputs
from nodesim.scenario import load
from nodesim.scenario.bundle import SCENARIO_FILE, to_toml
from nodesim.trace.encoding import FORMAT_NAME, pack_object
from nodesim.trace.run_directory import REPORT_FILE, SUMMARY_FILE, TRACE_FILE, serialize_summary

# Follows the one-byte map header.
_TRACE_SIGNATURE = pack_object("format") + pack_object(FORMAT_NAME)


def recognize_report(directory: Path, name: str) -> Ownership:
    content = (directory / name).read_bytes()
    is_report = (
        content.startswith(b"<!doctype html>\n")
        and content.endswith(b"</script></body></html>")
        and b"<footer>Made by nodesim " in content
    )
    return Ownership.OWNED if is_report else Ownership.FOREIGN


def recognize_run_file(directory: Path, name: str) -> Ownership:
    if not _is_trace(directory / TRACE_FILE):
        return Ownership.FOREIGN
    if name == TRACE_FILE:
        return Ownership.OWNED
    if name == REPORT_FILE:
        return recognize_report(directory, name)
    with suppress(ValueError, TypeError, FileNotFoundError):
        if name == SUMMARY_FILE:
            text = (directory / name).read_text("utf-8")
            if "trace_hash" in (summary := json.loads(text)) and serialize_summary(summary) == text:
                return Ownership.OWNED
        elif _is_generated_toml(directory / SCENARIO_FILE) and name in list_bundle_files(directory):
            return Ownership.UNVERIFIED  # an edited value cannot be detected
    return Ownership.FOREIGN


def list_bundle_files(directory: Path) -> list[str]:
    """Return the relative paths of the scenario in `directory` and of its referenced files."""
    directory = directory.resolve()
    try:
        paths = list_scenario_inputs(load(directory / SCENARIO_FILE))
    except InputError:  # a replay's settings are not a scenario
        return [SCENARIO_FILE]
    names = (path.relative_to(directory) for path in paths if path.is_relative_to(directory))
    return [name.as_posix() for name in names if ".." not in name.parts]


def _is_trace(file: Path) -> bool:
    """Return whether `file` has the trace signature. An empty or truncated trace also matches."""
    if not file.is_file():
        return False
    with file.open("rb") as stream:
        return _TRACE_SIGNATURE.startswith(stream.read(1 + len(_TRACE_SIGNATURE))[1:])


def _is_generated_toml(file: Path) -> bool:
    content = file.read_bytes()
    return to_toml(tomllib.loads(content.decode())) == content
