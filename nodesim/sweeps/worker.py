"""Task execution in a sweep worker."""

import gc
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from nodesim.analysis.run import Run
from nodesim.analysis.summary import flatten_summary, summarize_run
from nodesim.errors import GateError, InputError
from nodesim.scenario import Scenario, locate_setting_errors
from nodesim.scenario.bundle import Bundle, write_bundle
from nodesim.scenario.source_locations import SourceMap
from nodesim.trace.run_directory import ScratchDirectory
from nodesim.trace.tables import FRAME_TABLES
lazy from nodesim.engine.emulation import Emulation, precompile_scenario

OnCompile = Callable[[int, int, str], None]
# A Dask worker may have several threads, and the compiler is not thread-safe.
_COMPILER_LOCK = threading.Lock()


def measure_summary(_emulation: Emulation, run: Run) -> dict[str, Any]:
    return flatten_summary(summarize_run(run))


@dataclass(frozen=True)
class Task:
    """A self-contained run description, since workers may not share the parent's file system."""

    variant: int
    seed: int
    data: dict[str, Any]
    files: Bundle
    source_map: SourceMap
    measure: Callable[[Emulation, Run], dict[str, Any]] = measure_summary


@dataclass(frozen=True)
class Outcome:
    variant: int
    seed: int
    metrics: dict[str, Any] = field(default_factory=dict)
    error: str = ""
    is_gate_error: bool = False


def execute_task(task: Task, scratch_directory: str | None = None) -> Outcome:
    """Run `task`. Run errors are returned in the outcome; `OSError` (a full disk) is raised."""
    try:
        return _run_task(task, scratch_directory)
    finally:
        gc.collect(1)  # this run's reference cycles; a full collection takes longer than a run


def _run_task(task: Task, scratch: str | None) -> Outcome:
    scenario = _load_scenario(task, scratch)
    with tempfile.TemporaryDirectory(prefix="nodesim-", dir=scratch) as directory:
        trace_file = Path(directory, "trace")
        try:
            with locate_setting_errors(scenario):
                with _COMPILER_LOCK:
                    emulation = Emulation(scenario, trace_file)
                emulation.trace.hash_only_tables = FRAME_TABLES
                emulation.run()
            return Outcome(task.variant, task.seed, task.measure(emulation, Run(trace_file)))
        except OSError:
            raise
        except Exception as error:
            kind = "" if isinstance(error, InputError | GateError) else f"{type(error).__name__}: "
            cause = str(error).replace(f"{scenario.resolve_path('')}{os.sep}", "")
            return Outcome(task.variant, task.seed, {}, kind + cause, isinstance(error, GateError))


def precompile_task(task: Task, on_compile: OnCompile | None = None) -> None:
    """Populate this host's compile cache. Errors are suppressed; the variant's runs report them."""
    with suppress(Exception), _COMPILER_LOCK:
        precompile_scenario(_load_scenario(task, None), on_compile)


def _load_scenario(task: Task, scratch_directory: str | None) -> Scenario:
    scenario = Scenario.model_validate(task.data)
    scenario._directory = _unpack_files(tuple(task.files.items()), scratch_directory).directory
    scenario._source_map = task.source_map
    return scenario


@lru_cache(maxsize=8)
def _unpack_files(
    files: tuple[tuple[str, bytes], ...], parent_directory: str | None
) -> ScratchDirectory:
    scratch = ScratchDirectory(parent_directory)
    write_bundle(dict(files), scratch.directory)
    return scratch
