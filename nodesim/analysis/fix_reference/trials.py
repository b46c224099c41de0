"""Random 2-D single-fix trials, sampled from the VMP paper's measurement model.

Arrays are indexed by trial, anchor and axis. Doppler is stored as a range rate.
"""

import math
from dataclasses import dataclass, fields, replace

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
BoolArray = NDArray[np.bool_]

CARRIER_HZ = 2.4e9
WAVELENGTH_M = 299_792_458.0 / CARRIER_HZ
MAX_OFFSET_HZ = 0.4 * math.pi
OFFSET_SIGMA_HZ = MAX_OFFSET_HZ / math.sqrt(3)
OFFSET_SIGMA_MPS = OFFSET_SIGMA_HZ * WAVELENGTH_M
SPEED_SIGMA_MPS = math.sqrt(1000)
MAX_SPEED_MPS = 20.0
ATTACK_MEAN_SIGMA_M = 1.0
ATTACK_PRECISION_SHAPE = 100.0


@dataclass(frozen=True)
class TrialConfig:
    """Trial parameters. The defaults are the paper's, or assumed where it does not specify them."""

    size_m: tuple[float, float] = (100.0, 100.0)
    anchors: int = 10
    range_sigma_m: float = 1.0
    anchor_sigma_m: float = 0.1
    attack_rate: float = 0.2
    attack_mean_m: float = 10.0
    attack_variance_m2: float = 100.0
    prior_sigma_m: float = 10.0
    doppler_sigma_hz: float | None = 1.0
    anchor_sigma_mps: float = math.sqrt(0.5)

    @property
    def prior_attack_rate(self) -> float:
        """The attack rate given to estimators, which is nonzero even without an attack."""
        return max(self.attack_rate, 0.01)

    @property
    def inlier_variance_m2(self) -> float:
        return self.range_sigma_m**2 + self.anchor_sigma_m**2

    @property
    def doppler_sigma_mps(self) -> float:
        return (self.doppler_sigma_hz or 0.0) * WAVELENGTH_M

    @property
    def rate_variance(self) -> float:
        """The range-rate variance in (m/s)^2, including the anchor's velocity error and offset."""
        return self.doppler_sigma_mps**2 + self.anchor_sigma_mps**2 + OFFSET_SIGMA_MPS**2


@dataclass(frozen=True)
class Observations:
    """The inputs available to an estimator."""

    anchors_m: FloatArray
    anchors_mps: FloatArray
    ranges_m: FloatArray
    rates_mps: FloatArray
    prior_m: FloatArray

    def __getitem__(self, trials: slice) -> Observations:
        return Observations(*(getattr(self, column.name)[trials] for column in fields(self)))

    def __len__(self) -> int:
        return len(self.ranges_m)


@dataclass(frozen=True)
class Trials:
    config: TrialConfig
    observations: Observations
    position_m: FloatArray
    velocity_mps: FloatArray
    anchors_m: FloatArray
    anchors_mps: FloatArray
    malicious: BoolArray


@dataclass(frozen=True)
class FixEstimates:
    """An estimator's outputs. A field is None if the estimator does not provide it."""

    position_m: FloatArray
    velocity_mps: FloatArray | None = None
    covariance_m2: FloatArray | None = None
    attack_probabilities: FloatArray | None = None
    flops: float | None = None  # mean per fix
    saturations: int | None = None


def compute_lines_of_sight(
    anchors_m: FloatArray, position_m: FloatArray, heights_m: FloatArray | None = None
) -> tuple[FloatArray, FloatArray]:
    """Return the distances and unit vectors from `position_m` to `anchors_m`.

    With the anchors' `heights_m` above the tag, the vectors are the x and y components.
    """
    offsets_m = anchors_m - position_m[..., None, :]
    distances_m = np.maximum(np.hypot(offsets_m[..., 0], offsets_m[..., 1]), 1e-9)
    if heights_m is not None:
        distances_m = np.hypot(distances_m, heights_m)
    return distances_m, offsets_m / distances_m[..., None]


