"""Experiment on the attack parameters and anchor corrections that `vmp` estimates."""

from typing import Any

import numpy as np
import polars as pl

from nodesim.analysis.fix_reference.scores import compute_rms
from nodesim.analysis.fix_reference.trials import TrialConfig, Trials, generate_trials
from nodesim.reproduction.results import Experiment
from nodesim.reproduction.secure_fix.batch import create_solver, prepare_batch

PRIOR_SETTING = TrialConfig(anchor_sigma_m=2.0)
TRUE_SETTING = TrialConfig(
    anchor_sigma_m=2.0, attack_rate=0.35, attack_mean_m=18.0, attack_variance_m2=25.0
)


def run_parameter_estimation(trial_count: int, seed: int) -> Experiment:
    trials = generate_trials(TRUE_SETTING, trial_count, seed)
    estimates = [_estimate_parameters(trials, trial) for trial in range(trial_count)]
    corrections_m, corrections_mps, rate, mean_m, sigma_m = map(
        np.array, zip(*estimates, strict=True)
    )
    errors_m = trials.observations.anchors_m - trials.anchors_m
    errors_mps = trials.observations.anchors_mps - trials.anchors_mps
    rows = [
        (
            "before the fix",
            *_get_attack_parameters(PRIOR_SETTING),
            compute_rms(errors_m),
            compute_rms(errors_mps),
        ),
        (
            *("after it", rate.mean(), mean_m.mean(), sigma_m.mean()),
            *(compute_rms(errors_m + corrections_m), compute_rms(errors_mps + corrections_mps)),
        ),
        ("truth", *_get_attack_parameters(TRUE_SETTING), None, None),
    ]
    columns = ["belief", "attack_rate", "attack_mean_m", "attack_sigma_m"]
    columns += ["anchor_rmse_m", "anchor_velocity_rmse_mps"]
    return Experiment(
        "learning",
        "What vmp learns from one fix",
        "It starts from its default beliefs, which are wrong here. Means over the trials.",
        pl.DataFrame(rows, columns, orient="row"),
    )


def _get_attack_parameters(setting: TrialConfig) -> tuple[float, float, float]:
    return setting.attack_rate, setting.attack_mean_m, setting.attack_variance_m2**0.5


def _estimate_parameters(trials: Trials, trial: int) -> tuple[Any, ...]:
    solver = create_solver("vmp", PRIOR_SETTING, has_attack_priors=False)
    program, block, _ = prepare_batch(solver, trials.observations[trial : trial + 1])
    program.run_block(block)
    model = block.args[1].refiner.model
    corrections_m = [correction.position_m[:2] for correction in model.anchors.corrections]
    corrections_mps = [correction.velocity_mps[:2] for correction in model.anchors.corrections]
    return (
        corrections_m,
        corrections_mps,
        model.attack.rate,
        model.attack.mean_m,
        model.attack.sigma_m,
    )
