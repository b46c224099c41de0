"""A Gaussian state estimate, and the operations that the filter applies to it.

Means are in metres and metres per second. Covariances use a unit proportional to the range noise,
so that one fixed-point format suits every radio, and all priors scale with the noise.
"""

from dataclasses import dataclass
from typing import Annotated

from firmware_model.lang import Frac, Vec, dot, sqrt

type Q22 = Annotated[float, Frac(22)]  # below 512
type Q22Vec = Annotated[Vec, Frac(22)]

SIGMAS_PER_UNIT = 8.0  # the covariance's unit of length, in range sigmas
RANGE_SIGMA = 1 / SIGMAS_PER_UNIT
RANGE_VARIANCE = RANGE_SIGMA * RANGE_SIGMA
MAX_SQUARE_OPERAND = 4.0
NO_FROZEN_INDEX = -2
POSTERIOR_VARIANCE_WEIGHT = 0.36  # the weight of a state's posterior variance in its adaptive prior


def compute_clamped_square(value: float) -> Q22:
    clamped = min(abs(value), MAX_SQUARE_OPERAND)
    return clamped * clamped


@dataclass
class Gaussian:
    mean: Vec
    covariance: list[Q22Vec]
    # Of the pending measurement: its covariance with each state, and its Jacobian.
    cross_covariance: Q22Vec
    jacobian: Q22Vec
    size: int = 0  # states in use
    unit_m: float = 1.0
    # Of two states that the pending measurement does not update.
    first_frozen_index: int = NO_FROZEN_INDEX

    def reset_state(self, index: int, mean: float, variance: Q22) -> None:
        self.size = max(self.size, index + 1)
        for column in range(self.size):
            self.covariance[index][column] = 0.0
            self.covariance[column][index] = 0.0
        self.mean[index] = mean
        self.covariance[index][index] = variance

    def apply_variance_floor(self, index: int, min_variance: Q22) -> None:
        self.covariance[index][index] = max(self.covariance[index][index], min_variance)

    def compute_trace(self, first_index: int, count: int) -> Q22:
        trace: Q22 = 0.0
        for index in range(first_index, first_index + count):
            trace += self.covariance[index][index]
        return trace

    def limit_trace(self, first_index: int, count: int, max_trace: Q22) -> None:
        """Scale `count` states from `first_index` uniformly, so their trace is at most
        `max_trace`.
        """
        trace = self.compute_trace(first_index, count)
        if trace > max_trace:
            variance_scale: Q22 = max_trace / trace
            for index in range(first_index, first_index + count):
                self.scale_sigma(index, sqrt(variance_scale))

    def scale_sigma(self, index: int, factor: Q22) -> None:
        """Scale the sigma of state `index` by `factor`, preserving its correlations."""
        row = self.covariance[index]
        row[index] *= factor
        for column in range(self.size):
            row[column] *= factor
            self.covariance[column][index] = row[column]

    def decay_state(self, index: int, factor: Q22, stationary_variance: Q22) -> None:
        """Apply one step of a first-order Gauss-Markov process to state `index`."""
        self.mean[index] *= factor
        self.scale_sigma(index, factor)
        self.covariance[index][index] += (1.0 - factor) * stationary_variance * (1.0 + factor)

    def integrate_rate(self, index: int, rate_index: int, elapsed_s: Q22) -> None:
        self.mean[index] += self.mean[rate_index] * elapsed_s
        row = self.covariance[index]
        for column in range(self.size):
            row[column] += self.covariance[rate_index][column] * elapsed_s
        row[index] += row[rate_index] * elapsed_s
        for column in range(self.size):
            self.covariance[column][index] = row[column]

    def begin_measurement(self) -> None:
        self.first_frozen_index = NO_FROZEN_INDEX
        for index in range(self.size):
            self.cross_covariance[index] = 0.0
            self.jacobian[index] = 0.0

    def add_derivative(self, index: int, derivative: Q22) -> None:
        self.jacobian[index] = derivative
        row = self.covariance[index]
        for column in range(self.size):
            self.cross_covariance[column] += row[column] * derivative

    def compute_predicted_variance(self) -> Q22:
        return dot(self.cross_covariance, self.jacobian, self.size)

    def apply_measurement(self, innovation: float, variance: Q22) -> None:
        """Apply a scalar Kalman update. A negative `variance` increases the covariance."""
        for index in range(self.size):
            gain: Q22 = self.cross_covariance[index] / variance
            column_count = index + 1
            if self.first_frozen_index <= index <= self.first_frozen_index + 1:
                column_count = self.first_frozen_index
            else:
                self.mean[index] += gain * innovation
            row = self.covariance[index]
            for column in range(column_count):
                entry: Q22 = row[column] - gain * self.cross_covariance[column]
                row[column] = entry
                self.covariance[column][index] = entry

    def compute_student_variance(self, index: int, sigma: float, dof: float, mean_m: float) -> Q22:
        """Return the variance of a Gaussian prior that approximates Student's t near `mean_m`."""
        nominal_variance: Q22 = RANGE_VARIANCE * sigma * sigma
        second_moment: Q22 = compute_clamped_square(mean_m / self.unit_m)
        second_moment += POSTERIOR_VARIANCE_WEIGHT * self.covariance[index][index]
        return (dof * nominal_variance + second_moment) / (dof + POSTERIOR_VARIANCE_WEIGHT)

    def replace_prior(self, index: int, old_variance: Q22, target_variance: Q22) -> Q22:
        """Move a state's zero-mean prior towards `target_variance`, and return its new variance.

        Changing a prior's precision is equivalent to a pseudo-measurement of zero. Bounded steps
        keep that measurement's variance away from both zero and overflow.
        """
        if 0.8 * old_variance < target_variance and target_variance < 1.25 * old_variance:
            return old_variance
        new_variance: Q22 = min(max(target_variance, 0.5 * old_variance), 2.0 * old_variance)
        noise_variance: Q22 = old_variance * (new_variance / (old_variance - new_variance))
        self.begin_measurement()
        self.add_derivative(index, 1.0)
        self.apply_measurement(
            -self.mean[index], min(self.covariance[index][index], old_variance) + noise_variance
        )
        return new_variance


def create_gaussian(capacity: int) -> Gaussian:
    mean, cross_covariance, jacobian, *covariance = ([0.0] * capacity for _ in range(3 + capacity))
    return Gaussian(mean, covariance, cross_covariance, jacobian)
