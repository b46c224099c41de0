"""Generate the two tables of docs/real-logs.md from nine public logs, which are not distributed.

    python tools/real_logs.py DATA [--save FILE] [--against FILE]

DATA has a directory per log, with ranges.csv, truth.csv and optionally anchors.csv. To evaluate a
change, --save the ratios before it and compare with --against afterwards. It is an improvement only
if every leave-one-out mean improves.
"""

import argparse
import json
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import numpy as np
import polars as pl
import tomli_w

import nodesim
from nodesim.analysis.calibration.robust import estimate_robust_sigma_m
from nodesim.analysis.calibration.samples import compare_with_truth
from nodesim.analysis.fixes import compute_range_errors_m
from nodesim.analysis.truth import FloatArray
from nodesim.log_replay.recording import read_recording

SEEDS = range(1, 11)  # pooled, because each seed draws different link biases
EMULATED_ROUNDS = 100
TOLERANCE = 0.25


@dataclass(frozen=True)
class Log:
    name: str
    height_m: float | None
    baseline_m: float  # lowest RMSE among the standard solvers
    max_ratio: float = 1.05  # limit on nodesim's RMSE divided by `baseline_m`

    def get_files(self, data_directory: Path) -> dict[str, Path]:
        files = {
            role: data_directory / self.name / f"{role}.csv"
            for role in ("ranges", "truth", "anchors")
        }
        return {role: file for role, file in files.items() if role != "anchors" or file.exists()}


LOGS = (
    Log("cmu_plaza2", None, 4.419),
    Log("cuhksz_fast", 0.97, 0.179),
    Log("ghent_iiot19", 1.5, 0.216),
    Log("hanyang_los_a1", 1.13, 1.240),
    Log("hanyang_nlos_b3", 1.0, 0.545),
    Log("seamk_dwm1001_les", 0.0, 0.087),
    Log("michigan_pairs_4", None, 0.234, max_ratio=1.2),  # its baseline is non-causal
    Log("tiers_swarm_moving", None, 0.271),
    Log("trento_plant", None, 0.793),
)


def measure_rmse_m(data_directory: Path, log: Log, number_format: str = "f32") -> float:
    """Replay `log` and return the horizontal RMSE over all estimates, regardless of status."""
    files = log.get_files(data_directory)
    result = nodesim.replay(
        files["ranges"],
        anchors=files.get("anchors"),
        truth=files["truth"],
        height_m=log.height_m,
        overrides={"cpu.number_format": number_format},
    )
    return float(result.summary["position"]["rmse_with_refused_m"])


def compute_mean_excluding(ratios: dict[str, float], excluded_name: str) -> float:
    return geometric_mean(ratio for name, ratio in ratios.items() if name != excluded_name)


def print_accuracy(data_directory: Path) -> dict[str, float]:
    errors_m = {log.name: measure_rmse_m(data_directory, log) for log in LOGS}
    ratios = {log.name: errors_m[log.name] / log.baseline_m for log in LOGS}
    print(
        "| Log | `--height-m` | Baseline (m) | nodesim (m) | In q16 (m) | Ratio "
        "| Leave-one-out mean |"
    )
    print("|---|---|---|---|---|---|---|")
    for log in LOGS:
        height = "" if log.height_m is None else log.height_m
        print(
            f"| {log.name} | {height} | {log.baseline_m:.3f} | {errors_m[log.name]:.3f} "
            f"| {measure_rmse_m(data_directory, log, 'q16'):.3f} | {ratios[log.name]:.2f} "
            f"| {compute_mean_excluding(ratios, log.name):.2f} |"
        )
    print(f"\nGeometric mean of the ratios: {geometric_mean(ratios.values()):.3f}\n")
    return ratios


def compute_error_stats_m(error_m: FloatArray) -> FloatArray:
    return np.array(
        [np.median(error_m), estimate_robust_sigma_m(error_m), np.quantile(np.abs(error_m), 0.95)]
    )