def project_vectors(vectors: FloatArray, directions: FloatArray) -> FloatArray:
    return vectors[..., 0] * directions[..., 0] + vectors[..., 1] * directions[..., 1]


def rotate_90_degrees(vectors: FloatArray) -> FloatArray:
    return vectors[..., ::-1] * [-1.0, 1.0]


def compute_rate_jacobian(
    relative_mps: FloatArray, distances_m: FloatArray, directions: FloatArray
) -> FloatArray:
    """Return the gradient of each range rate with respect to the tag's position."""
    radial_mps = project_vectors(relative_mps, directions)[..., None] * directions
    return (radial_mps - relative_mps) / distances_m[..., None]


def generate_trials(config: TrialConfig, trial_count: int, seed: int) -> Trials:
    rng = np.random.default_rng(seed)
    shape = (trial_count, config.anchors)
    reported_m = rng.uniform(0, config.size_m, (*shape, 2))
    reported_mps = np.full((*shape, 2), MAX_SPEED_MPS)
    anchors_m = rng.normal(reported_m, config.anchor_sigma_m)
    anchors_mps = rng.normal(reported_mps, config.anchor_sigma_mps)
    position_m = rng.uniform(0, config.size_m, (trial_count, 2))
    velocity_mps = rng.uniform(-MAX_SPEED_MPS, MAX_SPEED_MPS, (trial_count, 2))
    malicious = rng.random(shape) < config.attack_rate
    ranges_m, rates_mps = _simulate_measurements(
        config, anchors_m, position_m, anchors_mps - velocity_mps[:, None], malicious, rng
    )
    prior_m = rng.normal(position_m, config.prior_sigma_m)
    observations = Observations(reported_m, reported_mps, ranges_m, rates_mps, prior_m)
    return Trials(config, observations, position_m, velocity_mps, anchors_m, anchors_mps, malicious)


def advance_trials(trials: Trials, elapsed_s: float, rng: np.random.Generator) -> Trials:
    """Return `trials` after `elapsed_s`, with new observations and the same attackers."""
    config = trials.config
    anchors_m = trials.anchors_m + elapsed_s * trials.anchors_mps
    position_m = trials.position_m + elapsed_s * trials.velocity_mps
    relative_mps = trials.anchors_mps - trials.velocity_mps[:, None]
    observations = Observations(
        rng.normal(anchors_m, config.anchor_sigma_m),
        rng.normal(trials.anchors_mps, config.anchor_sigma_mps),
        *_simulate_measurements(config, anchors_m, position_m, relative_mps, trials.malicious, rng),
        rng.normal(position_m, config.prior_sigma_m),
    )
    return replace(trials, observations=observations, position_m=position_m, anchors_m=anchors_m)


def _simulate_measurements(
    config: TrialConfig,
    anchors_m: FloatArray,
    position_m: FloatArray,
    relative_mps: FloatArray,
    malicious: BoolArray,
    rng: np.random.Generator,
) -> tuple[FloatArray, FloatArray]:
    trial_count, shape = len(malicious), malicious.shape
    distances_m, directions = compute_lines_of_sight(anchors_m, position_m)
    delay_m = rng.normal(config.attack_mean_m, ATTACK_MEAN_SIGMA_M, (trial_count, 1))
    precision = rng.gamma(ATTACK_PRECISION_SHAPE, 1 / ATTACK_PRECISION_SHAPE, (trial_count, 1))
    attack_sigma_m = np.sqrt(config.attack_variance_m2 / precision)
    noise = rng.normal(size=shape)
    errors_m = np.where(malicious, delay_m + attack_sigma_m * noise, config.range_sigma_m * noise)

    offsets_hz = rng.uniform(-MAX_OFFSET_HZ, MAX_OFFSET_HZ, (trial_count, 1 + config.anchors))
    rates_mps = project_vectors(relative_mps, directions)
    rates_mps += (offsets_hz[:, :1] + offsets_hz[:, 1:]) * WAVELENGTH_M
    rates_mps += rng.normal(0, config.doppler_sigma_mps, shape)
    return distances_m + errors_m, rates_mps


