"""Solves a symmetric system of up to three unknowns for several right-hand sides."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.network.units import Fraction, Matrix, create_zero_matrix
from firmware_model.lang import Frac, Size, Vec

PROBE_COUNT = 8
COLUMN_COUNT = PROBE_COUNT + 1  # the last column comes from the measured residuals
MIN_PIVOT = 2.0**-12

type Factor = Annotated[float, Frac(23)]
type Shift = Annotated[float, Frac(27)]  # below 16
type Columns = Annotated[list[Vec], Size(3), Size(COLUMN_COUNT), Frac(27)]  # a row per axis
type ShiftRow = Annotated[Vec, Size(COLUMN_COUNT), Frac(27)]


def create_columns() -> list[Vec]:
    return [[0.0] * COLUMN_COUNT for _ in range(3)]


def clear_columns(columns: Columns) -> None:
    for row in columns:
        for column in range(COLUMN_COUNT):
            row[column] = 0.0


@dataclass
class SymmetricSystem:
    """The matrix is positive semidefinite, with a trace of at most 2."""

    matrix: Matrix = field(default_factory=create_zero_matrix)  # only the upper triangle is read
    columns: Columns = field(default_factory=create_columns)

    def solve_columns(self, size: int) -> bool:
        """Replace `columns` with the solutions. Return False if the matrix is nearly singular, or
        a solution exceeds one site unit.
        """
        matrix, columns = self.matrix, self.columns
        for pivot in range(size):
            if matrix[pivot][pivot] < MIN_PIVOT:
                return False
            for row in range(pivot + 1, size):
                factor: Factor = matrix[pivot][row] / matrix[pivot][pivot]
                for column in range(row, size):
                    matrix[row][column] -= factor * matrix[pivot][column]
                for column in range(COLUMN_COUNT):
                    columns[row][column] -= factor * columns[pivot][column]
        for pivot in range(size - 1, -1, -1):
            diagonal: Fraction = matrix[pivot][pivot]
            for column in range(COLUMN_COUNT):
                remainder: Shift = columns[pivot][column]
                for row in range(pivot + 1, size):
                    remainder -= matrix[pivot][row] * columns[row][column]
                if abs(remainder) > diagonal:
                    return False
                columns[pivot][column] = remainder / diagonal
        return True