def predict_second_half(
    data_directory: Path, log: Log, directory: Path
) -> tuple[FloatArray, FloatArray]:
    """Return the measured and emulated median, robust sigma and p95 of the second half's errors."""
    files = log.get_files(data_directory)
    ranges = pl.read_csv(files["ranges"], schema_overrides=_create_string_schema("from", "to"))
    has_timestamps = ranges["time_s"].n_unique() > 1
    order = pl.col("time_s") if has_timestamps else pl.int_range(pl.len()).over("from", "to")
    is_first_half = order <= (
        order.median() if has_timestamps else order.median().over("from", "to")
    )
    ranges.filter(is_first_half).write_csv(directory / "first.csv")
    ranges.filter(~is_first_half).write_csv(directory / "second.csv")
    anchors, truth = files.get("anchors"), files["truth"]
    nodesim.calibrate(directory / "first.csv", directory / "fit.toml", truth=truth, anchors=anchors)
    measured = compare_with_truth(read_recording(directory / "second.csv", anchors, truth))

    scenario = _write_scenario(files, ranges.filter(~is_first_half)["time_s"].to_numpy(), directory)
    emulated_m = []
    for seed in SEEDS:
        result = nodesim.run(nodesim.load(scenario, seed=seed))
        run = result.run
        rows = run.read_published("ranges")
        endpoints = np.array(
            [
                [run.get_address(measured.ids[endpoint]) for endpoint in link]
                for link in measured.link_endpoints
            ]
        )
        is_logged_link = np.zeros((len(run.ids), len(run.ids)), np.bool_)
        is_logged_link[endpoints[:, 0], endpoints[:, 1]] = is_logged_link[
            endpoints[:, 1], endpoints[:, 0]
        ] = True
        emulated_m.append(
            compute_range_errors_m(run, rows)[is_logged_link[rows["initiator"], rows["responder"]]]
        )
    return compute_error_stats_m(measured.error_m), compute_error_stats_m(
        np.concatenate(emulated_m)
    )


def _create_string_schema(*columns: str) -> dict[str, type[pl.String]]:
    return dict.fromkeys(columns, pl.String)


def _write_scenario(files: dict[str, Path], time_s: FloatArray, directory: Path) -> Path:
    """Write a scenario with the log's anchors, and its tags on their true paths over `time_s`."""
    duration_s = max(float(np.ptp(time_s)), 60.0)
    truth = pl.read_csv(files["truth"], schema_overrides=_create_string_schema("id"))
    paths = truth.with_columns(pl.col("time_s") - time_s.min())
    paths.write_csv(directory / "paths.csv")
    role = "tag" if "anchors" in files else "peer"
    nodes = [
        {"id": name, "role": role, "mobility": {"kind": "trace", "file": "paths.csv"}}
        for name in truth["id"].unique(maintain_order=True)
    ]
    if "anchors" in files:
        nodes.append({"role": "anchor", "positions_file": str(files["anchors"].absolute())})
    scenario = {
        "calibration": "fit.toml",
        "duration_s": duration_s,
        "radio": {"range_m": 300},
        "ranging": {"period_ms": 1000 * duration_s / EMULATED_ROUNDS},
        "localization": {"estimator": "none"},
        "trace": {"level": "results"},
        "nodes": nodes,
    }
    (directory / "scenario.toml").write_text(tomli_w.dumps(scenario))
    return directory / "scenario.toml"


def print_predictions(data_directory: Path) -> None:
    print("| Log | Median (m) | Standard deviation (m) | 95th percentile (m) |")
    print("|---|---|---|---|")
    for log in LOGS:
        with tempfile.TemporaryDirectory() as directory:
            pairs = zip(*predict_second_half(data_directory, log, Path(directory)), strict=True)
        cells = (
            f"{measured:.3f} / "
            + ("{:.3f}" if abs(emulated / measured - 1) <= TOLERANCE else "**{:.3f}**").format(
                emulated
            )
            for measured, emulated in pairs
        )
        print(f"| {log.name} | {' | '.join(cells)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--save", type=Path)
    parser.add_argument("--against", type=Path)
    options = parser.parse_args()
    ratios = print_accuracy(options.data)
    if options.save:
        options.save.write_text(json.dumps(ratios))
    if options.against:
        previous_ratios = json.loads(options.against.read_text())
        for name in ratios:
            change = (
                compute_mean_excluding(ratios, name) / compute_mean_excluding(previous_ratios, name)
                - 1
            )
            print(f"Without {name}, the mean has changed by {change:+.1%}")
    if not (options.save or options.against):
        print_predictions(options.data)


if __name__ == "__main__":
    main()
