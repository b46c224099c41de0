"""Times `robust` beside SciPy's robust least squares and GTSAM's Huber fit, on the same fixes.

    python tools/bench_fix.py [FIXES]

All three get ranges alone and the same prior position. `robust` runs in f64 with its counters
and index checks on, and its time includes packing the inputs and reading the answers.
GTSAM runs in a Python 3.14 environment that uv creates: see bench_fix_gtsam.py.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
from scipy.optimize import least_squares

from nodesim.analysis.fix_reference.scores import score_fixes
from nodesim.analysis.fix_reference.trials import (
    FixEstimates,
    FloatArray,
    Observations,
    TrialConfig,
    compute_lines_of_sight,
    generate_indoor_trials,
    generate_trials,
)
from nodesim.cli.terminal import print_table
from nodesim.report.formatting import format_metric, format_number
from nodesim.reproduction.secure_fix.batch import solve_trials

DEFAULT_FIX_COUNT = 1000
SEED = 7
REPEATS = 5
SOFT_L1_SIGMAS = 1.5
GTSAM_COMMAND = ("uv", "run", "--no-project", "--python", "3.14", "--with", "gtsam>=4.3.0")


def solve_scipy_soft_l1(
    anchors_m: FloatArray, ranges_m: FloatArray, start_m: FloatArray, sigma_m: float
) -> FloatArray:
    fit = least_squares(
        lambda position_m: compute_lines_of_sight(anchors_m, position_m)[0] - ranges_m,
        start_m,
        lambda position_m: -compute_lines_of_sight(anchors_m, position_m)[1],
        loss="soft_l1",
        f_scale=SOFT_L1_SIGMAS * sigma_m,
    )
    return np.asarray(fit.x)


def time_gtsam(setting: TrialConfig, observed: Observations) -> tuple[float, FixEstimates]:
    """The median of the CPU times that the peer process measures, and its fixes."""
    with tempfile.TemporaryDirectory() as directory:
        input_file, output_file = Path(directory, "input.npz"), Path(directory, "output.npz")
        np.savez(
            input_file,
            anchors_m=observed.anchors_m,
            ranges_m=observed.ranges_m,
            prior_m=observed.prior_m,
            sigma_m=setting.inlier_variance_m2**0.5,
            repeat_count=REPEATS,
        )
        script = Path(__file__).with_name("bench_fix_gtsam.py")
        subprocess.run([*GTSAM_COMMAND, script, input_file, output_file], check=True)
        with np.load(output_file) as outputs:
            return median(outputs["times_s"].tolist()), FixEstimates(outputs["position_m"])


def solve_each_trial(
    fit: Callable[[FloatArray, FloatArray, FloatArray, float], FloatArray],
    setting: TrialConfig,
    observed: Observations,
) -> FixEstimates:
    cases = zip(observed.anchors_m, observed.ranges_m, observed.prior_m, strict=True)
    return FixEstimates(np.array([fit(*case, setting.inlier_variance_m2**0.5) for case in cases]))


METHODS: dict[str, Callable[[TrialConfig, Observations], FixEstimates]] = {
    "robust": partial(solve_trials, "robust"),
    "SciPy soft-L1": partial(solve_each_trial, solve_scipy_soft_l1),
}


def time_method(
    name: str, setting: TrialConfig, observed: Observations
) -> tuple[float, FixEstimates]:
    """The median CPU time of a few runs, so that compiling is not counted."""
    times_s = []
    for _ in range(REPEATS):
        start_s = time.process_time()
        fixes = METHODS[name](setting, observed)
        times_s.append(time.process_time() - start_s)
    return median(times_s), fixes


def main(fix_count: int) -> None:
    if not shutil.which("uv"):
        sys.exit("The GTSAM peer needs uv on the PATH: pip install uv")
    trial_sets = {
        "paper": generate_trials(TrialConfig(doppler_sigma_hz=None), fix_count, SEED),
        "hall": generate_indoor_trials(fix_count, SEED),
    }
    rows = [["scene", "method", "µs a fix", "over robust", "RMSE", "median"]]
    for set_name, trials in trial_sets.items():
        results = {name: time_method(name, trials.config, trials.observations) for name in METHODS}
        results["GTSAM Huber"] = time_gtsam(trials.config, trials.observations)
        for name, (time_s, fixes) in results.items():
            metrics = score_fixes(trials, fixes)
            speed = format_number(1e6 * time_s / fix_count), f"{time_s / results['robust'][0]:.1f}"
            errors = format_metric("_m", metrics.rmse_m), format_metric("_m", metrics.median_m)
            rows.append([set_name, name, *speed, *errors])
    print_table(rows)


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else DEFAULT_FIX_COUNT)
