"""Eigenvectors of a symmetric 2 x 2 or 3 x 3 matrix, by Jacobi rotations."""

from dataclasses import dataclass, field

from firmware_model.estimators.network.units import Fraction, Fractions, Matrix, create_zero_matrix
from firmware_model.lang import hypot

SWEEPS_IN_3D = 4  # one rotation is exact in 2-D


def set_identity(matrix: Matrix, diagonal: Fraction) -> None:
    for row in range(3):
        for column in range(3):
            matrix[row][column] = diagonal if row == column else 0.0


def rotate_rows(
    first_row: Fractions, second_row: Fractions, cos: Fraction, sin: Fraction, count: int
) -> None:
    for index in range(count):
        rotated: Fraction = cos * first_row[index] + sin * second_row[index]
        second_row[index] = cos * second_row[index] - sin * first_row[index]
        first_row[index] = rotated


def get_sweep_count(dimensions: int) -> int:
    return 1 if dimensions == 2 else SWEEPS_IN_3D


@dataclass
class EigenSolver:
    # Becomes diagonal, in descending order.
    matrix: Matrix = field(default_factory=create_zero_matrix)
    eigenvectors: Matrix = field(default_factory=create_zero_matrix)  # one per row

    def diagonalize_matrix(self, dimensions: int) -> None:
        set_identity(self.eigenvectors, 1.0)
        for _ in range(get_sweep_count(dimensions)):
            for p in range(dimensions - 1):
                for q in range(p + 1, dimensions):
                    self._apply_jacobi_rotation(p, q, dimensions)

    def _apply_jacobi_rotation(self, p: int, q: int, dimensions: int) -> None:
        """Zero entry (`p`, `q`), and give `p` the larger eigenvalue, which also sorts them."""
        upper_row, lower_row = self.matrix[p], self.matrix[q]
        off_diagonal = upper_row[q]
        half_difference: Fraction = (upper_row[p] - lower_row[q]) * 0.5
        radius: Fraction = hypot(half_difference, off_diagonal)
        if radius <= 0.0:
            return
        tangent: Fraction = off_diagonal / (abs(half_difference) + radius)
        secant: Fraction = hypot(1.0, tangent)
        cos: Fraction = 1.0 / secant
        sin: Fraction = tangent * cos
        if half_difference < 0.0:
            cos, sin = sin, cos
        mean_diagonal = upper_row[p] - half_difference
        rotate_rows(upper_row, lower_row, cos, sin, dimensions)
        rotate_rows(self.eigenvectors[p], self.eigenvectors[q], cos, sin, dimensions)
        upper_row[p], lower_row[q] = mean_diagonal + radius, mean_diagonal - radius
        upper_row[q], lower_row[p] = 0.0, 0.0
        third_row = self.matrix[3 - p - q]
        third_row[p], third_row[q] = upper_row[3 - p - q], lower_row[3 - p - q]
