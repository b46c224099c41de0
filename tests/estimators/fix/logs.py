"""Synthetic logs of one tag, replayed through an estimator."""

import numpy as np
import polars as pl

import nodesim


def add_noise_m(distance_m, rng, anchor, time_s):
    return rng.normal(distance_m, 0.03)


def replay_ranges(
    directory,
    estimator,
    anchors_m,
    get_position_m,
    measure_range_m=add_noise_m,
    round_s=0.1,
    range_interval_s=0.0,
    round_count=200,
    overrides=None,
):
    """Return the result, and each estimate's error. A range of None is omitted."""
    rng = np.random.default_rng(7)
    rows = []
    for round_index in range(round_count):
        for anchor, anchor_m in enumerate(anchors_m):
            time_s = round(round_index * round_s + anchor * range_interval_s, 6)
            distance_m = np.linalg.norm(np.subtract(get_position_m(time_s), anchor_m))
            rows.append(
                (time_s, "T", f"A{anchor}", measure_range_m(distance_m, rng, anchor, time_s))
            )
    ranges = pl.DataFrame(rows, ["time_s", "from", "to", "range_m"], orient="row")
    ranges.drop_nulls().write_csv(directory / "ranges.csv")
    anchors = [(f"A{anchor}", *anchor_m) for anchor, anchor_m in enumerate(anchors_m)]
    pl.DataFrame(anchors, ["id", "x_m", "y_m"], orient="row").write_csv(directory / "anchors.csv")
    result = nodesim.replay(
        directory / "ranges.csv",
        anchors=directory / "anchors.csv",
        estimator=estimator,
        overrides=overrides or {},
    )
    truth_m = [get_position_m(time_s) for time_s in result.estimates["time_s"]]
    return result, np.linalg.norm(result.estimates["x_m", "y_m"].to_numpy() - truth_m, axis=1)
