"""Tests of `profile` on the bundled example firmware and on small test firmware."""

import csv
import json

import numpy as np
import pytest

import nodesim
from nodesim.target.profiling import compute_column_stats
from nodesim.target.step_hooks import install_step_hooks
from tests.interface.support import run_cli

SHORT_RUN_OVERRIDES = {"duration_s": 2}
SATURATING_SOURCE = """
from dataclasses import dataclass
from firmware_model.hal import TICK_MASK, Io, ticks_from_us

@dataclass
class State:
    length_m: float = 0.0
    area: float = 0.0
    slope: float = 0.0

def step(io: Io, state: State) -> None:
    io.timer_at = (io.now + ticks_from_us(100_000)) & TICK_MASK
    state.area = state.length_m * state.length_m
    state.slope = 1.0 / state.length_m
    state.length_m = min(state.length_m + 100.0, 500.0)
"""


@pytest.fixture(scope="module")
def profile_runs():
    return nodesim.profile(
        "own-firmware", mcu="m0plus@48,m0plus@24MHz", overrides=SHORT_RUN_OVERRIDES
    )["runs"]


def test_function_and_step_counts_sum_to_engine_totals(profile_runs):
    for node in profile_runs[0]["nodes"]:
        for rows in (node["functions"], node["steps"]):
            for op, total in node["operations"].items():
                means = [
                    row["operations"].get(op, {"mean": 0})["mean"] * row["steps"] for row in rows
                ]
                assert sum(means) == pytest.approx(total, abs=0.5)
        energy_mj = sum(row["energy_mj"] for row in node["steps"])
        assert energy_mj == pytest.approx(node["cpu_energy_mj"], rel=1e-3)


def test_function_cost_excludes_callees(profile_runs):
    tag = next(node for node in profile_runs[0]["nodes"] if node["id"] == "tag1")
    function_row = next(row for row in tag["functions"] if row["name"] == "update_range")
    # One division, two multiplications, a subtraction, an addition and a conversion.
    assert function_row["flops"] == {"mean": 6, "p99": 6, "worst": 6}
    assert function_row["calls"] * 6 == tag["flops"] > 0
    assert function_row["file"].endswith("ping.py")


def test_profiling_preserves_trace_hash(profile_runs):
    unprofiled = nodesim.run(
        "own-firmware", overrides=SHORT_RUN_OVERRIDES | {"cpu.mcu": "m0plus", "cpu.clock_mhz": 48}
    )
    assert profile_runs[0]["trace_hash"] == unprofiled.summary["trace_hash"]


def test_half_clock_rate_doubles_time_and_preserves_counts(profile_runs):
    for fast, slow in zip(profile_runs[0]["nodes"], profile_runs[1]["nodes"], strict=True):
        assert slow["operations"] == fast["operations"]
        assert slow["worst_step_us"] == pytest.approx(2 * fast["worst_step_us"], rel=1e-3)
        assert slow["cpu_load"] == pytest.approx(2 * fast["cpu_load"], rel=1e-3)


def test_slow_processor_causes_late_replies(profile_runs):
    slow = nodesim.profile(
        "own-firmware", mcu="m0plus@2", nodes=["base"], overrides=SHORT_RUN_OVERRIDES
    )["runs"][0]
    assert profile_runs[0]["late_replies"] == 0
    assert [node["id"] for node in slow["nodes"]] == ["base"]
    assert slow["nodes"][0]["late_replies"] == slow["late_replies"] > 40


def test_configured_cycles_override_estimates(profile_runs):
    cycles = dict.fromkeys(profile_runs[0]["nodes"][0]["operations"], 0) | {"mul": 1000}
    run = nodesim.profile("own-firmware", overrides=SHORT_RUN_OVERRIDES | {"cpu.cycles": cycles})[
        "runs"
    ][0]
    assert run["nodes"][1]["functions"][0]["cycles"]["worst"] == 2000


def test_fixed_point_is_compared_with_f64(profile_runs):
    differences = profile_runs[0]["against_f64"]["range"]
    assert differences["compared"] > 40
    assert differences["max_m"] <= 0.001
    q4_run = nodesim.profile("own-firmware", number_format="q4", overrides=SHORT_RUN_OVERRIDES)[
        "runs"
    ][0]
    assert 0.01 < q4_run["against_f64"]["range"]["rms_m"] < 0.5


def test_saturations_report_source_lines(tmp_path):
    (tmp_path / "squares.py").write_text(SATURATING_SOURCE)
    scenario = tmp_path / "one.toml"
    scenario.write_text('duration_s = 1\n[[nodes]]\nid = "N"\nfirmware = "squares.py:step"\n')
    result = run_cli("profile", scenario, "--number-format", "q16", "-o", tmp_path / "out")
    product, quotient = json.loads((tmp_path / "out/profile.json").read_text())["runs"][0][
        "saturations"
    ]
    # 500 ** 2 needs 18 integer bits and a sign bit.
    assert (product["line"], product["highest"], product["holding_format"]) == (13, 250_000, "q13")
    assert (quotient["line"], quotient["times"], quotient["holding_format"]) == (14, 1, None)
    assert "squares.py:13" in result.out
    assert "Frac(13)" in result.out
    with (tmp_path / "out/functions.csv").open() as file:
        assert {row["name"] for row in csv.DictReader(file)} == {"step", "ticks_from_us"}
    second_result = run_cli("profile", scenario, "-o", tmp_path / "out")
    assert second_result.status == 2
    assert "already exists" in second_result.err


def test_weighted_stats_match_expanded_samples():
    rng = np.random.default_rng(0)
    columns, occurrences = rng.integers(0, 1000, (60, 2)), rng.integers(1, 30, 60)
    for column, stats in zip(columns.T, compute_column_stats(columns, occurrences), strict=True):
        samples = np.sort(column.repeat(occurrences))
        p99 = samples[int(np.ceil(0.99 * len(samples))) - 1]
        assert stats == pytest.approx(
            {"mean": samples.mean(), "p99": p99, "worst": samples[-1]}, 1e-4
        )


def test_keyboard_interrupt_propagates_from_step_hook():
    simulation = nodesim.Simulation("own-firmware")

    def raise_interrupt(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), install_step_hooks(simulation, {0: raise_interrupt}):
        simulation.run()
    assert simulation.now_s < 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--mcu", "m5"], "--mcu m5: choose from m0plus"),
        (["--mcu", "m4f@0"], "cpu.clock_mhz"),
        (["--number-format", "q16.16"], "--number-format q16.16"),
        (["--node", "tag9"], "did you mean"),
        (["--target-rmse-m", "-1"], "positive, finite distance"),
        (["--target-rmse-m", "1"], "locates no node"),
        (["--seeds", "0"], "--seeds 0"),
    ],
)
def test_invalid_options_are_reported(tmp_path, options, message):
    result = run_cli(
        "profile", "own-firmware", "--set", "duration_s=1", "-o", tmp_path / "out", *options
    )
    assert result.status == 2
    assert message in result.err
    assert not (tmp_path / "out").exists()
