"""Staging and commit of a run directory."""

import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from nodesim.errors import InputError
from nodesim.output import OutputDirectory, Ownership, PathArgument
from nodesim.scenario.bundle import Bundle
from nodesim.trace.recognition import recognize_run_file
from nodesim.trace.run_directory import (
    REPORT_FILE,
    RESULTS_FILE,
    SUMMARY_FILE,
    TRACE_FILE,
    ScratchDirectory,
    serialize_summary,
)

RUN_KIND = "run"
FAILED_DIRECTORY = "failed"


class StagedRun:
    """Holds the directory's lock until `commit_run` or `close`.

    A new trace is written in place, so that it survives a crash. One that replaces an existing
    trace is staged. If `output_directory` is None, a temporary one lives as long as this object.
    """

    def __init__(
        self,
        output_directory: PathArgument | None,
        files: Bundle,
        *,
        inputs: Iterable[PathArgument | None] = (),
        force: bool = False,
    ) -> None:
        self._is_temporary = output_directory is None
        if output_directory is None:
            self._scratch = ScratchDirectory()
            output_directory = self._scratch.directory
        self._display_path, self.directory = (
            Path(output_directory),
            Path(output_directory).absolute(),
        )
        if (self.directory / RESULTS_FILE).exists():
            raise InputError(
                f"{output_directory}: contains a sweep. Choose another directory for the run."
            )
        self._files, self._is_started = files, False
        self._output = OutputDirectory(
            output_directory,
            RUN_KIND,
            names=[SUMMARY_FILE, TRACE_FILE],
            files=files,
            inputs=inputs,
            force=force,
            recognize=recognize_run_file,
        ).__enter__()
        try:
            self._is_staged = any(
                (self.directory / name).exists() for name in (SUMMARY_FILE, TRACE_FILE)
            )
            get_path = self._output.stage_file if self._is_staged else self._output.write_in_place
            self.trace_file = get_path(TRACE_FILE)
            self._remove_unlocked_staging()
        except BaseException:
            self._output.close()
            raise

    def mark_started(self) -> None:
        """Record that setup succeeded, so that a later failure keeps the trace."""
        self._is_started = True
        if not self._is_staged:
            self._output.commit(obsolete=[REPORT_FILE])

    def commit_run(self, summary: dict[str, Any]) -> None:
        self._output.write(SUMMARY_FILE, serialize_summary(summary))
        self._output.commit(obsolete=[REPORT_FILE])
        self._output.close()

    def close(self) -> None:
        """Release the directory, and discard uncommitted files."""
        if not (self._is_staged or self._is_started):
            self.trace_file.unlink(missing_ok=True)
        self._output.close()

    @contextmanager
    def close_on_error(self, *, keep_trace: bool) -> Iterator[None]:
        """Close on an exception. With `keep_trace`, add a note with the partial trace's path."""
        try:
            yield
        except BaseException as error:
            try:
                with suppress(OSError, InputError):  # these must not replace `error`
                    if keep_trace and (directory := self._keep_partial_trace(error)):
                        error.add_note(f"The trace up to this point is in {directory}.")
            finally:
                self.close()
            raise

    def _keep_partial_trace(self, error: BaseException) -> Path | None:
        if self._is_temporary or not self.trace_file.stat().st_size:
            return None
        if not self._is_staged:
            self.mark_started()
            return self._display_path
        if isinstance(error, KeyboardInterrupt | OSError):
            return None
        # The earlier result is unchanged, and its next replacement deletes these files.
        self._output.discard_staged_files()
        for name, content in self._files.items():
            self._output.write(f"{FAILED_DIRECTORY}/{name}", content)
        self.trace_file.replace(self._output.stage_file(f"{FAILED_DIRECTORY}/{TRACE_FILE}"))
        self._output.commit(prune=False)
        return self._display_path / FAILED_DIRECTORY

    def _remove_unlocked_staging(self) -> None:
        """Remove `.new-*` staging directories that a killed nodesim 0.1.0 left behind."""
        for directory in self.directory.glob(".new-????????"):
            if recognize_run_file(directory, TRACE_FILE) is Ownership.OWNED:
                shutil.rmtree(directory, ignore_errors=True)
