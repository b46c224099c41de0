"""Summary metrics, compared with closed-form values or with another library."""

import json

import numpy as np
import pytest
from scipy.linalg import orthogonal_procrustes

from firmware_model.outputs import Status
from nodesim.analysis.streaming import MAX_STORED_VALUES, StreamingStatistics
from nodesim.analysis.summary import summarize_run
from nodesim.report.run_summary import format_headline, format_summary_lines
from tests.analysis.synthetic_runs import (
    PS_PER_MS,
    PS_PER_S,
    A,
    B,
    T,
    U,
    create_synthetic_run,
    make_fix_row,
    make_output_row,
    make_position_row,
    make_range_row,
)

ROUND_TIMES_PS = [100 * PS_PER_MS * number for number in range(1, 10)]
# T moves along y = 4 at 10 m/s, and U is stationary.
TRUTH = [
    make_position_row(A, 0, 0, 0),
    make_position_row(B, 0, 10, 0),
    make_position_row(T, 0, 0, 4),
    make_position_row(T, PS_PER_S, 10, 4),
]
TRUTH += [make_position_row(U, 0, 3, 4)]


@pytest.fixture
def summarize_tables(tmp_path):
    def summarize_tables(header=None, **tables):
        return summarize_run(
            create_synthetic_run(tmp_path / "t", {"truth": TRUTH} | tables, **header or {})
        )

    return summarize_tables


def test_fix_is_scored_at_its_measurement_time(summarize_tables):
    fixes = [
        make_fix_row(T, time_ps, 10 * time_ps / PS_PER_S + 0.03, 4.04, latency_ps=50 * PS_PER_MS)
        for time_ps in ROUND_TIMES_PS
    ]
    position = summarize_tables(estimates=fixes)["position"]
    assert position["rmse_m"] == pytest.approx(0.05)
    assert position["latency_median_ms"] == 50


def test_missing_and_refused_fixes_are_counted_separately_from_rmse(summarize_tables):
    fixes = [make_fix_row(U, time_ps, 3, 4) for time_ps in ROUND_TIMES_PS[:3] + ROUND_TIMES_PS[6:]]
    fixes.insert(3, make_fix_row(U, ROUND_TIMES_PS[3], 3, 11, Status.UNDERDETERMINED))
    position = summarize_tables(estimates=fixes)["position"]
    assert (position["expected"], position["missing"], position["refused"]) == (18, 12, 1)
    assert position["availability"] == pytest.approx(6 / 18)
    assert position["rmse_m"] == 0
    assert position["rmse_with_refused_m"] == pytest.approx(7 / 7**0.5)


def test_low_fix_rate_reduces_availability(summarize_tables):
    fixes = [make_fix_row(U, index * 140 * PS_PER_MS, 3, 4) for index in range(1, 72)]
    position = summarize_tables({"duration_s": 10, "subjects": (U,)}, estimates=fixes)["position"]
    assert position["availability"] == pytest.approx(1 / 1.4, abs=0.01)


def test_fix_published_after_run_end_is_excluded(summarize_tables):
    assert (
        summarize_tables(estimates=[make_fix_row(U, 900 * PS_PER_MS, 3, 4, latency_ps=PS_PER_S)])[
            "position"
        ]["published"]
        == 0
    )


