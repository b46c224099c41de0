"""Benchmark `nodesim.replay` on synthetic logs of 100,000 and 1,000,000 rows (CPU time, best of 3).

The time includes parsing, estimation, scoring and writing the run directory, but not compilation.
The baseline is one `scipy.optimize.least_squares` fix per round, timed on part of the same log.
"""

import tempfile
import time
import timeit
from itertools import combinations, product
from pathlib import Path

import numpy as np
import polars as pl
from numpy.typing import NDArray
from scipy.optimize import least_squares

import nodesim

ROW_COUNTS = (100_000, 1_000_000)
ROUND_S = 0.1
NOISE_M = 0.05
ANCHORS_M = np.array([(x_m, y_m) for x_m in (0, 10, 20, 30) for y_m in (0, 20)])
TAG_COUNT, PEER_COUNT = 3, 8
REPEATS = 3
BASELINE_FIX_COUNT = 500


def write_log(directory: Path, row_count: int, has_anchors: bool) -> dict[str, Path]:
    rng = np.random.default_rng(1)
    mobile_count = TAG_COUNT if has_anchors else PEER_COUNT
    anchor_ids = range(mobile_count, mobile_count + len(ANCHORS_M))
    links = np.array(
        list(
            product(range(mobile_count), anchor_ids)
            if has_anchors
            else combinations(range(mobile_count), 2)
        )
    )
    time_s = np.arange(row_count // len(links) + 1) * ROUND_S
    angles = time_s[:, None, None] * rng.uniform(0.05, 0.1, (mobile_count, 2)) + rng.uniform(
        0, 6, (mobile_count, 2)
    )
    paths_m = np.sin(angles) * (13, 8) + (15, 10)
    positions_m = np.hstack([paths_m, np.broadcast_to(ANCHORS_M, (len(time_s), *ANCHORS_M.shape))])
    true_m = np.linalg.norm(
        positions_m[:, links[:, 0]] - positions_m[:, links[:, 1]], axis=2
    ).ravel()
    tables = {
        "ranges": pl.DataFrame(
            {
                "time_s": np.repeat(time_s, len(links)),
                "from": np.tile(links[:, 0], len(time_s)),
                "to": np.tile(links[:, 1], len(time_s)),
                "range_m": true_m + rng.normal(0, NOISE_M, len(true_m)),
            }
        ).head(row_count),
        "truth": create_position_table(
            np.tile(range(mobile_count), len(time_s)), paths_m.reshape(-1, 2)
        ).with_columns(time_s=np.repeat(time_s, mobile_count)),
    }
    if has_anchors:
        tables["anchors"] = create_position_table(np.array(anchor_ids), ANCHORS_M)
    for role, table in tables.items():
        table.write_csv(directory / f"{role}.csv", float_precision=3)
    return {role: directory / f"{role}.csv" for role in tables}


def create_position_table(ids: NDArray[np.int64], positions_m: NDArray[np.float64]) -> pl.DataFrame:
    return pl.DataFrame({"id": ids, "x_m": positions_m[:, 0], "y_m": positions_m[:, 1]})


def time_replay_s(files: dict[str, Path]) -> float:
    def run_replay() -> None:
        nodesim.replay(files["ranges"], anchors=files.get("anchors"), truth=files["truth"])

    return min(timeit.repeat(run_replay, "gc.enable()", time.process_time, REPEATS, number=1))


def time_scipy_per_row_s(ranges: Path) -> float:
    def compute_residuals_m(
        fix_m: NDArray[np.float64], range_m: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        return np.array(np.linalg.norm(ANCHORS_M - fix_m, axis=1) - range_m)

    range_m = pl.read_csv(ranges, n_rows=BASELINE_FIX_COUNT * len(ANCHORS_M))["range_m"].to_numpy()
    started_s = time.process_time()
    for fix_range_m in range_m.reshape(-1, len(ANCHORS_M)):
        least_squares(compute_residuals_m, ANCHORS_M.mean(axis=0), args=(fix_range_m,))
    return (time.process_time() - started_s) / len(range_m)


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, has_anchors in (("track", True), ("stress", False)):
            time_replay_s(write_log(Path(directory), 1000, has_anchors))  # compiles
            small_s, large_s = (
                time_replay_s(write_log(Path(directory), row_count, has_anchors))
                for row_count in ROW_COUNTS
            )
            print(
                f"{name}: {small_s:.2f} s and {large_s:.2f} s, a ratio of {large_s / small_s:.1f}"
            )
            if has_anchors:
                baseline_s = time_scipy_per_row_s(Path(directory) / "ranges.csv") * ROW_COUNTS[-1]
                print(f"  {baseline_s / large_s:.0f} times as fast as SciPy's fixes alone")


if __name__ == "__main__":
    main()
