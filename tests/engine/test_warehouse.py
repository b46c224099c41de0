"""The `warehouse` scenario end to end, and a smoke test of every bundled scenario."""

import pytest

import nodesim
from nodesim.scenario.builtin_scenarios import list_builtin_scenarios
from tests.engine.support import read_table


@pytest.mark.parametrize(("seed", "number_format"), [(1, "f32"), (12, "f64"), (13, "q16")])
def test_vmp_locates_tags_and_detects_attackers_over_three_hops(seed, number_format):
    result = nodesim.run("warehouse", seed=seed, overrides={"cpu.number_format": number_format})
    summary = result.summary
    assert summary["position"]["rmse_m"] <= 0.10
    assert summary["position"]["availability"] >= 0.95
    assert summary["detection"]["true_positive_rate"] >= 0.95
    assert summary["detection"]["false_positive_rate"] <= 0.01
    assert summary["budget"]["overruns"] == summary["budget"]["saturations"] == 0
    assert (read_table(result, "deliveries")["hops"] >= 3).mean() > 0.1


def test_reduced_budget_degrades_fixes_without_overrun():
    full = nodesim.run("warehouse").summary
    reduced = nodesim.run("warehouse", overrides={"cpu.flop_budget": 1500}).summary
    assert reduced["budget"]["overruns"] == 0
    assert reduced["budget"]["max_flops_per_period"] <= 1500
    assert reduced["position"]["by_status"]["ok"] < 0.7 * full["position"]["by_status"]["ok"]


@pytest.mark.parametrize("name", sorted(list_builtin_scenarios()))
def test_every_bundled_scenario_runs(name):
    summary = nodesim.run(name, overrides={"duration_s": 2}).summary
    assert summary["frames"]["received"] > 0
    assert summary["budget"]["overruns"] == 0
