"""`nodesim check`."""

from nodesim.cli.options import JsonOption, ScenarioArgument, SeedOption, SetOption
from nodesim.cli.terminal import print_json, print_text
lazy from nodesim.api.check import check
lazy from nodesim.report.check_summary import format_prediction


def run_command(
    scenario: ScenarioArgument,
    settings: SetOption = None,
    seed: SeedOption = None,
    as_json: JsonOption = False,
) -> None:
    """Validate a scenario; predict its airtime, rounds, connectivity and rigidity."""
    prediction = check(scenario, overrides=settings, seed=seed)
    if as_json:
        print_json(prediction)
    else:
        print_text(format_prediction(prediction))
