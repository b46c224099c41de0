"""Motion models for nodes in a square, and noisy ranges between the nodes."""

from dataclasses import dataclass

import numpy as np
lazy from scipy.spatial.distance import pdist

from nodesim.analysis.truth import FloatArray
from nodesim.trace import IntArray

SIDE_M = 100.0
BORDER_M = 5.0
DRAG_EXPONENT = 15  # the paper's alpha, which it gives as 10 to 20


@dataclass(frozen=True)
class MotionModel:
    """Each step: x += step_s v, then v = damping v + noise with standard deviation
    `velocity_sigma_mps`.
    """

    step_s: float
    velocity_sigma_mps: float
    damping: float = 1.0


RANDOM_WALK = MotionModel(step_s=0.5, velocity_sigma_mps=0.312, damping=0.95)  # 1 m/s on each axis


def generate_paper_tracks(
    rng: np.random.Generator, motion: MotionModel, node_count: int, step_count: int
) -> FloatArray:
    """Return tracks of the paper's model, indexed by step, node and axis.

    Drag increases towards the border, where a restoring term points to the centre.
    """
    half_side_m, sigma = SIDE_M / 2, motion.velocity_sigma_mps
    position_m, velocity = rng.uniform(0, SIDE_M, (node_count, 2)), np.zeros((node_count, 2))
    tracks_m = np.empty((step_count, node_count, 2))
    for step in range(step_count):
        tracks_m[step] = position_m
        to_centre_m = half_side_m - position_m
        margin_m = half_side_m - np.abs(to_centre_m)
        damping = (margin_m >= BORDER_M) * (np.abs(margin_m) / half_side_m) ** (1 / DRAG_EXPONENT)
        restoring_velocity = sigma * (1 - damping) * to_centre_m / np.linalg.norm(to_centre_m)
        position_m = position_m + motion.step_s * velocity
        velocity = damping * (velocity + rng.normal(0, sigma, (node_count, 2))) + restoring_velocity
    return tracks_m


def generate_walk_tracks(
    rng: np.random.Generator,
    node_count: int,
    step_count: int,
    size_m: tuple[float, ...] = (SIDE_M, SIDE_M),
    motion: MotionModel = RANDOM_WALK,
) -> FloatArray:
    """Return velocity random walks with reflecting boundaries, indexed by step, node and axis."""
    shape, upper_m = (node_count, len(size_m)), np.array(size_m)
    position_m = rng.uniform(0, upper_m, shape)
    velocity = rng.normal(0, motion.velocity_sigma_mps / np.sqrt(1 - motion.damping**2), shape)
    tracks_m = np.empty((step_count, *shape))
    for step in range(step_count):
        tracks_m[step] = position_m
        position_m = position_m + motion.step_s * velocity
        velocity = np.where((position_m < 0) | (position_m > upper_m), -velocity, velocity)
        position_m = upper_m - np.abs(upper_m - np.abs(position_m))
        velocity = motion.damping * velocity + rng.normal(0, motion.velocity_sigma_mps, shape)
    return tracks_m


def find_links(points_m: FloatArray, max_range_m: float = np.inf) -> tuple[IntArray, FloatArray]:
    """Return the pairs of `points_m` within `max_range_m`, and their distances."""
    distances_m = pdist(points_m)
    in_range = distances_m <= max_range_m
    return np.column_stack(np.triu_indices(len(points_m), 1))[in_range], distances_m[in_range]


def snr_to_relative_sigma(snr_db: float) -> float:
    """Return the range standard deviation as a fraction of the distance: the paper's 1 /
    sqrt(gamma).
    """
    return float(10 ** (-snr_db / 20))


def add_range_noise(rng: np.random.Generator, distances_m: FloatArray, snr_db: float) -> FloatArray:
    return distances_m * rng.normal(1, snr_to_relative_sigma(snr_db), len(distances_m))