def _sample_attacker_mask(
    rng: np.random.Generator, trial_count: int, anchor_count: int, attacker_count: int
) -> BoolArray:
    return rng.permuted(np.tile(np.arange(anchor_count) < attacker_count, (trial_count, 1)), axis=1)


def generate_collusion_trials(
    trial_count: int, seed: int, colluder_count: int = 3, shift_m: float = 20.0
) -> Trials:
    """Generate the paper's trials, with attackers whose ranges and Doppler all indicate one false
    position.
    """
    baseline = generate_trials(TrialConfig(attack_rate=0.0), trial_count, seed)
    rng = np.random.default_rng([seed, 1])
    malicious = _sample_attacker_mask(rng, trial_count, baseline.config.anchors, colluder_count)
    angle = rng.uniform(0, 2 * math.pi, trial_count)
    false_position_m = baseline.position_m + shift_m * np.stack(
        [np.cos(angle), np.sin(angle)], axis=1
    )
    true_distances_m, true_directions = compute_lines_of_sight(
        baseline.anchors_m, baseline.position_m
    )
    distances_m, directions = compute_lines_of_sight(baseline.anchors_m, false_position_m)
    relative_mps = baseline.anchors_mps - baseline.velocity_mps[:, None]
    forged_mps = project_vectors(relative_mps, directions - true_directions)
    observations = replace(
        baseline.observations,
        ranges_m=baseline.observations.ranges_m + malicious * (distances_m - true_distances_m),
        rates_mps=baseline.observations.rates_mps + malicious * forged_mps,
    )
    return replace(baseline, config=TrialConfig(), observations=observations, malicious=malicious)


INDOOR_CONFIG = TrialConfig(
    size_m=(60.0, 40.0),
    anchors=8,
    range_sigma_m=0.03,
    anchor_sigma_m=0.02,
    attack_mean_m=6.0,
    attack_variance_m2=36.0,
    prior_sigma_m=30.0,
    doppler_sigma_hz=None,
)
INDOOR_ANCHOR_LAYOUT = (
    np.array([(0, 0), (1, 0), (2, 0), (2, 1), (2, 2), (1, 2), (0, 2), (0, 1)]) / 2
)


def generate_indoor_trials(trial_count: int, seed: int) -> Trials:
    """Generate UWB trials with anchors on the perimeter, two of which add 0.5 to 10 m. There is no
    prior fix.
    """
    rng = np.random.default_rng(seed)
    shape = (trial_count, INDOOR_CONFIG.anchors)
    reported_m = np.tile(INDOOR_ANCHOR_LAYOUT * INDOOR_CONFIG.size_m, (trial_count, 1, 1))
    anchors_m = rng.normal(reported_m, INDOOR_CONFIG.anchor_sigma_m)
    position_m = rng.uniform(0, INDOOR_CONFIG.size_m, (trial_count, 2))
    malicious = _sample_attacker_mask(rng, trial_count, INDOOR_CONFIG.anchors, 2)
    ranges_m = rng.normal(
        compute_lines_of_sight(anchors_m, position_m)[0], INDOOR_CONFIG.range_sigma_m
    )
    ranges_m += malicious * rng.uniform(0.5, 10, shape)
    zero_velocity_mps = np.zeros((*shape, 2))
    centre_m = np.tile(np.divide(INDOOR_CONFIG.size_m, 2), (trial_count, 1))
    observations = Observations(reported_m, zero_velocity_mps, ranges_m, np.zeros(shape), centre_m)
    return Trials(
        INDOOR_CONFIG,
        observations,
        position_m,
        zero_velocity_mps[:, 0],
        anchors_m,
        zero_velocity_mps,
        malicious,
    )
