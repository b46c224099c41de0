"""The posterior mean, which has the minimum mean squared error. It is too slow for a node.

It uses the true attack rate and site boundary. The labels and the anchors' velocities and offsets
are marginalized exactly; the attack's mean is treated as independent between anchors.
"""

from dataclasses import replace

import numpy as np

from nodesim.analysis.fix_reference.baselines import (
    GRID_CELLS_PER_SIDE,
    build_grid_m,
    compute_grid_residuals_m,
    compute_label_likelihoods,
    compute_normal_matrix,
)
from nodesim.analysis.fix_reference.trials import (
    ATTACK_MEAN_SIGMA_M,
    OFFSET_SIGMA_MPS,
    SPEED_SIGMA_MPS,
    BoolArray,
    FixEstimates,
    FloatArray,
    Observations,
    TrialConfig,
    compute_lines_of_sight,
    compute_rate_jacobian,
    project_vectors,
    rotate_90_degrees,
)

LINEARIZATION_LIMIT_M = 0.5  # smaller anchor errors are modelled as additional range noise
REFINED_CELL_COUNT = 24
SUBDIVISIONS = 7
MCMC_ITERATIONS = 2000
MOTION_PRECISION = np.diag(np.power([SPEED_SIGMA_MPS, SPEED_SIGMA_MPS, OFFSET_SIGMA_MPS], -2.0))


def compute_posterior_mean(
    config: TrialConfig, observations: Observations, seed: int = 0
) -> FixEstimates:
    """Return the posterior mean of each trial. `config` must include Doppler."""
    config = replace(config, attack_variance_m2=config.attack_variance_m2 + ATTACK_MEAN_SIGMA_M**2)
    solutions = [
        _integrate_posterior(config, observations[trial : trial + 1])
        for trial in range(len(observations))
    ]
    position_m, velocity_mps, covariance_m2, attack_probabilities = map(
        np.array, zip(*solutions, strict=True)
    )
    if config.anchor_sigma_m >= LINEARIZATION_LIMIT_M:
        return McmcSampler(
            config, observations, position_m, np.random.default_rng(seed)
        ).run_chains()
    return FixEstimates(position_m, velocity_mps, covariance_m2, attack_probabilities)


def _compute_log_prior(
    config: TrialConfig, observations: Observations, points_m: FloatArray
) -> FloatArray:
    offsets = (points_m - observations.prior_m) / config.prior_sigma_m
    return -0.5 * project_vectors(offsets, offsets)


def _find_likeliest_cells_m(config: TrialConfig, observation: Observations) -> FloatArray:
    cells_m = build_grid_m(config)
    added_variance_m2 = (
        max(config.size_m) / GRID_CELLS_PER_SIDE / 2
    ) ** 2 + config.anchor_sigma_m**2
    residuals_m = compute_grid_residuals_m(
        cells_m, observation.anchors_m[0], observation.ranges_m[0]
    )
    scores = np.log(np.add(*compute_label_likelihoods(config, residuals_m, added_variance_m2))).sum(
        axis=1
    )
    return cells_m[
        np.argsort(-scores - _compute_log_prior(config, observation, cells_m))[:REFINED_CELL_COUNT]
    ]


