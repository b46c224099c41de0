"""Dynamic MDS (Jamali-Rad and Leus, 2012): one subspace tracking step per snapshot.

B is the double-centred matrix of squared ranges, and X the centred map, with B = X X'. B is never
stored: `PRODUCT` multiplies by it pair by pair. The only state between snapshots is X.

PIST's fast path is Y = B X, then X = Y (X'Y)^(-1/2), which also preserves the frame.

Full PIST, used when X'Y is ill-conditioned, is U = orthonormal(Y), then X = U (U'B U)^(1/2).

PEST starts from U = orthonormal(X) and C = U'X X'U, sets U = orthonormal(B U + U (C - U'B U)), and
ends with the same last step. This is the paper's update times C, so it spans the same space without
an inverse.

Columns are indexed by rank in the rigidity order. Lengths are divided by the maximum range and by
the square root of the node count, so that every entry stays below one.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.network.eigen import EigenSolver, set_identity
from firmware_model.estimators.network.leader_factory import create_leader_estimator, get_node_count
from firmware_model.estimators.network.links import get_pair_index
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.noise import INCONSISTENT_SIGMAS
from firmware_model.estimators.network.squared_distances import ImputedDistance, SquaredDistanceRow
from firmware_model.estimators.network.stages import UpdateStage
from firmware_model.estimators.network.stress_tracker import StressTracker, create_stress_tracker
from firmware_model.estimators.network.units import (
    MAX_COORDINATE,
    Accumulator,
    Fraction,
    Fractions,
    Length,
    Matrix,
    Point,
    clamp_magnitude,
    compute_site_scale,
    create_zero_matrix,
    create_zero_point,
)
from firmware_model.lang import Frac, Size, Vec, assume_fields, copy, dot, norm, ratio, sqrt
from firmware_model.outputs import Status
from firmware_model.site import EstimatorInstance, Site

type Gain = Annotated[float, Frac(21)]
type Gains = Annotated[list[Vec], Size(3), Size(3), Frac(21)]

COLD_START_STEPS = 3
MIN_SWEEPS = 4
MIN_PAIRS_PER_MISSING = 12  # with more missing pairs, imputation is unstable
DISCOVERY_TIMEOUT_UPDATES = 4
MAX_CONDITION = 128  # of X'Y, for the fast path
MAX_EIGENVALUE_RATIO = 8  # of B; above this, the fast path is skipped
MIN_FAST_EIGENVALUE = 2.0**-18
MIN_EIGENVALUE = 2.0**-26  # prevents a flat map's last axis from collapsing
MIN_COLUMN_NORM = 2.0**-22
HASH_BITS = 12
DEFAULT_TOLERANCE = 0.1
NOMINAL_SPEED_MPS = 1.0  # motion at this speed during a snapshot is tolerated in the residuals


@dataclass
class SubspaceTracker:
    fallback: StressTracker  # for networks with missing links
    squared_distances: SquaredDistanceRow
    is_pest: bool
    tolerance: Length  # of a node's mean residual; 0: a fraction of the maximum range
    basis: list[Fractions]  # a column for each axis
    image: list[Fractions]  # B times the basis
    row_sums: Fractions
    mean_weights: Fractions  # each is 1 / size

    eigen: EigenSolver = field(default_factory=EigenSolver)
    r_factor: Matrix = field(default_factory=create_zero_matrix)  # of the last Gram-Schmidt
    matrix_root: Gains = field(default_factory=create_zero_matrix)
    # Of the map; the columns are relative to it.
    centroid: Point = field(default_factory=create_zero_point)
    size: int = 0
    max_link_count: int = 0
    stable_update_count: int = 0  # since the link count last reached a new maximum
    max_range: Length = 1.0
    sqrt_size: Accumulator = 1.0
    mean_row_sum: Fraction = 0.0
    steps_left: int = 0
    has_collapsed: bool = False  # the map has lost rank, which no step can restore
    is_cold_start: bool = False
    is_fast_path: bool = False
    is_ill_conditioned: bool = False
    is_second_product: bool = False
    preserves_frame: bool = False

    def visit_node(self, network: Network, address: int) -> None:
        if network.stage == UpdateStage.PRODUCT:
            self.squared_distances.load_row(network, address, not self.is_second_product)
            self._multiply_row(network.cursor)
        elif network.stage == UpdateStage.EMBED:
            self._embed_node(network, address)
        elif network.stage != UpdateStage.ACCEPT:
            self.fallback.visit_node(network, address)
        elif not network.rigidity.nodes[address].is_anchor:
            network.nodes[address].restart_track()
            if self.steps_left > 0:
                network.outputs[address].fit_status = Status.UNCONVERGED

    def finish_stage(self, network: Network) -> UpdateStage:
        stage = network.stage
        if stage == UpdateStage.PLAN:
            return self._choose_method(network)
        if stage < UpdateStage.BASIS:
            return self.fallback.finish_stage(network)
        if stage == UpdateStage.BASIS:
            self._load_basis(network)
            return self._start_product()
        if stage == UpdateStage.PRODUCT:
            self._centre_image()
            return (
                UpdateStage.FACTOR
                if self.is_fast_path or self.is_second_product
                else UpdateStage.ORTHONORMALIZE
            )
        if stage == UpdateStage.ORTHONORMALIZE:
            self._update_basis()
            return self._start_product()
        if stage == UpdateStage.FACTOR:
            return self._compute_matrix_root()
        if stage == UpdateStage.EMBED:
            return self._end_step(network)
        return UpdateStage.EXPORT

    def _choose_method(self, network: Network) -> UpdateStage:
        """Select the subspace tracker, or stress sweeps if links are missing.

        If the budget cannot cover the sweeps, a few missing ranges are imputed from the previous
        map, and the first map is deferred while links are still being discovered.
        """
        rigidity = network.rigidity
        self.stable_update_count = (
            0
            if rigidity.link_count > self.max_link_count
            else min(self.stable_update_count + 1, DISCOVERY_TIMEOUT_UPDATES)
        )
        self.max_link_count = max(self.max_link_count, rigidity.link_count)
        if self.squared_distances.imputes_missing or rigidity.is_complete():
            return self._plan_update(network)
        if network.spare_flops < network.compute_stage_flops(UpdateStage.SWEEP) * MIN_SWEEPS:
            tracked_count = 0
            for rank in range(rigidity.node_count):
                tracked_count += int(network.nodes[rigidity.order[rank]].is_tracked)
            pair_count = get_pair_index(rigidity.node_count, 0)
            if (
                tracked_count == 0
                and 2 * rigidity.link_count > pair_count
                and self.stable_update_count < DISCOVERY_TIMEOUT_UPDATES
            ):
                return UpdateStage.IDLE
            if MIN_PAIRS_PER_MISSING * (pair_count - rigidity.link_count) <= pair_count:
                return self._plan_update(network)
        network.uses_fallback = 1
        return self.fallback.finish_stage(network)

    def _plan_update(self, network: Network) -> UpdateStage:
        network.uses_fallback = 0
        network.noise_level, network.range_offset = 0.0, 0.0
        size = network.rigidity.node_count
        if size != self.size:
            self.size = size
            real_size: Accumulator = size
            self.sqrt_size = sqrt(real_size)
            self.mean_weights[0] = ratio(1, size)
            for rank in range(1, size):
                self.mean_weights[rank] = self.mean_weights[0]
        placed_count = 0
        for rank in range(size):
            placed_count += int(network.nodes[network.rigidity.order[rank]].is_placed)
        self.is_cold_start, self.has_collapsed = (
            2 * placed_count <= size or self.has_collapsed,
            False,
        )
        self.steps_left = (
            COLD_START_STEPS if self.is_cold_start else self.squared_distances.step_count
        )
        self.preserves_frame = placed_count == size and not (
            self.is_cold_start or network.is_absolute()
        )
        self.max_range = ratio(self.squared_distances.update_span(network), network.scale.unit_mm)
        network.has_velocity = False
        return UpdateStage.BASIS

    def _load_basis(self, network: Network) -> None:
        self.squared_distances.remaining_steps = (
            min(self.steps_left, self.squared_distances.step_count) - 1
        )
        first_node = network.nodes[network.rigidity.order[0]]
        inverse_sqrt_size: Fraction = 1.0 / self.sqrt_size
        from_landmarks = self.is_cold_start and self.steps_left == COLD_START_STEPS
        from_landmarks = from_landmarks and network.rigidity.is_complete()
        if from_landmarks:
            self.squared_distances.choose_landmarks(network)
        for axis, column in enumerate(self.basis):
            for rank in range(self.size):
                node = network.nodes[network.rigidity.order[rank]]
                if node.is_placed and not from_landmarks:
                    # Relative to the first node, so that a map far from the origin cannot overflow.
                    offset = node.position[axis] - first_node.position[axis]
                    column[rank] = (
                        clamp_magnitude(offset, self.max_range + self.max_range) / self.max_range
                    )
                elif from_landmarks:
                    column[rank] = self.squared_distances.compute_initial_coordinate(
                        network, rank, axis
                    )
                else:
                    column[rank] = _hash_coordinate(rank, axis)
                column[rank] *= inverse_sqrt_size
            mean: Length = self._centre_column(column) * self.sqrt_size
            centroid: Length = first_node.position[axis] + mean * self.max_range
            self.centroid[axis] = (
                0.0 if self.is_cold_start else clamp_magnitude(centroid, MAX_COORDINATE)
            )
        self.is_second_product = False
        self.is_fast_path = not self.is_ill_conditioned and (self.is_cold_start or not self.is_pest)
        if not self.is_fast_path:
            self._orthonormalize_basis()

    def _centre_column(self, column: Fractions) -> Fraction:
        mean: Fraction = dot(column, self.mean_weights, self.size)
        for rank in range(self.size):
            column[rank] -= mean
        return mean

    def _orthonormalize_basis(self) -> None:
        """Apply Gram-Schmidt twice, since one pass leaves a small column few significant bits."""
        set_identity(self.r_factor, 0.0)
        for axis, column in enumerate(self.basis):
            for previous_axis in range(axis):
                self.r_factor[previous_axis][axis] = self._subtract_projection(
                    column, self.basis[previous_axis]
                )
            self.r_factor[axis][axis] = self._normalize_column(column)
            if axis > 0:
                self._centre_column(column)
                for previous_axis in range(axis):
                    self._subtract_projection(column, self.basis[previous_axis])
                self._normalize_column(column)

    def _subtract_projection(self, column: Fractions, direction: Fractions) -> Fraction:
        projection: Fraction = dot(column, direction, self.size)
        for rank in range(self.size):
            column[rank] -= projection * direction[rank]
        return projection

    def _normalize_column(self, column: Fractions) -> Fraction:
        length: Fraction = norm(column, self.size)
        self.has_collapsed = self.has_collapsed or length <= 0.0
        length = max(length, MIN_COLUMN_NORM)
        for rank in range(self.size):
            column[rank] /= length
        return length

    def _start_product(self) -> UpdateStage:
        for rank in range(self.size):
            self.row_sums[rank] = 0.0
            for column in self.image:
                column[rank] = 0.0
        return UpdateStage.PRODUCT

    def _multiply_row(self, rank: int) -> None:
        """Accumulate the pairs of `rank` with lower ranks; one product per axis serves both
        nodes.
        """
        squared_ranges, row_sums, last_axis = (
            self.squared_distances.values,
            self.row_sums,
            len(self.basis) - 1,
        )
        xs, ys, zs = self.basis[0], self.basis[1], self.basis[last_axis]
        x_image, y_image, z_image = self.image[0], self.image[1], self.image[last_axis]
        node_x, node_y, node_z = xs[rank], ys[rank], zs[rank]
        total: Fraction = 0.0
        x_total, y_total, z_total = total, total, total
        # Explicit bounds let the compiler eliminate the index checks.
        count = min(min(rank, len(squared_ranges)), min(len(row_sums), min(len(xs), len(ys))))
        for other_rank in range(min(count, min(len(x_image), len(y_image)))):
            squared_range = squared_ranges[other_rank]
            total += squared_range
            row_sums[other_rank] += squared_range
            term: Fraction = squared_range * (xs[other_rank] - node_x)
            x_total -= term
            x_image[other_rank] += term
            term = squared_range * (ys[other_rank] - node_y)
            y_total -= term
            y_image[other_rank] += term
            if last_axis == 2:
                term = squared_range * (zs[other_rank] - node_z)
                z_total -= term
                z_image[other_rank] += term
        row_sums[rank] = total
        z_image[rank] = z_total
        x_image[rank], y_image[rank] = x_total, y_total

    def _centre_image(self) -> None:
        for axis, image in enumerate(self.image):
            for rank in range(self.size):
                image[rank] -= self.row_sums[rank] * self.basis[axis][rank]
            self._centre_column(image)

    def _project_image(self) -> None:
        """Set `eigen.matrix` to the transposed basis times the image."""
        for row, column in enumerate(self.basis):
            for axis in range(row + 1):
                self.eigen.matrix[row][axis] = dot(column, self.image[axis], self.size)
                self.eigen.matrix[axis][row] = self.eigen.matrix[row][axis]

    def _update_basis(self) -> None:
        if self.is_pest and not self.is_cold_start:
            self._project_image()
            for axis, image in enumerate(self.image):
                for row, column in enumerate(self.basis):
                    coefficient: Fraction = dot(self.r_factor[row], self.r_factor[axis])
                    coefficient -= self.eigen.matrix[row][axis]
                    for rank in range(self.size):
                        image[rank] += coefficient * column[rank]
        for axis, column in enumerate(self.basis):
            copy(column, 0, self.image[axis], 0, self.size)
        self._orthonormalize_basis()
        self.is_fast_path = False
        self.is_second_product = True

    def _compute_matrix_root(self) -> UpdateStage:
        """Compute the inverse square root of X'Y, or the square root of U'B U."""
        dimensions = len(self.basis)
        self._project_image()
        self.eigen.diagonalize_matrix(dimensions)
        eigenvalues, eigenvectors = self.eigen.matrix, self.eigen.eigenvectors
        min_eigenvalue: Fraction = eigenvalues[0][0] / (
            MAX_CONDITION if self.is_fast_path else MAX_EIGENVALUE_RATIO
        )
        self.is_ill_conditioned = eigenvalues[dimensions - 1][dimensions - 1] < max(
            min_eigenvalue, MIN_FAST_EIGENVALUE
        )
        if self.is_fast_path and self.is_ill_conditioned:
            return UpdateStage.ORTHONORMALIZE
        for row in range(dimensions):
            for column in range(dimensions):
                self.matrix_root[row][column] = 0.0
        for axis in range(dimensions):
            sqrt_eigenvalue: Fraction = sqrt(max(eigenvalues[axis][axis], MIN_EIGENVALUE))
            for row in range(dimensions):
                scaled_component: Gain = (
                    eigenvectors[axis][row] / sqrt_eigenvalue
                    if self.is_fast_path
                    else eigenvectors[axis][row] * sqrt_eigenvalue
                )
                for column in range(dimensions):
                    self.matrix_root[row][column] += scaled_component * eigenvectors[axis][column]
        self.preserves_frame = self.preserves_frame and self.is_fast_path
        self.mean_row_sum = dot(self.row_sums, self.mean_weights, self.size)
        return UpdateStage.EMBED

    def _embed_node(self, network: Network, address: int) -> None:
        """Set a node's position, and check its mean squared range against the map's prediction."""
        node = network.nodes[address]
        rank = network.cursor
        columns = self.image if self.is_fast_path else self.basis
        residual: Length = self.row_sums[rank] + self.row_sums[rank] - self.mean_row_sum
        for axis in range(len(columns)):
            entry: Length = 0.0
            for source, column in enumerate(columns):
                entry += column[rank] * self.matrix_root[source][axis]
            entry = clamp_magnitude(entry, 1.0) * self.sqrt_size
            entry = clamp_magnitude(entry, 2.0)
            residual -= entry * entry
            node.position[axis] = self.centroid[axis] + entry * self.max_range
        node.is_placed = True
        node.is_pinned, node.was_rigid = False, True
        limit: Length = DEFAULT_TOLERANCE
        if self.tolerance > 0.0:
            limit = min(self.tolerance, self.max_range) / self.max_range
        network.outputs[address].fit_status = (
            Status.INCONSISTENT if abs(residual) > limit else Status.OK
        )
        network.outputs[address].attack_probability_ppm = NO_INDEX
        if network.rigidity.nodes[address].is_anchor:
            network.locate_anchor(address)

    def _end_step(self, network: Network) -> UpdateStage:
        self.steps_left -= 1
        # Publish the first map early: with precise ranges, one step is almost exact.
        is_over_budget = network.spare_flops < network.compute_stage_flops(UpdateStage.PRODUCT)
        if self.steps_left > 0 and not (self.is_cold_start and is_over_budget):
            return UpdateStage.BASIS
        return (
            UpdateStage.ACCEPT
            if self.preserves_frame
            else network.start_alignment(UpdateStage.ACCEPT)
        )


def _hash_coordinate(rank: int, axis: int) -> Fraction:
    """Return a pseudorandom initial coordinate between -1/2 and 1/2, for an unplaced node."""
    hash_value = ((3 * rank + axis + 1) * 40503) & 0x7FFF
    hash_value = (hash_value * hash_value >> 7) & ((1 << HASH_BITS) - 1)
    return ratio(hash_value - (1 << HASH_BITS - 1), 1 << HASH_BITS)


def create_subspace_estimator(site: Site, subject: int | None, is_pest: bool) -> EstimatorInstance:
    scale = compute_site_scale(site)
    address_count = get_node_count(site)
    imputes_missing = site.options.get("missing_links") == "paper"
    step_count = site.options.get("inner_steps") or 1
    squared_distances = SquaredDistanceRow(
        values=[0.0] * address_count,
        step_count=step_count,
        interpolates=is_pest and step_count > 1 and not imputes_missing,
        imputes_missing=imputes_missing,
        imputations=[ImputedDistance()]
        * (get_pair_index(address_count, 0) if imputes_missing else 0),
        relaxation=site.options.get("relaxation") or 1.0,
        max_range_squared=scale.to_units(site.reach_m or 0.0) ** 2,
    )
    tolerance = 0.0
    if site.range_sigma_m is not None:
        motion_m = NOMINAL_SPEED_MPS * site.round_s / 2
        tolerance = scale.to_units(INCONSISTENT_SIGMAS * site.range_sigma_m + motion_m)
    tracker = SubspaceTracker(
        fallback=create_stress_tracker(site),
        squared_distances=squared_distances,
        is_pest=is_pest,
        tolerance=tolerance,
        basis=[[0.0] * address_count for _ in range(scale.dimensions)],
        image=[[0.0] * address_count for _ in range(scale.dimensions)],
        row_sums=[0.0] * address_count,
        mean_weights=[0.0] * address_count,
    )
    assumptions = assume_fields(
        SubspaceTracker,
        is_pest=is_pest,
        basis=scale.dimensions,
        image=scale.dimensions,
        size=range(address_count + 1),
    ) | assume_fields(
        SquaredDistanceRow,
        values=address_count,
        interpolates=squared_distances.interpolates,
        imputes_missing=imputes_missing,
    )
    return create_leader_estimator(site, subject, tracker, True, assumptions)
