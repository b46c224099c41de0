"""Fixes from a complete estimator, including its link tables, trust and budget, without a prior."""

import numpy as np

from firmware_model.hal import UNLIMITED_FLOPS
from nodesim.analysis.fix_reference.trials import WAVELENGTH_M, FixEstimates, Trials, advance_trials
from nodesim.reproduction.secure_fix.batch import compute_covariance_m2, create_site
from nodesim.reproduction.secure_fix.harness import FixHarness, RoundResult

ROUND_S = 0.05


def compute_fix(harness: FixHarness, trials: Trials, trial: int, time_s: float) -> RoundResult:
    observed, setting = trials.observations, trials.config
    for anchor in range(setting.anchors):
        index = trial, anchor
        harness.add_pose(time_s, anchor, observed.anchors_m[index], observed.anchors_mps[index])
        doppler_hz = observed.rates_mps[index] / WAVELENGTH_M if setting.doppler_sigma_hz else None
        harness.add_range(time_s, setting.anchors, anchor, observed.ranges_m[index], doppler_hz)
    result = harness.end_round(time_s)
    while not result.estimates:  # with a small budget, a fix takes several rounds
        time_s += ROUND_S
        next_round = harness.end_round(time_s)
        result = RoundResult(next_round.estimates, result.flops + next_round.flops)
    return result


def track_trials(
    name: str,
    trials: Trials,
    rounds: int,
    seed: int,
    flop_budget: int = UNLIMITED_FLOPS,
    number_format: str = "f64",
) -> tuple[Trials, FixEstimates]:
    """Track each of `trials` from a reset state. Return the last round's ground truth and fixes."""
    rng = np.random.default_rng([seed, 2])
    snapshots = [trials]
    while len(snapshots) < rounds:
        snapshots.append(advance_trials(snapshots[-1], ROUND_S, rng))
    harness = FixHarness(
        name, create_site(name, trials.config, ROUND_S), number_format, flop_budget
    )
    final_rounds, saturations = [], 0
    for trial in range(len(trials.observations)):
        harness.reset_state()
        harness.estimator.links.tags[0].audit_phase = trial  # includes audits in the mean cost
        round_results = [
            compute_fix(harness, snapshot, trial, step * ROUND_S)
            for step, snapshot in enumerate(snapshots)
        ]
        final_rounds.append(round_results[-1])
        saturations += harness.block.op_counters.saturations

    estimates = [result.estimates[0] for result in final_rounds]
    sigmas_m = np.nan_to_num([estimate.sigma_m[:2] for estimate in estimates])
    correlations = np.nan_to_num([estimate.correlation_xy for estimate in estimates])
    anchors = range(trials.config.anchors)
    return snapshots[-1], FixEstimates(
        position_m=np.array([estimate.position_m[:2] for estimate in estimates]),
        covariance_m2=compute_covariance_m2(sigmas_m, correlations),
        attack_probabilities=np.array(
            [[fix.attack_probabilities.get(anchor, 0) for anchor in anchors] for fix in estimates]
        ),
        flops=float(np.mean([result.flops for result in final_rounds])),
        saturations=saturations,
    )
