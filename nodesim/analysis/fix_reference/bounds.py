"""Cramer-Rao bounds on the error of an estimator that knows the attacker labels."""

import numpy as np

from nodesim.analysis.fix_reference.baselines import compute_normal_matrix
from nodesim.analysis.fix_reference.scores import Score
from nodesim.analysis.fix_reference.trials import (
    ATTACK_MEAN_SIGMA_M,
    OFFSET_SIGMA_MPS,
    SPEED_SIGMA_MPS,
    FloatArray,
    Trials,
    compute_lines_of_sight,
    compute_rate_jacobian,
    project_vectors,
)


def compute_bayesian_bound(trials: Trials) -> Score:
    """Return bounds on the position and velocity RMSE, evaluated at the true states of `trials`.

    The unknowns are the position, the velocity, the CFO and the attack's mean.
    """
    config = trials.config
    distances_m, directions = compute_lines_of_sight(trials.anchors_m, trials.position_m)
    zero = np.zeros_like(distances_m)[..., None]
    prior_sigmas = [config.prior_sigma_m] * 2 + [SPEED_SIGMA_MPS] * 2
    prior_sigmas += [OFFSET_SIGMA_MPS, ATTACK_MEAN_SIGMA_M]

    jacobian = np.block([-directions, zero, zero, zero, trials.malicious[..., None]])
    variances_m2 = np.where(trials.malicious, config.attack_variance_m2, config.range_sigma_m**2)
    information = compute_normal_matrix(jacobian, 1 / (variances_m2 + config.anchor_sigma_m**2))
    information += np.diag(np.power(prior_sigmas, -2.0))
    if config.doppler_sigma_hz is not None:
        relative_mps = trials.anchors_mps - trials.velocity_mps[:, None]
        rate_jacobian = compute_rate_jacobian(relative_mps, distances_m, directions)
        variances = config.rate_variance + config.anchor_sigma_m**2 * project_vectors(
            rate_jacobian, rate_jacobian
        )
        jacobian = np.block([rate_jacobian, -directions, zero + 1, zero])
        information += compute_normal_matrix(jacobian, 1 / variances)
    min_variances: FloatArray = np.linalg.inv(information).mean(axis=0).diagonal()
    rmse_m, rmse_mps = np.sqrt([min_variances[:2].sum(), min_variances[2:4].sum()]).tolist()
    return Score(rmse_m, velocity_rmse_mps=None if config.doppler_sigma_hz is None else rmse_mps)