def test_anchorless_alignment_matches_scipy_procrustes(summarize_tables):
    truth_m = np.array([[0, 0], [10, 0], [5, 4], [3, 4]])
    noisy_m = truth_m + np.random.default_rng(1).normal(0, 0.1, (4, 2))
    mirrored_m = noisy_m @ [[0.6, 0.8], [0.8, -0.6]] + 50
    fixes = [make_fix_row(node, PS_PER_S // 2, *point) for node, point in enumerate(mirrored_m)]
    centred = [points - points.mean(axis=0) for points in (mirrored_m, truth_m)]
    residuals_m = centred[0] @ orthogonal_procrustes(*centred)[0] - centred[1]
    position = summarize_tables({"anchorless": True}, estimates=fixes)["position"]
    assert position["rmse_m"] == pytest.approx(np.sqrt((residuals_m**2).sum() / 4), abs=1e-5)


def test_detection_rates_use_attack_intervals(summarize_tables):
    suspect_rows = [
        make_output_row(time_ps, subject=T, suspect=node, probability_ppm=900_000 * is_flagged)
        for time_ps in ROUND_TIMES_PS
        for node, is_flagged in ((A, time_ps == 100 * PS_PER_MS), (B, time_ps >= 700 * PS_PER_MS))
    ]
    attackers = [{"node": B, "start_ps": 600 * PS_PER_MS, "end_ps": 2 * PS_PER_S}]
    detection = summarize_tables(suspects=suspect_rows, attackers=attackers)["detection"]
    assert detection["true_positive_rate"] == 3 / 4
    assert detection["false_positive_rate"] == 1 / 14
    assert detection["time_to_alarm_s"] == pytest.approx(0.1)


def test_zero_false_alarms_are_reported_with_upper_bound(summarize_tables):
    suspect_rows = [
        make_output_row(index * PS_PER_MS, subject=T, suspect=A) for index in range(200)
    ]
    assert (
        "0 in 200 (below 1.49%)"
        in format_summary_lines(summarize_tables(suspects=suspect_rows))["Attackers"]
    )


def test_range_error_decomposes_into_link_bias_and_noise(summarize_tables):
    ranges = [
        make_range_row(U, A, index * 100 * PS_PER_MS, 5.3 + 0.02 * (-1) ** index)
        for index in range(10)
    ]
    ranges += [
        make_range_row(A, B, index * 100 * PS_PER_MS, 9.7 + 0.02 * (-1) ** index)
        for index in range(10)
    ]
    ranging = summarize_tables(ranges=ranges)["ranging"]
    assert ranging["bias_m"] == pytest.approx(0, abs=1e-9)
    assert ranging["rmse_m"] == pytest.approx(np.hypot(0.3, 0.02))
    assert ranging["link_noise_m"] == pytest.approx(0.02 * (10 / 9) ** 0.5)
    assert ranging["link_bias_m"] == pytest.approx(0.3, abs=1e-3)


def test_in_range_link_without_ranges_has_zero_rate(summarize_tables):
    ranges = [
        make_range_row(tag, A, index * 100 * PS_PER_MS, 5) for index in range(10) for tag in (T, U)
    ]
    ranges += [make_range_row(T, B, index * 200 * PS_PER_MS, 5) for index in range(5)]
    long_range, short_range = (
        summarize_tables({"reach_m": max_range_m}, ranges=ranges)["ranging"]
        for max_range_m in (30, 5.1)
    )
    assert (long_range["link_rate_worst_hz"], long_range["link_rate_median_hz"]) == (0, 7.5)
    assert short_range["link_rate_worst_hz"] == 10  # only U and A stay within 5.1 m


def test_data_age_is_time_averaged(summarize_tables):
    rows = [
        make_output_row(time_ps - 20 * PS_PER_MS, 20 * PS_PER_MS, reporter=T, hops=2)
        for time_ps in ROUND_TIMES_PS
    ]
    by_hops = summarize_tables(deliveries=rows)["network"]["by_hops"]
    assert by_hops == {"2": {"delivered": 9, "latency_median_ms": 20, "age_mean_ms": 70}}


def test_empty_run_has_null_metrics_and_no_nan(summarize_tables):
    summary = summarize_tables(truth=[])
    assert json.loads(json.dumps(summary, allow_nan=False))["position"]["rmse_m"] is None


def test_truncated_run_is_scored_and_flagged(summarize_tables):
    summary = summarize_tables(
        {"complete": False}, estimates=[make_fix_row(U, 300 * PS_PER_MS, 3, 5)]
    )
    assert (summary["sim_time_s"], summary["position"]["rmse_m"]) == (0.3, 1)
    assert "TRUNCATED" in format_headline(summary)


def test_streaming_sample_is_bounded_and_matches_numpy():
    values, sample = np.random.default_rng(2).exponential(size=2_000_000), StreamingStatistics()
    for chunk in np.array_split(values, 30):
        sample.add_values(chunk)
    assert len(sample.values) <= MAX_STORED_VALUES
    assert (sample.mean, sample.standard_deviation) == pytest.approx((values.mean(), values.std()))
    assert sample.compute_quantile(0.95) == pytest.approx(np.quantile(values, 0.95), rel=0.01)
