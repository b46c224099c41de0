"""Update rate, missing fixes, data age, events and the fallback fraction."""

import numpy as np
import pytest

import nodesim
from nodesim.analysis.summary import summarize_run
from nodesim.analysis.time_index import TimeIndex
from nodesim.report.run_summary import format_summary_lines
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

TRUTH = [
    make_position_row(A, 0, 0, 0),
    make_position_row(B, 0, 10, 0),
    make_position_row(T, 0, 0, 4),
    make_position_row(U, 0, 3, 4),
]


@pytest.fixture
def summarize_tables(tmp_path):
    def summarize_tables(header=None, **tables):
        header = {"duration_s": 10} | (header or {})
        return summarize_run(
            create_synthetic_run(tmp_path / "trace", {"truth": TRUTH} | tables, **header)
        )

    return summarize_tables


def make_fixes(times_ms, subjects=(T, U)):
    return [
        make_fix_row(subject, time_ms * PS_PER_MS, 3, 4)
        for time_ms in times_ms
        for subject in subjects
    ]


def make_power_rows(*changes):
    return [
        {"node": node, "time_ps": round(at_s * PS_PER_S), "on": on} for node, at_s, on in changes
    ]


def test_summary_starts_with_achieved_and_requested_rate(summarize_tables):
    summary = summarize_tables({"round_s": 2}, estimates=make_fixes(range(1000, 10_000, 2000)))
    position = summary["position"]
    assert (position["update_rate_hz"], position["requested_rate_hz"]) == (0.5, 10)
    first_line = next(iter(format_summary_lines(summary).values()))
    assert first_line == "0.5 Hz of fixes per node, of 10 Hz requested, as one round takes 2 s"


def test_node_without_fixes_is_counted(summarize_tables):
    summary = summarize_tables(estimates=make_fixes(range(50, 10_000, 100), [T]))
    position = summary["position"]
    assert (position["update_rate_hz"], position["update_rate_worst_hz"]) == (5, 0)
    assert "1 node never had a fix" in format_summary_lines(summary)["Rate"]


@pytest.mark.parametrize(
    ("header", "tables", "expected"),
    [
        ({"round_s": 30}, {}, "one round takes 30 s, and the run ended after 10 s"),
        ({}, {}, "no range was measured"),
        ({}, {"ranges": [make_range_row(T, B, PS_PER_S, 5)]}, "no range reached the host A"),
        ({"host": None}, {"ranges": [make_range_row(T, B, PS_PER_S, 5)]}, "finished no estimate"),
        ({}, {"estimates": [make_fix_row(T, PS_PER_S, 0, 0, status=3)]}, "1 underdetermined"),
    ],
)
def test_run_without_fixes_states_the_cause(summarize_tables, header, tables, expected):
    summary = summarize_tables(header, **tables)
    assert summary["position"]["update_rate_hz"] == 0
    assert expected in format_summary_lines(summary)["No fix"]


@pytest.mark.parametrize(
    ("tables", "expected_ms"),
    [
        (
            {
                "truth": [
                    *TRUTH,
                    make_position_row(T, PS_PER_S, 0, 4),
                    make_position_row(T, 2 * PS_PER_S, 100, 4),
                ]
            },
            20 + 100 / 2,
        ),
        ({"power": make_power_rows((B, 1, 0))}, 20 + 100 / 2),
        # An outage: nine intervals of 100 ms, then one of 9,080 ms.
        ({"power": make_power_rows((A, 1, 0))}, 20 + (9 * 100**2 + 9080**2) / 2 / 9980),
    ],
    ids=["tag leaves", "reporter fails", "host fails"],
)
def test_age_excludes_reporters_with_nothing_to_report(summarize_tables, tables, expected_ms):
    times_ps = range(0, PS_PER_S, 100 * PS_PER_MS)
    summary = summarize_tables(
        {"reach_m": 30},
        ranges=[make_range_row(T, B, time_ps, 5) for time_ps in times_ps],
        deliveries=[
            make_output_row(time_ps, 20 * PS_PER_MS, reporter=B, hops=1) for time_ps in times_ps
        ],
        **tables,
    )
    assert summary["network"]["age_mean_ms"] == pytest.approx(expected_ms)


