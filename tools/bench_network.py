"""Benchmark one network tracker update against NumPy's eigh and scikit-learn's SMACOF.

All methods process the same fully connected snapshots on one thread. Loading the ranges into a
matrix or the firmware's queue is timed separately.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import typer
from sklearn.manifold import smacof
from threadpoolctl import threadpool_limits

from nodesim.analysis.network_reference.mds import build_range_matrix, solve_classical_mds
from nodesim.analysis.truth import FloatArray
from nodesim.reproduction.network_tracking.harness import (
    LeaderHarness,
    create_epoch_event,
    create_range_events,
    decode_estimates,
)
from nodesim.reproduction.network_tracking.trials import Snapshot, Trial

BASELINES = {"pist": "eigh", "stress": "smacof"}
BATCH_SIZE = 10  # methods are interleaved, so that background load affects all equally


def main(
    nodes: int = 200, snapshots: int = 200, seed: int = 100, number_format: str = "f32"
) -> None:
    trial = Trial(nodes, seed, steps=snapshots, scored_steps=snapshots * 3 // 4)
    harnesses = {
        name: LeaderHarness(name, trial.create_site(), number_format) for name in BASELINES
    }
    times_s: dict[str, list[float]] = defaultdict(list)
    positions_m: dict[str, list[FloatArray]] = defaultdict(list)

    @contextmanager
    def measure_time(name: str) -> Iterator[None]:
        start_s = time.thread_time()
        yield
        times_s[name].append(time.thread_time() - start_s)

    def run_method(name: str, snapshot: Snapshot) -> FloatArray:
        if name in harnesses:
            harness = harnesses[name]
            harness.now_us += round(harness.site.round_s * 1e6)
            harness.leader.load_events(
                create_range_events(harness.now_us, snapshot.pairs, snapshot.ranges_m)
            )
            with measure_time("queue"):
                harness.runner.run_driver()
            harness.leader.load_events(create_epoch_event(harness.now_us))
            with measure_time(name):
                rows = harness.runner.run_driver()
            return decode_estimates(harness.site, rows, 0).positions_m
        with measure_time("matrix"):
            matrix_m = build_range_matrix(nodes, snapshot.pairs, snapshot.ranges_m)
        with measure_time(name):
            if name == "eigh":
                return solve_classical_mds(matrix_m)
            start_m = positions_m[name][-1] if positions_m[name] else positions_m["eigh"][0]
            return np.asarray(smacof(matrix_m, init=start_m, n_init=1)[0])

    for batch_start in range(0, snapshots, BATCH_SIZE):
        for name in ("eigh", "pist", "smacof", "stress"):
            for snapshot in trial.snapshots[batch_start : batch_start + BATCH_SIZE]:
                positions_m[name].append(run_method(name, snapshot))

    median_us = {name: 1e6 * np.median(samples_s) for name, samples_s in times_s.items()}
    print(f"{'method':8}{'update us':>11}{'loading us':>12}{'RMSE m':>9}{'speed-up':>10}")
    for estimator, baseline in BASELINES.items():
        for name, load_phase in ((baseline, "matrix"), (estimator, "queue")):
            rmse_m = trial.compute_rmse_m(np.array(positions_m[name]))
            speed_up = np.median(np.divide(times_s[baseline], times_s[name]))
            print(
                f"{name:8}{median_us[name]:11.0f}{median_us[load_phase]:12.0f}"
                f"{rmse_m:9.3f}{speed_up:10.1f}"
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        typer.run(main)
