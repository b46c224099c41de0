import json
from datetime import UTC, datetime, timedelta
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import least_squares

import nodesim
from nodesim.cli import main
from nodesim.errors import InputError
from tests.logs.fixtures import (
    ANCHORS_M,
    compute_baseline_rmse_m,
    compute_rms,
    create_log,
    create_static_path,
    get_errors_m,
)


@pytest.fixture
def files(tmp_path):
    return create_log(duration_s=10).write_files(tmp_path)


def rewrite_rows(file, transform):
    """Apply `transform` to the data rows of `file`, which it takes and returns as lists of
    cells.
    """
    header, *rows = file.read_text().splitlines()
    changed = transform([row.split(",") for row in rows])
    file.write_text("\n".join([header, *(",".join(map(str, row)) for row in changed)]))


def write_anchorless_log(directory):
    positions_m = np.array(list(ANCHORS_M.values()), float)
    rng = np.random.default_rng(1)
    true_m = np.linalg.norm(positions_m[:, None] - positions_m, axis=2)
    rows = [
        f"{time_s / 5},N{initiator},N{responder},"
        f"{rng.normal(true_m[initiator, responder], 0.03):.3f}"
        for time_s in range(60)
        for initiator, responder in combinations(range(len(positions_m)), 2)
    ]
    (directory / "ranges.csv").write_text("\n".join(["time_s,from,to,range_m", *rows]))
    truth = (f"N{index},{x_m},{y_m}" for index, (x_m, y_m) in enumerate(positions_m))
    (directory / "truth.csv").write_text("\n".join(["id,x_m,y_m", *truth]))
    return {"ranges": directory / "ranges.csv", "truth": directory / "truth.csv"}


def test_cli_writes_run_directory_readable_by_report_and_export(files, tmp_path, capsys):
    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main(list(map(str, arguments)))
        return exit_info.value.code, capsys.readouterr()

    run, tables = tmp_path / "run", tmp_path / "tables"
    replay = ("replay", files["ranges"], "--anchors", files["anchors"], "--truth", files["truth"])
    status, captured = run_cli(*replay, "-o", run, "--json")
    summary = json.loads(captured.out)
    assert (status, summary["log"]["rows"]) == (0, 600)
    assert summary == json.loads((run / "summary.json").read_text())
    assert run_cli("report", run)[0] == run_cli("export", run, "--csv", tables)[0] == 0

    second_result = nodesim.replay(**{role: tables / f"{role}.csv" for role in files})
    assert second_result.estimates.equals(nodesim.Result(run).estimates)
    status, captured = run_cli(*replay, "-o", run)
    assert status == 2
    assert "--force" in captured.err


def test_anchorless_log_defaults_to_stress(tmp_path):
    summary = nodesim.replay(**write_anchorless_log(tmp_path)).summary
    assert summary["estimator"] == "stress"
    assert summary["position"]["rmse_m"] < 0.05


def test_estimator_option_selects_bundled_estimator(files):
    robust, track = (
        nodesim.replay(**files, estimator=name).summary for name in ("robust", "track")
    )
    assert robust["position"]["rmse_m"] < 0.08
    assert 0 < robust["budget"]["total_flops"] < track["budget"]["total_flops"]


def test_ground_truth_does_not_affect_estimates(files):
    scored = nodesim.replay(**files)
    unscored = nodesim.replay(files["ranges"], anchors=files["anchors"])
    assert unscored.estimates.equals(scored.estimates)
    assert unscored.summary["position"]["rmse_m"] is None


@pytest.mark.parametrize("has_anchors", [True, False])
def test_estimates_are_causal(files, tmp_path, has_anchors):
    files = files if has_anchors else write_anchorless_log(tmp_path)
    before = nodesim.replay(**files).estimates
    rewrite_rows(
        files["ranges"], lambda rows: (row if float(row[0]) < 5 else [*row[:3], 77] for row in rows)
    )
    after = nodesim.replay(**files).estimates
    assert before.filter(before["time_s"] < 5).equals(after.filter(after["time_s"] < 5))
    assert not before.equals(after)


def test_trace_hash_is_independent_of_row_order_and_anchor_case(files):
    before = nodesim.replay(**files).summary["trace_hash"]
    rewrite_rows(
        files["ranges"], lambda rows: ([*row[:2], row[2].lower(), row[3]] for row in rows[::-1])
    )
    rewrite_rows(files["anchors"], reversed)
    assert nodesim.replay(**files).summary["trace_hash"] == before


def test_iso_timestamps_give_same_positions(files):
    start = datetime(2025, 3, 4, 23, 59, 55, tzinfo=UTC)

    def to_iso_timestamps(rows):
        return ([(start + timedelta(seconds=float(row[0]))).isoformat(), *row[1:]] for row in rows)

    before = nodesim.replay(**files)
    rewrite_rows(files["ranges"], to_iso_timestamps)
    rewrite_rows(files["truth"], to_iso_timestamps)
    after = nodesim.replay(**files)
    np.testing.assert_allclose(get_errors_m(after), get_errors_m(before), atol=1e-6)
    assert after.estimates["time_s"][0] == pytest.approx(start.timestamp() + 0.05, abs=1e-3)


@pytest.mark.parametrize(("rate_hz", "max_interval_s"), [(50, 0.03), (3, 0.34), (0.2, 5.01)])
def test_each_round_yields_an_estimate(tmp_path, rate_hz, max_interval_s):
    result = create_log(rate_hz=rate_hz, duration_s=60 / rate_hz).run_replay(tmp_path)
    assert result.summary["position"]["by_status"]["ok"] == 60
    assert np.diff(result.estimates["time_s"]).max() < max_interval_s


