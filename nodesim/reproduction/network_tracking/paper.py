"""The paper's Figures 1 to 4 and Table I."""

from typing import Any

import numpy as np
import polars as pl

from nodesim.analysis.network_reference import flop_formulas
from nodesim.analysis.network_reference.filters import (
    ExtendedKalmanFilter,
    RangeMeasurements,
    UnscentedKalmanFilter,
)
from nodesim.analysis.network_reference.mds import compute_rms
from nodesim.analysis.network_reference.motion import SIDE_M, MotionModel, snr_to_relative_sigma
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.report.figure import create_line_figure
from nodesim.reproduction.network_tracking.trials import Trial, aggregate_runs, stack_positions
from nodesim.reproduction.results import Experiment

Row = dict[str, Any]

SLOW_MOTION = MotionModel(step_s=0.1, velocity_sigma_mps=0.1)
FAST_MOTION = MotionModel(step_s=1.0, velocity_sigma_mps=1.0)
NODE_COUNT, ANCHOR_COUNT, SNAPSHOT_COUNT = 10, 3, 250
SNRS_DB = (30, 50, 70)
MDS, BOUND, ALGORITHM_2 = "classical MDS", "posterior bound", "Algorithm 2"
TRACKERS: dict[str, tuple[str, dict[str, Any]]] = {
    "PIST": ("pist", {}),
    "PEST": ("pest", {}),
    "modified PEST": ("pest", {"inner_steps": 5}),
    "stress": ("stress", {}),
}
FILTERS = {"EKF": ExtendedKalmanFilter, "UKF": UnscentedKalmanFilter}
MDS_INITIAL_VARIANCE_M2, RANDOM_INITIAL_VARIANCE_M2 = 4.0, SIDE_M**2 / 6
DIVERGENCE_THRESHOLD_M, DIVERGENCE_BOUND_RATIO = 1.0, 10


def run_convergence(run_count: int, seed: int) -> Experiment:
    rows: list[Row] = []
    for run in range(run_count):
        trial = Trial(NODE_COUNT, (seed, run), snr_db=50, steps=50, motion=SLOW_MOTION)
        errors_m = {
            name: trial.compute_errors_m(positions_m, _select_anchors(trial))
            for name, positions_m in _run_trackers(trial).items()
        }
        for name in FILTERS:
            errors_m[f"{name}, random start"] = _compute_filter_errors_m(
                trial, name, is_random=True
            )
        curves_m = {
            name: np.sqrt(np.mean(method_errors_m**2, axis=1))
            for name, method_errors_m in errors_m.items()
        }
        curves_m[BOUND] = trial.compute_posterior_bounds_m(_select_anchors(trial))
        rows += [
            {"method": name, "snapshot": step + 1, "rmse_m": rmse_m}
            for name, curve_m in curves_m.items()
            for step, rmse_m in enumerate(curve_m)
        ]
    table = aggregate_runs(rows, "method", "snapshot")
    title = "Figure 1: error from the first snapshot on"
    figure = create_line_figure(
        title, table, "snapshot", "rmse_m", series="method", log_y=True, markers=False
    )
    description = (
        f"{run_count} runs of {NODE_COUNT} slow nodes at 50 dB. Maps are fitted on the three "
        "anchors."
    )
    summary_table = table.filter(pl.col("snapshot").is_in([1, 2, 5, 50])).pivot(
        "snapshot", index="method"
    )
    return Experiment("convergence", title, description, table, [figure], summary_table)


def run_slow_motion(run_count: int, seed: int) -> Experiment:
    return _sweep_snr(
        "slow_motion", "Figure 2: error against noise, slow", SLOW_MOTION, run_count, seed
    )


def run_fast_motion(run_count: int, seed: int) -> Experiment:
    return _sweep_snr(
        "fast_motion", "Figure 3: error against noise, fast", FAST_MOTION, run_count, seed
    )


def _sweep_snr(name: str, title: str, motion: MotionModel, run_count: int, seed: int) -> Experiment:
    rows: list[Row] = []
    for snr_db in SNRS_DB:
        for run in range(run_count):
            trial = Trial(
                NODE_COUNT, (seed, run), snr_db=snr_db, steps=SNAPSHOT_COUNT, motion=motion
            )
            rows += [{"snr_db": snr_db, **row} for row in _compare_methods(trial)]
    table = aggregate_runs(rows, "snr_db", "method").with_columns(
        prmse_m=pl.col("rmse_m") * NODE_COUNT**0.5,
    )
    figure = create_line_figure(title, table, "snr_db", "rmse_m", series="method", log_y=True)
    description = (
        f"{run_count} runs of {NODE_COUNT} nodes, Ts = {motion.step_s:g} s, sigma_w = "
        f"{motion.velocity_sigma_mps:g}. `rmse_m` is after a fit on the three anchors, and "
        "`rmse_best_fit_m` after one on all nodes. A filter starts from classical MDS; "
        "`lost_share` is of the runs in which it started at random instead."
    )
    summary_table = table.pivot("snr_db", index="method", values="rmse_m")
    return Experiment(name, title, description, table, [figure], summary_table)


def _compare_methods(trial: Trial) -> list[Row]:
    anchors = _select_anchors(trial)
    bound_m = trial.compute_posterior_bound_m(anchors)
    rows: list[Row] = [
        {
            "method": name,
            "rmse_m": trial.compute_rmse_m(positions_m, anchors),
            "rmse_best_fit_m": trial.compute_rmse_m(positions_m),
        }
        for name, positions_m in _run_trackers(trial).items()
    ]
    for name in FILTERS:
        mds_start_rmse_m, random_start_rmse_m = (
            compute_rms(_compute_filter_errors_m(trial, name, is_random)[-trial.scored_steps :])
            for is_random in (False, True)
        )
        has_diverged = random_start_rmse_m > max(
            DIVERGENCE_THRESHOLD_M, DIVERGENCE_BOUND_RATIO * bound_m
        )
        rows.append({"method": name, "rmse_m": mds_start_rmse_m, "lost_share": float(has_diverged)})
    return [*rows, {"method": BOUND, "rmse_m": bound_m}]


