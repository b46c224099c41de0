"""A Python function as the estimator of a run, a sweep and an assessment."""

from pathlib import Path

import numpy as np
import polars as pl
import pytest

import nodesim
from firmware_model.outputs import Check, Note
from nodesim import InputError
from nodesim.scenario import Scenario
from tests.estimators.python.solvers import count_calls, divide_by_zero, return_nan, solve

SOLVERS_FILE = Path(__file__).with_name("solvers.py")
ANCHORS_M = {"A1": (0, 0), "A2": (20, 0), "A3": (20, 15), "A4": (0, 15), "A5": (10, 0)}
DELAY_ATTACK = {"kind": "delay", "nodes": ["A2"], "delay_ns": 20, "frames": ["response"]}
WRAPPING_FIRMWARE = """
from dataclasses import dataclass, replace
from firmware_model.hal import Io, Work
from firmware_model.nodes import standard
from firmware_model.port import Estimator, Port

@dataclass
class Wrapper:
    inner: Estimator

    def work(self, io: Io, port: Port) -> Work:
        return self.inner.work(io, port)

def setup(node, site):
    return replace(node, estimator=Wrapper(node.estimator))

def step(io: Io, node: standard.Node) -> None:
    standard.step(io, node)
"""


def build_scenario(function_name="solve", overrides=None, **tables):
    nodes = [
        *({"id": name, "role": "anchor", "position_m": point} for name, point in ANCHORS_M.items()),
        {"id": "T1", "role": "tag", "position_m": [6, 5]},
        {"id": "T2", "role": "tag", "position_m": [13, 9]},
    ]
    localization = {"estimator": f"{SOLVERS_FILE}:{function_name}", "host": "A1"}
    data = {"duration_s": 2, "nodes": nodes, "localization": localization} | tables
    return nodesim.load(Scenario.model_validate(data), overrides)


def record_epochs(scenario):
    epochs = []
    return epochs, nodesim.run(scenario, estimator=epochs.append)


def test_least_squares_attains_the_bound_and_is_reported_as_uncounted():
    result = nodesim.run(build_scenario(overrides={"duration_s": 10, "cpu.flop_budget": 0}))
    summary, position = result.summary, result.summary["position"]
    assert position["rmse_m"] == pytest.approx(position["bound_m"], rel=0.15)
    assert position["availability"] == 1
    assert summary["estimator"].endswith("solvers.py:solve")
    assert summary["estimator_counted"] is False
    assert summary["budget"]["max_flops_per_period"] is None
    assert "(uncounted)" in str(result)
    assert "cpu.flop_budget does not apply" in str(result)


def test_run_and_replay_of_its_ranges_give_the_same_fixes(tmp_path):
    result = nodesim.run(build_scenario())
    result.export_csv(tmp_path / "csv")
    replayed = nodesim.replay(
        tmp_path / "csv/ranges.csv", anchors=tmp_path / "csv/anchors.csv", estimator=solve
    )
    assert replayed.summary["estimator_counted"] is False
    expected, actual = (
        each.estimates.sort("time_s").select("time_s", "x_m", "y_m").to_numpy()
        for each in (replayed, result)
    )
    assert len(actual) >= 38
    np.testing.assert_allclose(actual, expected[: len(actual)], atol=2e-5, rtol=0)


def test_function_receives_each_delivered_range_once_in_one_call_per_round():
    scenario = build_scenario(overrides={"radio.loss": 0.3, "mac.retries": 0})
    epochs, result = record_epochs(scenario)
    assert 15 <= len(epochs) <= 20
    received_s = np.sort([each.time_s for epoch in epochs for each in epoch.ranges])
    deliveries = result.run.trace.read_table("deliveries")
    delivered_s = np.sort(deliveries["time_ps"][deliveries["ready_ps"] < epochs[-1].time_s * 1e12])
    assert len(delivered_s) < len(result.ranges)
    np.testing.assert_allclose(received_s, delivered_s / 1e12, atol=2e-5, rtol=0)


def test_function_receives_reported_anchor_positions_instead_of_true_ones():
    attack = {"kind": "position", "nodes": ["A3"], "shift_m": [2, 1]}
    epochs, _ = record_epochs(build_scenario(attacks=[attack]))
    assert epochs[-1].anchors_m["A3"] == pytest.approx((22, 16), abs=0.002)
    assert epochs[-1].anchors_m["A2"] == pytest.approx((20, 0), abs=0.002)


