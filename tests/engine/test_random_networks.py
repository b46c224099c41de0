"""Any valid scenario gives a result, or an error that names a key."""

import json
import re

import pytest

import nodesim
from tests.engine.random_scenarios import generate_scenario
from tests.engine.support import build_scenario

KEY_PATTERN = re.compile(
    r"\b(nodes|events|world|radio|channel|ranging|mac|localization|cpu)\b\S*: "
)


def try_scenario(seed, estimators):
    tables, overrides = generate_scenario(seed, estimators)
    try:
        summary = nodesim.run(build_scenario(overrides=overrides, **tables)).summary
    except nodesim.InputError as error:
        message = str(error)
    else:
        json.dumps(summary, allow_nan=False)
        assert summary["budget"]["overruns"] == 0
        return True
    assert KEY_PATTERN.search(message), message
    return False


@pytest.mark.usefixtures("checked_kernel")
@pytest.mark.parametrize("first_seed", range(0, 200, 50))
def test_random_scenarios_run_or_raise_input_error(first_seed):
    outcomes = [try_scenario(seed, ["none", "vmp"]) for seed in range(first_seed, first_seed + 50)]
    assert sum(outcomes) > 10
