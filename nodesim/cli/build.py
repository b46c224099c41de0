"""`nodesim build`."""

from typing import Annotated

import typer

from nodesim.cli.options import (
    ForceOption,
    JsonOption,
    OutOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    reserve_output_directory,
)
from nodesim.cli.terminal import print_json, print_text
from nodesim.errors import GateError
lazy import nodesim
lazy from nodesim.report.builds import format_build_summary


def run_command(
    scenario: ScenarioArgument,
    node: Annotated[str, typer.Option("--node", metavar="ID", help="The node to export.")],
    out: OutOption = None,
    verify: Annotated[
        bool, typer.Option("--verify", help="Replay its steps on an emulated Cortex-M.")
    ] = False,
    steps: Annotated[
        int, typer.Option("--steps", metavar="N", help="Maximum number of steps to record.")
    ] = 5000,
    settings: SetOption = None,
    seed: SeedOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Write one node's firmware and initial state as C99, with test vectors."""
    loaded_scenario = nodesim.load(scenario, settings, seed)
    with reserve_output_directory(out, f"{loaded_scenario.name}-{node}") as directory:
        summary = nodesim.build(
            loaded_scenario, node, directory, verify=verify, steps=steps, force=force
        )
    if as_json:
        print_json(summary)
    else:
        print_text(
            "\n".join(
                [
                    *format_build_summary(summary),
                    f"Saved in {directory}. Start with its PORTING.md.",
                ]
            )
        )
    if verify and summary["verify"]["mismatches"]:
        raise GateError(
            f"the C differs from the emulation at {summary['verify']['first_mismatch']}"
        )
