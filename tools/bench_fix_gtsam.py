"""The GTSAM peer of bench_fix.py. It runs on Python 3.14, since gtsam has no wheel for 3.15.

    python tools/bench_fix_gtsam.py INPUT.npz OUTPUT.npz

It imports nothing from nodesim, and measures its own CPU time, which excludes start-up.
"""

import sys
import time

import gtsam
import numpy as np
from numpy.typing import NDArray

type Reals = NDArray[np.float64]

HUBER_SIGMAS = 1.345
ANCHOR_PRIOR_SIGMA_M = 1e-4


def fit_huber(anchors_m: Reals, ranges_m: Reals, start_m: Reals, sigma_m: float) -> Reals:
    models = gtsam.noiseModel
    huber = models.mEstimator.Huber(HUBER_SIGMAS)
    noise = models.Robust.Create(huber, models.Isotropic.Sigma(1, sigma_m))
    pinned = models.Isotropic.Sigma(2, ANCHOR_PRIOR_SIGMA_M)
    graph, values, tag = gtsam.NonlinearFactorGraph(), gtsam.Values(), len(ranges_m)
    values.insert(tag, start_m)
    for anchor, (anchor_m, range_m) in enumerate(zip(anchors_m, ranges_m, strict=True)):
        values.insert(anchor, anchor_m)
        graph.add(gtsam.PriorFactorPoint2(anchor, anchor_m, pinned))
        graph.add(gtsam.RangeFactor2(tag, anchor, range_m, noise))
    return np.asarray(gtsam.LevenbergMarquardtOptimizer(graph, values).optimize().atPoint2(tag))


def main(input_file: str, output_file: str) -> None:
    with np.load(input_file) as inputs:
        cases = list(zip(inputs["anchors_m"], inputs["ranges_m"], inputs["prior_m"], strict=True))
        sigma_m, repeat_count = float(inputs["sigma_m"]), int(inputs["repeat_count"])
    times_s = []
    for _ in range(repeat_count):
        start_s = time.process_time()
        position_m = np.array([fit_huber(*case, sigma_m) for case in cases])
        times_s.append(time.process_time() - start_s)
    np.savez(output_file, position_m=position_m, times_s=times_s)


if __name__ == "__main__":
    main(*sys.argv[1:])