def _fit_motion(
    observations: Observations, directions: FloatArray, weights: FloatArray
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Solve for velocity and offset, which are linear given `directions`.

    Return their mean, precision and chi-square.
    """
    jacobian = np.concatenate([-directions, np.ones_like(weights)[..., None]], axis=-1)
    residuals_mps = observations.rates_mps - project_vectors(observations.anchors_mps, directions)
    precision = compute_normal_matrix(jacobian, weights) + MOTION_PRECISION
    gradient = ((weights * residuals_mps)[:, None] @ jacobian)[:, 0]
    mean = np.linalg.solve(precision, gradient[..., None])[..., 0]
    return mean, precision, (weights * residuals_mps**2).sum(axis=1) - (mean * gradient).sum(axis=1)


def _integrate_posterior(config: TrialConfig, observation: Observations) -> tuple[FloatArray, ...]:
    """Integrate over a fine grid in the likeliest cells.

    Return position, velocity, covariance and attack probabilities.
    """
    point_weights = ((np.arange(SUBDIVISIONS) + 0.5) / SUBDIVISIONS - 0.5) / GRID_CELLS_PER_SIDE
    subcell_offsets_m = (
        np.stack(np.meshgrid(point_weights, point_weights), axis=-1).reshape(-1, 2) * config.size_m
    )
    points_m = (_find_likeliest_cells_m(config, observation)[:, None] + subcell_offsets_m).reshape(
        -1, 2
    )
    distances_m, directions = compute_lines_of_sight(observation.anchors_m, points_m)
    anchor_variance_m2 = config.anchor_sigma_m**2
    inlier, outlier = compute_label_likelihoods(
        config, observation.ranges_m - distances_m, anchor_variance_m2
    )

    weights = np.full_like(distances_m, 1 / config.rate_variance)
    motion = _fit_motion(observation, directions, weights)[0]
    rate_jacobian = compute_rate_jacobian(
        observation.anchors_mps - motion[:, None, :2], distances_m, directions
    )
    weights = 1 / (
        config.rate_variance + anchor_variance_m2 * project_vectors(rate_jacobian, rate_jacobian)
    )
    motion, precision, chi_square = _fit_motion(observation, directions, weights)

    scores = (np.log(inlier + outlier) + 0.5 * np.log(weights)).sum(axis=1)
    scores += (
        _compute_log_prior(config, observation, points_m)
        - (chi_square + np.linalg.slogdet(precision)[1]) / 2
    )
    point_weights = np.exp(scores - scores.max())
    point_weights /= point_weights.sum()
    covariance_m2 = np.cov(points_m.T, aweights=point_weights, bias=True)
    attack_probabilities = point_weights @ (outlier / (inlier + outlier))
    return (
        point_weights @ points_m,
        point_weights @ motion[:, :2],
        covariance_m2,
        attack_probabilities,
    )


class McmcSampler:
    """One Markov chain per trial over the tag and the true anchors, in polar coordinates about the
    tag.
    """

    def __init__(
        self,
        config: TrialConfig,
        observations: Observations,
        initial_m: FloatArray,
        rng: np.random.Generator,
    ) -> None:
        self.config = config
        self.observations = observations
        self.rng = rng
        self.position_m = initial_m
        self.distances_m, self.directions = compute_lines_of_sight(
            observations.anchors_m, initial_m
        )
        self.motion = np.zeros((len(observations), 3))

    def run_chains(self) -> FixEstimates:
        burn_in = MCMC_ITERATIONS // 3
        samples = []
        for iteration in range(MCMC_ITERATIONS):
            # Anneal the Doppler noise, so that it does not fix the bearings before the velocity
            # converges.
            noise_inflation = 1 + 100 * max(1 - 2 * iteration / burn_in, 0) ** 2
            self.sample_motion(noise_inflation * self.config.rate_variance)
            self.sample_bearings(noise_inflation * self.config.rate_variance)
            self.sample_velocity_and_bearings()
            self.sample_distances()
            self.sample_position()
            if iteration >= burn_in and iteration % 5 == 0:
                samples.append(np.hstack([self.position_m, self.motion[:, :2]]))
        means = np.mean(samples, axis=0)
        return FixEstimates(means[:, :2], means[:, 2:])

    def sample_acceptance(self, log_ratio: FloatArray) -> BoolArray:
        return -self.rng.standard_exponential(log_ratio.shape) < log_ratio

    def sample_motion(self, rate_variance: float) -> None:
        weights = np.full_like(self.distances_m, 1 / rate_variance)
        mean, precision, _ = _fit_motion(self.observations, self.directions, weights)
        cholesky_factor = np.swapaxes(np.linalg.cholesky(precision), 1, 2)
        noise = self.rng.normal(size=(*mean.shape, 1))
        self.motion = mean + np.linalg.solve(cholesky_factor, noise)[..., 0]

    def sample_bearings(self, rate_variance: float) -> None:
        observations = self.observations
        relative_mps = observations.anchors_mps - self.motion[:, None, :2]
        reported_m = observations.anchors_m - self.position_m[:, None]

        def compute_log_density(directions: FloatArray) -> FloatArray:
            rate_mps = (
                observations.rates_mps
                - self.motion[:, 2:]
                - project_vectors(relative_mps, directions)
            )
            inner_product_m2 = self.distances_m * project_vectors(reported_m, directions)
            return inner_product_m2 / self.config.anchor_sigma_m**2 - rate_mps**2 / (
                2 * rate_variance
            )

        rotations = 0.04 * self.rng.standard_cauchy((*self.distances_m.shape, 1))
        proposed = self.directions + rotations * rotate_90_degrees(self.directions)
        proposed /= np.sqrt(1 + rotations**2)
        if self.rng.random() < 0.2:  # Doppler is symmetric about the direction of motion
            heading = relative_mps / np.sqrt(project_vectors(relative_mps, relative_mps))[..., None]
            proposed = 2 * project_vectors(proposed, heading)[..., None] * heading - proposed
        accepted = self.sample_acceptance(
            compute_log_density(proposed) - compute_log_density(self.directions)
        )
        self.directions = np.where(accepted[..., None], proposed, self.directions)

    def sample_velocity_and_bearings(self) -> None:
        """Propose a new velocity, and rotate every bearing so that its Doppler is unchanged."""
        old_relative_mps = self.observations.anchors_mps - self.motion[:, None, :2]
        radial_mps = project_vectors(old_relative_mps, self.directions)
        tangential_mps = project_vectors(rotate_90_degrees(old_relative_mps), self.directions)
        scale_mps = self.config.anchor_sigma_m * self.rng.uniform(0, 0.4)
        velocity_mps = self.rng.normal(self.motion[:, :2], scale_mps)
        new_relative_mps = self.observations.anchors_mps - velocity_mps[:, None]
        speed_squared = project_vectors(new_relative_mps, new_relative_mps)
        tangential_squared = speed_squared - radial_mps**2
        new_tangential_mps = np.copysign(np.sqrt(np.abs(tangential_squared)), tangential_mps)
        directions = radial_mps[..., None] * new_relative_mps
        directions += new_tangential_mps[..., None] * rotate_90_degrees(new_relative_mps)
        directions /= speed_squared[..., None]

        reported_m = self.observations.anchors_m - self.position_m[:, None]
        gain_m2 = self.distances_m * project_vectors(reported_m, directions - self.directions)
        log_ratios = gain_m2 / self.config.anchor_sigma_m**2 + np.log(
            tangential_mps / new_tangential_mps
        )
        prior_log_ratio = (self.motion[:, :2] ** 2 - velocity_mps**2).sum(axis=1) / (
            2 * SPEED_SIGMA_MPS**2
        )
        accepted = self.sample_acceptance(log_ratios.sum(axis=1) + prior_log_ratio) & (
            tangential_squared > 0
        ).all(axis=1)
        self.motion[accepted, :2] = velocity_mps[accepted]
        self.directions[accepted] = directions[accepted]

    def sample_distances(self) -> None:
        observations = self.observations
        reported_m = project_vectors(
            observations.anchors_m - self.position_m[:, None], self.directions
        )

        def compute_log_density(distances_m: FloatArray) -> FloatArray:
            range_likelihood = np.add(
                *compute_label_likelihoods(self.config, observations.ranges_m - distances_m)
            )
            normalized_residual = (distances_m - reported_m) / self.config.anchor_sigma_m
            return np.asarray(np.log(range_likelihood * distances_m) - normalized_residual**2 / 2)

        steps_m = self.rng.standard_cauchy(self.distances_m.shape) * self.config.range_sigma_m
        proposed_m = np.abs(self.distances_m + 2 * steps_m)
        accepted = self.sample_acceptance(
            compute_log_density(proposed_m) - compute_log_density(self.distances_m)
        )
        self.distances_m = np.where(accepted, proposed_m, self.distances_m)

    def sample_position(self) -> None:
        """Translate the tag and the anchors together.

        No measurement changes, so only the priors apply.
        """
        config, observations = self.config, self.observations
        implied_m = observations.anchors_m - self.distances_m[..., None] * self.directions
        precision = config.anchors / config.anchor_sigma_m**2 + config.prior_sigma_m**-2
        weighted = implied_m.sum(axis=1) / config.anchor_sigma_m**2
        weighted += observations.prior_m / config.prior_sigma_m**2
        proposed_m = self.rng.normal(weighted / precision, precision**-0.5)
        is_inside = ((proposed_m >= 0) & (proposed_m <= config.size_m)).all(axis=1, keepdims=True)
        self.position_m = np.where(is_inside, proposed_m, self.position_m)
