"""Propagates range errors to the nodes' positions, with one linear estimator on several columns.

Each column is a set of range errors, and yields a shift of every node. The last column has the
measured residuals, so its shift corrects the map. The others are probes: random errors of one
sigma, whose shifts sample the error that remains after that correction.
"""

import math
from dataclasses import dataclass, field

from firmware_model.estimators.network.eigen import set_identity
from firmware_model.estimators.network.links import get_pair_index
from firmware_model.estimators.network.protection.snapshot import MapSnapshot, SampledLink
from firmware_model.estimators.network.protection.symmetric import (
    COLUMN_COUNT,
    PROBE_COUNT,
    Columns,
    Shift,
    ShiftRow,
    SymmetricSystem,
    clear_columns,
    create_columns,
)
from firmware_model.estimators.network.units import Fraction, Length
from firmware_model.lang import Long, copy, hypot, norm

SEED_DAMPING = 2.0**-9  # a seed node's links leave a rotation free
RELAXATION = 1.5
RMS_PER_NORM = 1 / math.sqrt(PROBE_COUNT)
OFFSET_SIGMA_FRACTION = 0.35  # a bent map also yields an offset, so all of it may be an error
OFFSET_KEY = 1 << 30
HASH_MULTIPLIER = 0x45D9F3B
HASH_MASK = (1 << 32) - 1


@dataclass
class NodeShifts:
    columns: Columns = field(default_factory=create_columns)

    def compute_correction(self, dimensions: int) -> Length:
        length: Length = 0.0
        for axis in range(dimensions):
            length = hypot(length, self.columns[axis][PROBE_COUNT])
        return length

    def compute_sigma(self, dimensions: int) -> Length:
        """Return the RMS length of the probes' shifts."""
        length: Length = 0.0
        for axis in range(dimensions):
            row_length: Length = norm(self.columns[axis], PROBE_COUNT)
            length = hypot(length, row_length)
        return length * RMS_PER_NORM


@dataclass
class ErrorPropagation:
    shifts: list[NodeShifts]  # by address
    anchor_sigma: Length
    system: SymmetricSystem = field(default_factory=SymmetricSystem)
    offset_errors: ShiftRow = field(default_factory=lambda: [0.0] * COLUMN_COUNT)
    targets: ShiftRow = field(default_factory=lambda: [0.0] * COLUMN_COUNT)

    def fix_node(self, address: int, is_anchor: bool, dimensions: int) -> None:
        """Set the shifts of a node that defines the frame."""
        columns = self.shifts[address].columns
        clear_columns(columns)
        if is_anchor:
            self.add_anchor_errors(columns, address, dimensions)

    def add_anchor_errors(self, columns: Columns, address: int, dimensions: int) -> None:
        for axis in range(dimensions):
            _add_random_signs(columns[axis], self.anchor_sigma, -1 - 3 * address - axis)

    def solve_node(self, snapshot: MapSnapshot, address: int, is_first: bool) -> bool:
        """Fit the shifts of `address` to its sampled links. Return False if they are too few."""
        system, dimensions = self.system, snapshot.scale.dimensions
        is_seed = is_first and snapshot.sample_count <= dimensions
        set_identity(system.matrix, SEED_DAMPING if is_seed else 0.0)
        clear_columns(system.columns)
        for column in range(PROBE_COUNT):
            self.offset_errors[column] = 0.0
        _add_random_signs(self.offset_errors, snapshot.offset * OFFSET_SIGMA_FRACTION, OFFSET_KEY)
        for index in range(snapshot.sample_count):
            self._add_link(address, snapshot.samples[index], dimensions)
        if not system.solve_columns(dimensions):
            return False
        for axis in range(dimensions):
            row, solution = self.shifts[address].columns[axis], system.columns[axis]
            if is_first:
                copy(row, 0, solution, 0, COLUMN_COUNT)
                continue
            for column in range(COLUMN_COUNT):
                row[column] += (solution[column] - row[column]) * RELAXATION
        return True

    def _add_link(self, address: int, sample: SampledLink, dimensions: int) -> None:
        system, targets = self.system, self.targets
        peer_columns = self.shifts[sample.peer_address].columns
        copy(targets, 0, self.offset_errors, 0, PROBE_COUNT)
        targets[PROBE_COUNT] = sample.residual
        _add_random_signs(targets, sample.sigma, get_pair_index(address, sample.peer_address))
        for axis in range(dimensions):
            component, peer_row = sample.direction[axis], peer_columns[axis]
            for column in range(COLUMN_COUNT):
                targets[column] += component * peer_row[column]
        for axis in range(dimensions):
            weighted: Fraction = sample.direction[axis] * sample.weight
            for other_axis in range(axis, dimensions):
                system.matrix[axis][other_axis] += weighted * sample.direction[other_axis]
            row = system.columns[axis]
            for column in range(COLUMN_COUNT):
                row[column] += weighted * targets[column]


def _add_random_signs(row: ShiftRow, sigma: Shift, key: int) -> None:
    """Add `sigma` to each probe, with a pseudorandom sign that depends only on `key`."""
    bits = (Long(key) + 1 << 1 | 1) & HASH_MASK
    for _ in range(2):
        bits = (bits ^ bits >> 16) * HASH_MULTIPLIER & HASH_MASK
    bits ^= bits >> 16
    negative_sigma = -sigma
    for column in range(PROBE_COUNT):
        row[column] += sigma if bits >> column & 1 != 0 else negative_sigma