def run_missing_links(run_count: int, seed: int) -> Experiment:
    rows: list[Row] = []
    for node_count, repetitions in (
        (10, run_count),
        (50, run_count // 4 + 1),
        (200, run_count // 20 + 1),
    ):
        for max_range_m in (142, 100, 90, 80):
            for run in range(repetitions):
                trial = Trial(
                    node_count,
                    (seed, run),
                    max_range_m,
                    steps=100,
                    scored_steps=20,
                    motion=SLOW_MOTION,
                )
                missing_fraction = 1 - len(trial.snapshots[-1].pairs) / (
                    node_count * (node_count - 1) / 2
                )
                common_columns = {
                    "nodes": node_count,
                    "reach_m": max_range_m,
                    "missing_share": missing_fraction,
                }
                for method, strategy in ((ALGORITHM_2, "paper"), ("pist", "stress")):
                    rmse_m = trial.compute_rmse_m(
                        trial.run_estimator("pist", missing_links=strategy)
                    )
                    rows.append({**common_columns, "method": method, "rmse_m": rmse_m})
    table = aggregate_runs(rows, "nodes", "reach_m", "method").with_columns(
        prmse_m=pl.col("rmse_m") * pl.col("nodes").sqrt()
    )
    title = "Figure 4: network size and missing links"
    figure = create_line_figure(
        title, table, "nodes", "rmse_m", series="reach_m", panels="method", log_x=True, log_y=True
    )
    description = (
        "Slow nodes at 30 dB, with a best fit at each step. Algorithm 2 has rho = 1 and P = 1. "
        "`pist` is the default, which runs stress sweeps while links are missing."
    )
    summary_table = table.pivot("reach_m", index=["method", "nodes"], values="rmse_m")
    return Experiment("missing_links", title, description, table, [figure], summary_table)


def run_flop_counts(run_count: int, seed: int) -> Experiment:
    formulas = {
        "PIST, printed": flop_formulas.count_pist_flops,
        "PIST, sum of its row": flop_formulas.sum_pist_flop_terms,
        "PEST, printed": flop_formulas.count_pest_flops,
        "EKF, printed": flop_formulas.count_ekf_flops,
        "UKF, printed": flop_formulas.count_ukf_flops,
    }
    rows: list[Row] = []
    for node_count in (10, 50, 200):
        trial = Trial(node_count, (seed, 0), steps=30, motion=SLOW_MOTION)
        flops = {name: formula(node_count) for name, formula in formulas.items()}
        for name, (estimator, options) in TRACKERS.items():
            counts = [estimate.flops for estimate in trial.run_estimator(estimator, **options)]
            flops[f"{name}, counted"] = float(np.median(counts))
        rows += [
            {"method": name, "nodes": node_count, "flops": round(flops[name])} for name in flops
        ]
    table = pl.DataFrame(rows)
    title = "Table I: FLOPs for one snapshot"
    figure = create_line_figure(
        title, table, "nodes", "flops", series="method", log_x=True, log_y=True
    )
    description = (
        "By the paper's convention. The counts are of the firmware as it ran, and include squaring "
        "the ranges and keeping the frame, which the formulas leave out."
    )
    summary_table = table.pivot("nodes", index="method")
    return Experiment("operations", title, description, table, [figure], summary_table)


def _run_trackers(trial: Trial) -> dict[str, FloatArray]:
    positions_m = {
        name: stack_positions(trial.run_estimator(estimator, **options))
        for name, (estimator, options) in TRACKERS.items()
    }
    return {MDS: trial.run_classical_mds(), **positions_m}


def _select_anchors(trial: Trial) -> Mask:
    """Return a mask of the three nodes that span the largest triangle at the end of `trial`."""
    x, y = trial.tracks_m[-1].T
    areas = (x[:, None, None] - x) * (y[:, None] - y) - (x[:, None] - x) * (y[:, None, None] - y)
    return np.isin(np.arange(trial.node_count), np.unravel_index(areas.argmax(), areas.shape))


def _compute_filter_errors_m(trial: Trial, name: str, is_random: bool) -> FloatArray:
    """Return the errors of filter `name`, indexed by snapshot and non-anchor node."""
    anchors, tracks_m = _select_anchors(trial), trial.tracks_m
    start_m = trial.align_positions_m(trial.run_classical_mds(), anchors)[0]
    if is_random:
        start_m = trial.create_rng(2).uniform(0, SIDE_M, start_m.shape)
    variance_m2 = RANDOM_INITIAL_VARIANCE_M2 if is_random else MDS_INITIAL_VARIANCE_M2
    kalman = FILTERS[name](trial.motion, anchors, start_m, variance_m2)
    relative_sigma = snr_to_relative_sigma(trial.snr_db)
    positions_m = [
        kalman.process_ranges(
            true_positions_m,
            RangeMeasurements(
                snapshot.pairs, snapshot.ranges_m, snapshot.ranges_m * relative_sigma
            ),
        )
        for true_positions_m, snapshot in zip(tracks_m, trial.snapshots, strict=True)
    ]
    errors_m: FloatArray = np.linalg.norm(positions_m - tracks_m, axis=2)[:, ~anchors]
    return errors_m