def test_continuous_log_yields_an_estimate_per_second(tmp_path):
    log = create_log(paths={"T": create_static_path(4, 3)}, duration_s=3)
    log.time_s = 0.6 * np.arange(len(log.time_s))
    result = log.run_replay(tmp_path)
    assert np.diff(result.estimates["time_s"]).max() <= 1
    assert compute_rms(get_errors_m(result, start_s=10)) < 0.25


def test_mobile_anchor_poses_are_applied(tmp_path):
    """All nodes translate along x at 2 m/s, so the ranges equal those with static anchors."""
    files = create_log(duration_s=10).write_files(tmp_path)
    rewrite_rows(
        files["truth"], lambda rows: ([t, i, float(x) + 2 * float(t), y] for t, i, x, y in rows)
    )
    poses = (f"{t},{i},{x + 2 * t},{y},2,0" for t in range(11) for i, (x, y) in ANCHORS_M.items())
    files["anchors"].write_text("\n".join(["time_s,id,x_m,y_m,vx_mps,vy_mps", *poses]))
    assert nodesim.replay(**files).summary["position"]["rmse_m"] < 0.06


def test_dwm1001_log_needs_no_anchors_file(tmp_path):
    line = " ".join(
        f"0{name}0[{x:.2f},{y:.2f},0.00]={np.hypot(x - 4, y - 3):.2f}"
        for name, (x, y) in list(ANCHORS_M.items())[:4]
    )
    (tmp_path / "les.txt").write_text(f"{line}\n" * 5)
    estimates = nodesim.replay(tmp_path / "les.txt").estimates
    np.testing.assert_allclose(estimates.select("x_m", "y_m"), [[4, 3]] * 5, atol=0.02)


def solve_least_squares(epoch):
    def compute_residuals_m(position_m):
        return [
            np.linalg.norm(position_m - epoch.anchors_m[measurement.responder])
            - measurement.range_m
            for measurement in epoch.ranges
        ]

    return {"T": least_squares(compute_residuals_m, [5.0, 5.0]).x}


def test_python_function_estimator_is_scored(tmp_path):
    log = create_log(paths={"T": create_static_path(4, 3)}, duration_s=3)
    summary = log.run_replay(tmp_path, estimator=solve_least_squares).summary
    assert summary["estimator"] == "python:solve_least_squares"
    assert summary["position"]["rmse_m"] == pytest.approx(compute_baseline_rmse_m(log), rel=0.02)


def test_estimator_function_is_loaded_from_file(files, tmp_path):
    (tmp_path / "mine.py").write_text("def get_centre(epoch):\n    return {'T': (6, 4.5)}\n")
    summary = nodesim.replay(**files, estimator=f"{tmp_path}/mine.py:get_centre").summary
    assert summary["position"]["rmse_m"] == pytest.approx(3, abs=0.001)


@pytest.mark.parametrize("return_value", [[1, 2], {"X": (1, 2)}, {"T": (np.nan, 2)}, {"T": "here"}])
def test_a_function_that_returns_nonsense_is_told_and_leaves_no_summary(
    files, tmp_path, return_value
):
    with pytest.raises(InputError, match=r"at 0\.05 s: returned"):
        nodesim.replay(**files, out=tmp_path / "run", estimator=lambda epoch: return_value)
    assert not (tmp_path / "run" / "summary.json").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"estimator": "trak"}, "track"),
        ({"estimator": "stress-distributed"}, "needs peer messages"),
        ({"estimator": "track", "anchors": None}, "needs anchors"),
        ({"estimator": "absent.py:fix"}, "there is no file"),
        ({"height_m": 1.0}, "z_m column"),
        ({"overrides": {"radio.loss": 0.1}}, "radio"),
        ({"dimensions": 4}, "2 or 3"),
        ({"rate_hz": 0}, "--rate-hz"),
    ],
)
def test_invalid_option_raises_input_error(files, options, message):
    with pytest.raises(InputError, match=message):
        nodesim.replay(**files | options)


@pytest.mark.parametrize(
    ("role", "transform", "message"),
    [
        ("truth", lambda rows: ([float(t) + 1e9, *rest] for t, *rest in rows), "same clock"),
        ("truth", lambda rows: ([t, "X", x, y] for t, _, x, y in rows), "none of the nodes"),
        ("anchors", lambda rows: (["B" + i, x, y] for i, x, y in rows), "no range joins"),
        ("anchors", lambda rows: [*rows, ["A9", 2e5, 0]], "limit is 100,000"),
        ("ranges", lambda rows: [*rows, [1.7e9, "T", "A1", 1]], "line 602.*over 100 days"),
        ("ranges", lambda _: ([0, f"T{i}", "A1", 1] for i in range(2000)), "limit is 2,000"),
        (
            "ranges",
            lambda _: ([i, "T" + str(i % 1900 or ""), "A1", 1] for i in range(30_000)),
            "limit of 50,000,000 estimates",
        ),
    ],
)
def test_inconsistent_or_oversized_files_are_rejected(files, role, transform, message):
    rewrite_rows(files[role], transform)
    with pytest.raises(InputError, match=message):
        nodesim.replay(**files)


def test_skipped_rows_are_reported(files):
    rewrite_rows(files["ranges"], lambda rows: [*rows, [10, "T", "A1", "n/a"]])
    log = nodesim.replay(**files).summary["log"]
    assert log["skipped_rows"] == 1
    assert "skipped 1 row with no range_m, from line 602" in log["notes"][0]
