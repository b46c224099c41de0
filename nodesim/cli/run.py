"""`nodesim run`."""

from nodesim.cli.options import (
    ForceOption,
    JsonOption,
    OutOption,
    ScenarioArgument,
    SeedOption,
    SetOption,
    reserve_output_directory,
)
from nodesim.cli.terminal import print_error, print_result
lazy import nodesim


def run_command(
    scenario: ScenarioArgument,
    out: OutOption = None,
    settings: SetOption = None,
    seed: SeedOption = None,
    force: ForceOption = False,
    as_json: JsonOption = False,
) -> None:
    """Emulate one scenario, and print a short summary."""
    loaded_scenario = nodesim.load(scenario, settings, seed)
    with reserve_output_directory(out, loaded_scenario.name) as directory:
        try:
            result = nodesim.run(loaded_scenario, directory, force=force)
        except KeyboardInterrupt as interrupt:
            print_error("Stopped.", interrupt)
            raise
        print_result(result, directory, as_json=as_json)