@pytest.mark.parametrize(("authentication", "max_error_m"), [("off", 2), ("end-to-end", 0)])
def test_relay_tampering_reaches_the_function_unless_authenticated(authentication, max_error_m):
    attack = {"kind": "relay", "nodes": ["R"], "action": "alter", "add_m": 2, "start_s": 1}
    overrides = {"localization.host": "sink", "radio.range_m": 30}
    data = build_scenario().model_dump(exclude_unset=True)
    data["nodes"] += [
        {"id": "R", "role": "relay", "position_m": [28, 7]},
        {"id": "sink", "role": "relay", "position_m": [55, 7]},
    ]
    data |= {"attacks": [attack], "defences": {"authentication": authentication}}
    epochs, _ = record_epochs(nodesim.load(Scenario.model_validate(data), overrides))
    ranges_m = [
        each.range_m
        for epoch in epochs
        for each in epoch.ranges
        if (each.initiator, each.responder) == ("T1", "A1")
    ]
    assert max(ranges_m) - np.hypot(6, 5) == pytest.approx(max_error_m, abs=0.2)


def test_defences_check_its_fixes_and_withhold_flagged_ranges():
    tables = {"attacks": [DELAY_ATTACK | {"start_s": 1}]}
    defences = {"consistency": True, "verifiable": True}
    estimates = nodesim.run(build_scenario(defences=defences, **tables)).estimates
    assert set(estimates.filter(pl.col("time_s") < 0.9)["status"]) == {"ok"}
    assert set(estimates.filter(pl.col("time_s") > 1.1)["status"]) == {"rejected"}

    gated = build_scenario(defences={"max_speed_mps": 1}, **tables)
    result = nodesim.run(gated)
    assert result.summary["position"]["max_m"] < 0.15
    assert Check.SPEED in result.run.trace.read_table("checks")["check"]
    epochs, _ = record_epochs(gated)
    assert {each.responder for each in epochs[-1].flagged_ranges} == {"A2"}
    assert "A2" not in {each.responder for each in epochs[-1].ranges}


def test_results_are_returned_to_the_tags():
    result = nodesim.run(build_scenario(overrides={"localization.return_results": True}))
    notes = result.run.trace.read_table("notes")
    addresses, counts = np.unique(
        notes["node"][notes["code"] == Note.RESULT_RECEIVED], return_counts=True
    )
    assert [result.run.ids[address] for address in addresses] == ["T1", "T2"]
    assert counts.min() >= 15


def test_options_suspects_and_module_state_across_runs_and_reboots():
    reboot = {"kind": "reboot", "nodes": ["A1"], "at_s": 1.05}
    scenario = build_scenario("count_calls", {"localization.options.y_m": 4}, events=[reboot])
    result = nodesim.run(scenario)
    assert result.estimates["x_m"].to_list().count(1) == 2
    assert set(result.estimates["y_m"]) == {4}
    assert result.suspects["time_s"].to_list() == result.estimates["time_s"].to_list()
    assert result.suspects.select("id", "probability").unique().rows() == [("A2", 0.75)]
    for overrides in ({}, {"engine.mode": "per-event"}):
        repeated = nodesim.run(scenario, overrides=overrides)
        assert repeated.summary["trace_hash"] == result.summary["trace_hash"]


def test_more_suspects_than_the_output_buffer_holds_are_all_published():
    tags = {"id": "T", "role": "tag", "count": 30}
    data = build_scenario().model_dump(exclude_unset=True)
    data["nodes"][-2:] = [tags]
    ids = [*ANCHORS_M, *(f"T{number}" for number in range(1, 31))]
    fix = nodesim.Fix((1, 2), attack_probabilities=dict.fromkeys(ids, 0.5))
    scenario = nodesim.load(Scenario.model_validate(data), {"duration_s": 1})
    result = nodesim.run(scenario, estimator=lambda epoch: dict.fromkeys(ids, fix))
    assert set(result.estimates["id"]) == set(ids)
    assert len(result.suspects) == len(ids) * len(result.estimates)


def test_user_firmware_can_wrap_the_function(tmp_path):
    (tmp_path / "wrap.py").write_text(WRAPPING_FIRMWARE)
    scenario = build_scenario(overrides={"nodes.0.firmware": f"{tmp_path}/wrap.py:step"})
    assert nodesim.run(scenario).summary["position"]["rmse_m"] < 0.05


