"""The normal equations of a small weighted least-squares problem."""

from dataclasses import dataclass, field

from firmware_model.estimators.fix.problem import Hypothesis, clip_magnitude
from firmware_model.lang import Mat, Vec, dot, norm, sqrt

MIN_PIVOT = 0.0001  # bounds every sigma to 100 units, whatever the geometry
MAX_ENTRY = 100.0


@dataclass
class NormalEquations:
    """Stores lower triangles only. Callers scale the unknowns so that weights are near 1."""

    size: int = 0
    information: Mat = field(default_factory=list)
    gradient: Vec = field(default_factory=list)
    factor: Mat = field(default_factory=list)  # the Cholesky factor
    solution: Vec = field(default_factory=list)
    covariance_root: Mat = field(default_factory=lambda: [[0.0] * 3 for _ in range(3)])

    def reset_system(self, size: int) -> None:
        self.size = size
        for row in range(size):
            self.gradient[row] = 0.0
            for column in range(row + 1):
                self.information[row][column] = 0.0

    def add_measurement(
        self, jacobian: Vec, first_index: int, weight: float, weighted_residual: float
    ) -> None:
        """Add a measurement whose `jacobian` covers the unknowns from `first_index` onwards."""
        for row in range(self.size - first_index):
            self.gradient[first_index + row] += weighted_residual * jacobian[row]
            weighted_derivative = weight * jacobian[row]
            entries = self.information[first_index + row]
            for column in range(row + 1):
                entries[first_index + column] += weighted_derivative * jacobian[column]

    def add_prior(self, index: int, inverse_sigma_ratio: float, normalized_residual: float) -> None:
        self.information[index][index] += inverse_sigma_ratio * inverse_sigma_ratio
        self.gradient[index] += inverse_sigma_ratio * normalized_residual

    def factorize_cholesky(self, first_damped_index: int, damping: float) -> None:
        for row in range(self.size):
            entries = self.factor[row]
            for column in range(row + 1):
                pivot_row = self.factor[column]
                remainder = self.information[row][column]
                for inner in range(column):
                    remainder -= entries[inner] * pivot_row[inner]
                if column < row:
                    entries[column] = clip_magnitude(remainder / pivot_row[column], MAX_ENTRY)
                else:
                    if row >= first_damped_index:
                        remainder += damping
                    entries[row] = sqrt(max(remainder, MIN_PIVOT))

    def solve_system(self) -> float:
        """Compute `solution`, and return its largest whitened component, in sigmas."""
        max_component = 0.0
        for row in range(self.size):
            remainder = self.gradient[row]
            for column in range(row):
                remainder -= self.factor[row][column] * self.solution[column]
            self.solution[row] = self.divide_by_pivot(remainder, row)
            max_component = max(max_component, abs(self.solution[row]))
        self.back_substitute(0)
        return max_component

    def back_substitute(self, first_index: int) -> None:
        for row in range(self.size - 1, first_index - 1, -1):
            remainder = self.solution[row]
            for lower_row in range(row + 1, self.size):
                remainder -= self.factor[lower_row][row] * self.solution[lower_row]
            self.solution[row] = self.divide_by_pivot(remainder, row)

    def compute_covariance(self, first_index: int, unit_m: float, hypothesis: Hypothesis) -> None:
        """Set the position covariance of `hypothesis` from the unknowns at `first_index` onwards.

        The covariance is `covariance_root` times its transpose. The product is never formed, to
        avoid squared lengths.
        """
        axis_count = self.size - first_index
        for column in range(axis_count):
            for axis in range(axis_count):
                self.solution[first_index + axis] = 1.0 if axis == column else 0.0
            self.back_substitute(first_index)
            for axis in range(axis_count):
                self.covariance_root[axis][column] = self.solution[first_index + axis]
        for axis in range(axis_count):
            sigma = norm(self.covariance_root[axis], axis_count)
            hypothesis.sigma_m[axis] = sigma * unit_m
            for column in range(axis_count):
                self.covariance_root[axis][column] /= sigma
        hypothesis.correlation_xy = dot(
            self.covariance_root[0], self.covariance_root[1], axis_count
        )

    def divide_by_pivot(self, value: float, row: int) -> float:
        pivot = self.factor[row][row]
        return clip_magnitude(value, MAX_ENTRY * pivot) / pivot


def create_normal_equations(size: int) -> NormalEquations:
    return NormalEquations(
        information=[[0.0] * size for _ in range(size)],
        gradient=[0.0] * size,
        factor=[[0.0] * size for _ in range(size)],
        solution=[0.0] * size,
    )
