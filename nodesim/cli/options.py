"""The arguments and options that several commands share."""

import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

from nodesim.cli.terminal import print_warning
lazy from nodesim.scenario import Scenario
lazy from nodesim.sweeps.batch import compute_command_fingerprint
lazy from nodesim.sweeps.checkpoint import CHECKPOINT_DIRECTORY, find_checkpoint
lazy from nodesim.sweeps.snapshot import Snapshot
lazy from nodesim.trace.run_directory import create_numbered_directory

ScenarioArgument = Annotated[
    str, typer.Argument(metavar="SCENARIO", help="A TOML file, a run directory or a bundled name.")
]
RunArgument = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory.")]
SetOption = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a key, as in attacks.0.delay_ns=30. Repeatable.",
    ),
]
SeedOption = Annotated[int | None, typer.Option("--seed", metavar="N", help="Override the seed.")]
OutOption = Annotated[
    Path | None,
    typer.Option("-o", "--out", metavar="DIR", help="Output directory. Default: runs/NAME-n."),
]
RequireOption = Annotated[
    list[str] | None,
    typer.Option(
        "--require", metavar="TARGET", help="A target, as in 'position.rmse_m<=0.1'. Repeatable."
    ),
]


def _check_time(time_s: float | None) -> float | None:
    if time_s is not None and not 0 <= time_s < 1e7:
        raise typer.BadParameter(f"expected a time within the run, in seconds, got {time_s}.")
    return time_s


StartTimeOption = Annotated[
    float | None,
    typer.Option("--from-s", metavar="T", callback=_check_time, help="Start time of the timeline."),
]
JobsOption = Annotated[
    int | None, typer.Option(metavar="N", help="Parallel runs. Default: one per core.")
]
ForceOption = Annotated[bool, typer.Option("--force", help="Overwrite an existing result.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print only JSON.")]


@contextmanager
def reserve_output_directory(output_directory: Path | None, name: str) -> Iterator[Path]:
    """Yield `output_directory`, or else a new `runs/NAME-n`, which is removed if it stays empty."""
    directory = output_directory or create_numbered_directory(name)
    try:
        yield directory
    finally:
        if output_directory is None:
            with suppress(OSError):
                directory.rmdir()
                directory.parent.rmdir()


@contextmanager
def reserve_batch_directory(
    output_directory: Path | None, name: str, scenario: Scenario, options: Mapping[str, Any]
) -> Iterator[Path]:
    """Like `reserve_output_directory`, but reuse the directory of an interrupted batch.

    `options` are those that the command passes to `open_batch`.
    """
    output_directory = output_directory or find_checkpoint(
        name, compute_command_fingerprint(Snapshot(scenario), options)
    )
    with reserve_output_directory(output_directory, name) as directory:
        try:
            yield directory
        except KeyboardInterrupt:
            if (directory / CHECKPOINT_DIRECTORY).exists():
                print_warning(
                    f"Stopped. The same command resumes in {shlex.quote(str(directory))}."
                )
            raise