def test_anchorless_map_is_aligned_before_scoring():
    points_m = {"P1": (0, 0), "P2": (8, 0), "P3": (3, 7), "P4": (9, 9)}
    nodes = [{"id": name, "role": "peer", "position_m": point} for name, point in points_m.items()]
    scenario = build_scenario(nodes=nodes, localization={})
    rotated_m = {name: (100 - y_m, x_m) for name, (x_m, y_m) in points_m.items()}
    position = nodesim.run(scenario, estimator=lambda epoch: rotated_m).summary["position"]
    assert position["alignment"] == "each-step"
    assert position["rmse_m"] < 1e-5


def test_run_with_a_callable_is_stored_but_cannot_be_repeated_from_its_directory(tmp_path):
    nodesim.run(build_scenario(), tmp_path / "run", estimator=solve)
    stored = nodesim.Result(tmp_path / "run")
    assert stored.summary["estimator"] == "python:solve"
    assert "uncounted" in stored.report().read_text()
    with pytest.raises(InputError, match="python:solve"):
        nodesim.run(tmp_path / "run")


def test_sweep_workers_reproduce_single_runs():
    scenario = build_scenario("count_calls")
    expected = [nodesim.run(scenario, seed=seed).summary["position"]["rmse_m"] for seed in (1, 2)]
    for jobs in (1, 2):
        results = nodesim.sweep(scenario, seeds=2, jobs=jobs).results.sort("seed")
        assert results["position.rmse_m"].to_list() == pytest.approx(expected)


def test_dask_workers_reproduce_single_runs():
    distributed = pytest.importorskip("distributed")
    scenario = build_scenario("count_calls")
    expected = [nodesim.run(scenario, seed=seed).summary["position"]["rmse_m"] for seed in (1, 2)]
    options = {"host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster:
        results = nodesim.sweep(scenario, seeds=2, scheduler=cluster.scheduler_address).results
    assert results.sort("seed")["position.rmse_m"].to_list() == pytest.approx(expected)


def test_assessment_scores_the_defences_on_its_fixes(tmp_path):
    scenario = build_scenario(
        overrides={"duration_s": 3},
        defences={"verifiable": True},
        attacks=[DELAY_ATTACK | {"start_s": 2}],
    )
    assessment = nodesim.assess(scenario, tmp_path / "assessment", seeds=2, tuning_seeds=2, jobs=1)
    scores = assessment.scores.filter(defence="verifiable")
    assert dict(scores.select("threat", "alarm_rate").rows())["attacks"] == 1
    assert set(assessment.costs["flops_per_fix"]) == {None}
    assert (tmp_path / "assessment/report.html").exists()


@pytest.mark.parametrize(
    ("function", "line_offset", "message"),
    [(divide_by_zero, 1, "ZeroDivisionError"), (return_nan, 0, "returned 'T1'")],
)
def test_errors_name_the_line_and_the_time(function, line_offset, message):
    line = function.__code__.co_firstlineno + line_offset
    expected = rf"solvers\.py:{line}: .*{function.__name__}, at 0\.\d+ s: {message}"
    for estimator in (None, function):
        with pytest.raises(InputError, match=expected):
            nodesim.run(build_scenario(function.__name__), estimator=estimator)


@pytest.mark.parametrize(
    ("function_name", "overrides", "message"),
    [
        ("solve", {"localization.on_tags": True, "localization.host": None}, "only at the host"),
        (count_calls.__name__, {"localization.options.x_m": 1}, "unexpected keyword .*x_m"),
        ("compute_residuals_m", {}, "missing a required argument"),
    ],
)
def test_check_rejects_an_unsupported_configuration(function_name, overrides, message):
    with pytest.raises(InputError, match=message):
        nodesim.check(build_scenario(function_name, overrides))


def test_profile_and_build_do_not_apply(tmp_path):
    with pytest.raises(InputError, match=r"profile does not apply to .*solve"):
        nodesim.profile(build_scenario())
    with pytest.raises(InputError, match=r"build does not apply to .*solve"):
        nodesim.build(build_scenario(), node="A1", out=tmp_path / "c")
    assert not (tmp_path / "c").exists()
