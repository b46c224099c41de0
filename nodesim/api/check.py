"""Validation of a scenario without running it."""

from typing import Any

from nodesim.analysis.prediction import predict_run
from nodesim.report.check_summary import iter_warnings
from nodesim.scenario import Overrides, ScenarioSource, load, locate_setting_errors


def check(
    scenario: ScenarioSource, *, overrides: Overrides | None = None, seed: int | None = None
) -> dict[str, Any]:
    """Return the predicted airtime, round timing, range error, connectivity and rigidity, with
    `warnings`.
    """
    loaded_scenario = load(scenario, overrides, seed)
    with locate_setting_errors(loaded_scenario):
        prediction = predict_run(loaded_scenario)
    return prediction | {"warnings": list(iter_warnings(prediction))}
