"""The FLOP budget and processor search, validated against individual runs."""

import json

import nodesim
from tests.interface.support import run_cli

SMALL_RUN_OVERRIDES = {"duration_s": 15, "nodes.P.count": 7, "nodes.P.mobility.speed_mps": 0.2}
CLI_OPTIONS = [f"--set={key}={value}" for key, value in SMALL_RUN_OVERRIDES.items()]


def is_target_met(budget, mcu="m0plus"):
    overrides = SMALL_RUN_OVERRIDES | {
        "cpu.flop_budget": budget,
        "cpu.mcu": mcu,
        "cpu.scheduling": "loop",
    }
    position = nodesim.run("swarm", overrides=overrides).summary["position"]
    return position["availability"] >= 0.95 and position["rmse_m"] <= 0.3


def test_search_finds_minimum_budget_and_cheapest_processor(tmp_path):
    options = [
        "--mcu",
        "m4f,m0plus@1,m0plus",
        "--target-rmse-m",
        0.3,
        "--seeds",
        1,
        "--node",
        "leader",
    ]
    result = run_cli("profile", "swarm", *CLI_OPTIONS, *options, "-o", tmp_path, "--json")
    search = json.loads(result.out)["trade_off"]
    cheapest = search["cheapest"]
    assert (result.status, cheapest["mcu"], cheapest["clock_mhz"]) == (0, "m0plus", 48)
    assert search["curves"][1]["smallest"] is None

    budget = cheapest["smallest"]["flop_budget"]
    evaluated_budgets = [point["flop_budget"] for point in search["curves"][2]["points"][:-1]]
    next_lower_budget = max(candidate for candidate in evaluated_budgets if candidate < budget)
    assert next_lower_budget > 0.9 * budget
    assert is_target_met(budget)
    assert not is_target_met(next_lower_budget)
    assert 0.005 < search["bound_m"] < search["curves"][2]["points"][-1]["rmse_m"]
    assert "Error against FLOP budget" in (tmp_path / "report.html").read_text()


def test_infeasible_target_fails_with_reason(tmp_path):
    options = ["--target-rmse-m", 0.001, "--seeds", 1, "--node", "leader"]
    result = run_cli("profile", "swarm", *CLI_OPTIONS, *options, "-o", tmp_path)
    assert result.status == 1
    assert "position.rmse_m is " in result.out
    assert "no processor meets position.rmse_m<=0.001" in result.err
