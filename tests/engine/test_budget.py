"""A step's frames and outputs take effect only after its CPU time and FLOPs are charged."""

import numpy as np
import pytest

import nodesim
from nodesim.trace.tables import TransmitError
from tests.engine.probe import SLICE_NOTE, TIMER_NOTE
from tests.engine.support import get_notes, make_pair, make_probe, read_table, run_scenario

PS_PER_MS = 10**9


def run_expensive_step(policy, multiplications=2500):
    """Run one step at 10 ms, with a budget of 1000 FLOPs per 100 ms period."""
    sender = make_probe("A", 0, first_us=10_000, length=10, multiplications=multiplications)
    return run_scenario(
        [sender, make_probe("B", 5)], cpu={"flop_budget": 1000, "overrun": policy}, duration_s=1
    )


def test_step_within_budget_is_not_deferred():
    result = run_expensive_step("fail", multiplications=1000)
    assert result.summary["budget"]["overruns"] == 0
    assert 10 * PS_PER_MS < read_table(result, "frames")["start_ps"][0] < 11 * PS_PER_MS


def test_defer_policy_carries_flop_debt_and_delays_outputs():
    result = run_expensive_step("defer")
    assert result.summary["budget"]["overruns"] == 1
    assert result.summary["budget"]["max_flops_per_period"] == 2500
    assert get_notes(result, TIMER_NOTE)["ready_ps"].tolist() == [200 * PS_PER_MS]
    assert 200 * PS_PER_MS < read_table(result, "frames")["start_ps"][0] < 201 * PS_PER_MS


def test_drop_policy_suppresses_outputs():
    result = run_expensive_step("drop")
    assert result.summary["budget"]["overruns"] == 1
    assert result.summary["frames"]["sent"] == len(get_notes(result, TIMER_NOTE)["node"]) == 0
    assert read_table(result, "refusals")["refusal"].tolist() == [TransmitError.OVER_BUDGET]


def test_fail_policy_raises_error_naming_the_node():
    with pytest.raises(nodesim.GateError, match=r"node A at 0\.010.* 2,500 FLOPs .* 1,000"):
        run_expensive_step("fail")


def test_flop_debt_accumulates_when_every_period_overruns():
    worker = make_probe("A", 0, first_us=10_000, period_us=100_000, multiplications=2000)
    timers = get_notes(run_scenario([worker], cpu={"flop_budget": 1000}, duration_s=1), TIMER_NOTE)
    assert (timers["ready_ps"] // (100 * PS_PER_MS)).tolist() == list(range(1, 20, 2))


def test_group_budget_overrides_global_budget():
    nodes = [
        make_probe(
            "A", 0, keys={"cpu": {"flop_budget": "unlimited"}}, first_us=0, multiplications=50
        ),
        make_probe("B", 0, first_us=0, multiplications=50),
    ]
    assert read_table(run_scenario(nodes, cpu={"flop_budget": 10}), "totals")[
        "overruns"
    ].tolist() == [0, 1]


@pytest.mark.parametrize(("budget", "overruns"), [(6, 0), (5, 1)])
def test_distance_computation_costs_six_flops(budget, overruns):
    result = run_scenario(
        [make_probe("A", 0, first_us=0, computes_distance=True)], cpu={"flop_budget": budget}
    )
    assert result.summary["budget"]["overruns"] == overruns


@pytest.mark.parametrize("scheduling", ["preemptive", "loop"])
def test_timers_preempt_slice_except_with_loop_scheduling(scheduling):
    def measure_times(period_us):
        worker = make_probe("A", 0, first_us=0, period_us=period_us, slice_multiplications=100_000)
        result = run_scenario([worker], cpu={"scheduling": scheduling}, duration_s=0.1)
        return get_notes(result, SLICE_NOTE)["ready_ps"][0], get_notes(result, TIMER_NOTE)

    (baseline_ps, _), (preempted_ps, timers) = measure_times(90_000), measure_times(1000)
    assert baseline_ps > 3 * PS_PER_MS
    is_during_slice = (timers["time_ps"] < preempted_ps) & (np.arange(len(timers["node"])) > 0)
    handlers_ps = (timers["ready_ps"] - timers["time_ps"])[is_during_slice].sum()
    assert preempted_ps - baseline_ps == handlers_ps
    assert is_during_slice.sum() == (baseline_ps // PS_PER_MS if scheduling == "preemptive" else 0)


def test_slow_processor_misses_reply_slot():
    tables = {"ranging": {"reply_delay_us": 400}, "duration_s": 2}
    fast = run_scenario(make_pair(), **tables).summary
    slow = run_scenario(make_pair(anchor={"cpu": {"clock_mhz": 1}}), **tables).summary
    assert fast["frames"]["refused"]["late"] == 0 < fast["ranging"]["ranges"]
    assert slow["frames"]["refused"]["late"] > 15
    assert slow["ranging"]["ranges"] == 0
