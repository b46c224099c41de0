"""Estimates a node's range bias and excess noise, and the probability that it is an attacker."""

from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.noise import OUTLIER_SIGMAS, NoiseModel
from firmware_model.estimators.network.units import Accumulator, Fraction, Length
from firmware_model.lang import ratio, sqrt

GAUSSIAN_MEAN_ABS = 0.78  # the mean absolute value of a standard normal, after outlier clipping
MEAN_ABS_ASYMPTOTE = 2.2
SIGMA_RATIO_TOLERANCE = 1.4  # a node's sigma may be this many times the network's without penalty
SMALL_SAMPLE_LINKS = 10  # raises the tolerance for a node with few links
SUSPECT_EXCESS_SIGMAS = 3.0
POOR_FIT_THRESHOLD = 1.1
LOW_REDUNDANCY = 4  # with so few redundant links, one or two outliers can resemble a bias
INSTANT_BIAS_SIGMAS = 3.5
PERSISTENT_BIAS_SIGMAS = 1.1
MIN_BIAS_SIGMAS = 1.5
BIAS_SMOOTHING = 0.125
ATTACK_SIGMAS = 2.5
INNOVATIONS_PER_LAG = 6
CERTAIN_PPM = 1_000_000


def update_bias(
    node: NodeState,
    noise: NoiseModel,
    reference_sigma: Length,
    information: Accumulator,
    redundancy: int,
) -> None:
    """Set the bias of `node`, if it is significant in this fit or in the running mean."""
    sqrt_information: Accumulator = sqrt(information)
    sigma: Length = min(reference_sigma, 1.0) / max(sqrt_information, 0.0625)
    inflation: Fraction = ratio(
        LOW_REDUNDANCY * LOW_REDUNDANCY, redundancy * redundancy + LOW_REDUNDANCY * LOW_REDUNDANCY
    )
    sigma += sigma * inflation
    min_bias: Length = noise.level * MIN_BIAS_SIGMAS
    if node.observed_bias < 0.0:  # NLOS never shortens a range
        min_bias = max(min_bias, noise.min_attack)
    instant_threshold: Length = sigma * INSTANT_BIAS_SIGMAS
    persistent_threshold: Length = sigma * PERSISTENT_BIAS_SIGMAS
    is_near_mean = abs(node.observed_bias - node.mean_bias) < instant_threshold
    if is_near_mean and abs(node.mean_bias) > max(persistent_threshold, min_bias):
        node.bias = node.mean_bias
    elif abs(node.observed_bias) > max(
        instant_threshold, max(min_bias, _compute_motion_bias(node))
    ):
        node.bias = node.observed_bias
        node.mean_bias = node.bias if node.excess_sigma <= 0.0 else node.mean_bias


def update_excess_sigma(
    node: NodeState, noise: NoiseModel, mean_abs_residual: Fraction, link_count: int
) -> None:
    """Update the excess sigma of `node` from `mean_abs_residual`, which is in sigmas."""
    sigma_ratio: Accumulator = mean_abs_residual / (
        MEAN_ABS_ASYMPTOTE - min(mean_abs_residual, OUTLIER_SIGMAS)
    )
    sigma_ratio *= (MEAN_ABS_ASYMPTOTE - GAUSSIAN_MEAN_ABS) / GAUSSIAN_MEAN_ABS
    sigma_ratio /= noise.residual_scale
    node_sigma: Length = (noise.level + node.excess_sigma) * min(sigma_ratio, 4.0)
    ratio_tolerance: Accumulator = ratio(SMALL_SAMPLE_LINKS, link_count + SMALL_SAMPLE_LINKS // 2)
    ratio_tolerance += SIGMA_RATIO_TOLERANCE
    excess_sigma: Length = node_sigma - noise.level * ratio_tolerance
    excess_sigma *= 3  # a steep but continuous onset
    node.excess_sigma = max(0.0, min(min(excess_sigma, node_sigma - noise.level), noise.mean_range))
    node.has_poor_fit = mean_abs_residual > POOR_FIT_THRESHOLD or node.excess_sigma > 0.0
    suspect_threshold: Length = noise.level * SUSPECT_EXCESS_SIGMAS
    node.is_suspect = node.bias != 0.0 or node.excess_sigma > suspect_threshold


def _compute_motion_bias(node: NodeState) -> Length:
    """Return the apparent bias that a manoeuvre between successive ranges can cause."""
    lag_factor: Fraction = min(node.lag_rounds, 0.25) * INNOVATIONS_PER_LAG
    return node.mean_innovation * lag_factor


def update_attack_probability(node: NodeState, noise: NoiseModel, previous_ppm: int) -> int:
    """Finish a map, and return the running fraction of maps in which `node` was flagged."""
    node.mean_bias += (node.observed_bias - node.mean_bias) * BIAS_SMOOTHING
    threshold: Length = noise.level * ATTACK_SIGMAS
    min_bias = max(_compute_motion_bias(node), noise.min_attack)
    is_flagged = abs(node.bias) > min_bias and abs(node.bias) + node.excess_sigma > threshold
    previous_ppm = max(previous_ppm, 0)
    return previous_ppm + ((CERTAIN_PPM if is_flagged else 0) - previous_ppm) * 3 // 8