def test_each_event_has_its_outage_and_recovery_time(summarize_tables):
    times_ms = [*range(100, 2001, 100), *range(2700, 8001, 100)]
    power = make_power_rows((A, 2, 0), (A, 2, 1), (B, 5, 0), (A, 8, 0))
    summary = summarize_tables(estimates=make_fixes(times_ms), power=power)
    assert [tuple(event.values()) for event in summary["events"]["list"]] == [
        ("reboot", ["A"], 2, 2, 0.7, 0.7),
        ("fail", ["B"], 5, 0, 0, 0),
        ("fail", ["A"], 8, 2, 2, None),
    ]
    assert (summary["events"]["max_outage_s"], summary["events"]["unrecovered_count"]) == (2, 1)
    assert (
        "A failed at 8 s: outage of 2 s on 2 nodes, no recovery"
        in format_summary_lines(summary)["Events"]
    )


def test_join_is_one_event_and_recovers_at_the_first_fix(summarize_tables):
    power = make_power_rows((T, 0, 0), (T, 4, 1))
    fixes = make_fixes(range(100, 4500, 100), [U]) + make_fixes(range(4500, 10_000, 100))
    (event,) = summarize_tables(estimates=fixes, power=power)["events"]["list"]
    assert tuple(event.values()) == ("join", ["T"], 4, 1, 0.5, 0.5)


def test_host_outage_matches_the_estimates_table():
    events = [
        {"kind": kind, "nodes": ["sink"], "at_s": at_s} for kind, at_s in (("fail", 1), ("join", 2))
    ]
    result = nodesim.run("warehouse", overrides={"duration_s": 6, "events": events})
    estimates = result.run.read_published("estimates")
    is_later = (estimates["ready_ps"] > 2 * PS_PER_S) & (estimates["status"] == 0)
    recovered_s = max(
        estimates["ready_ps"][is_later & (estimates["subject"] == subject)].min() / PS_PER_S
        for subject in result.run.header.subjects
    )
    failure, join = result.summary["events"]["list"]
    assert failure["outage_s"] == pytest.approx(recovered_s - 1, abs=0.11)
    assert join["recovery_s"] == pytest.approx(recovered_s - 2, abs=0.11)


def test_battery_life_is_not_extended_by_time_spent_off():
    overrides = {"duration_s": 4, "nodes.T.battery_mah": 100}
    join = {"events": [{"kind": "join", "nodes": ["T"], "at_s": 2}]}
    always_on_h, late_h = (
        nodesim.run("warehouse", overrides=run_overrides).summary["energy"]["battery_life_h"]
        for run_overrides in (overrides, overrides | join)
    )
    assert late_h == pytest.approx(always_on_h, rel=0.05)


@pytest.mark.parametrize(("range_m", "expected_fraction"), [(30, 1), (200, 0)])
def test_fallback_share_depends_on_missing_links(range_m, expected_fraction):
    overrides = {"cpu.flop_budget": "unlimited", "radio.range_m": range_m, "duration_s": 20}
    result = nodesim.run("swarm", overrides=overrides)
    assert result.summary["position"]["fallback_share"] == pytest.approx(expected_fraction, abs=0.1)
    if expected_fraction:
        assert "its fallback, stress, solved" in repr(result)


def test_update_rate_is_in_replays_and_sweeps(tmp_path):
    result = nodesim.run("warehouse", overrides={"duration_s": 4})
    expected_hz = len(result.estimates) / 4 / 4
    result.export_csv(tmp_path / "log")
    replayed = nodesim.replay(tmp_path / "log/ranges.csv", anchors=tmp_path / "log/anchors.csv")
    assert replayed.summary["position"]["update_rate_hz"] == pytest.approx(10, rel=0.05)
    sweep = nodesim.sweep(
        "warehouse", out=tmp_path / "sweep", vary={"duration_s": [4]}, seeds=1, jobs=1
    )
    assert sweep.results["position.update_rate_hz"].to_list() == [expected_hz]


def test_time_index_matches_a_linear_search():
    keys, times, query_keys, query_times = np.random.default_rng(1).integers(0, 12, (4, 60))
    expected = []
    for key, time in zip(query_keys - 1, query_times, strict=True):
        matches = [
            (times[row], row) for row in range(60) if keys[row] == key and times[row] <= time
        ]
        expected.append(max(matches, default=(0, -1))[1])
    assert TimeIndex(keys, times).find_latest(query_keys - 1, query_times).tolist() == expected
