"""Progress display on standard error, if it is a terminal."""

import sys
from typing import Self

lazy import rich.progress
lazy from rich import progress
lazy from rich.console import Console


class Progress:
    """A transient progress bar with a time estimate, reused for each stage."""

    def __init__(self, *, enabled: bool = True) -> None:
        self._enabled = enabled and sys.stderr.isatty()
        self._display: rich.progress.Progress | None = None
        self._stage = ""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._display is not None:
            self._display.stop()

    def update_bar(self, stage: str, completed: float, total: float, note: str = "") -> None:
        if not self._enabled:
            return
        display = self._display = self._display or _start_display()
        if stage != self._stage:
            for task in display.task_ids:
                display.remove_task(task)
            display.add_task(stage, total=total, completed=int(completed), note=note)
            self._stage = stage
        display.update(display.task_ids[0], completed=completed, total=total, note=note)

    def report_compilation(self, completed: int, total: int, name: str) -> None:
        self.update_bar("Compiling (first time only)", completed, total, name)


def _start_display() -> rich.progress.Progress:
    display = progress.Progress(
        progress.SpinnerColumn(),
        *progress.Progress.get_default_columns(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    display.start()
    return display
