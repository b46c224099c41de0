"""Fits one node to its links, with its neighbours fixed: the step of every stress tracker.

It is a Gauss-Newton step with two defences. Links with outlier residuals are downweighted. Each
node also has an error model: a bias, if its ranges are all too long or all too short, and an excess
sigma, if they are all noisy, which downweights its links at both ends.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.network.attacker_detection import update_bias, update_excess_sigma
from firmware_model.estimators.network.links import AdjacencyRow
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.noise import MEDIAN_SIGMAS, OUTLIER_SIGMAS, NoiseModel
from firmware_model.estimators.network.units import (
    EPSILON,
    MAX_COORDINATE,
    Accumulator,
    Fraction,
    Length,
    clamp_magnitude,
)
from firmware_model.lang import Frac, Size, Vec, copy, hypot

BIAS_INDEX = 3  # the unknowns are x, y, z and the bias
RHS_INDEX = 4
DAMPING = 0.02  # for a node with few links
MIN_DAMPING = 2.0**-15
MIN_REFERENCE_SIGMA = 2.0**-20
MIN_LINK_LENGTH = 2.0**-12  # shorter links are downweighted
PRIOR_SIGMAS = 0.5
NOMINAL_STEP_SIGMAS = 0.5
MAX_SAMPLED_LINKS = 32  # per node; more would add little information
RESIDUAL_SMOOTHING = 0.25
TAIL_MEDIANS = 4
REDUNDANT_LINKS_FOR_BIAS = 3
MAX_BIAS_STEP = 32  # in units of `reference_sigma`

type Precision = Annotated[float, Frac(10)]
type Equation = Annotated[Vec, Size(5), Frac(18)]
type System = Annotated[list[Vec], Size(4), Size(5), Frac(18)]


def _create_empty_system() -> list[Vec]:
    return [[0.0] * 5 for _ in range(4)]


@dataclass
class LinkResidual:
    """One link, evaluated at the node's current position.

    Several short loops over these are much faster than one long loop, which would stall on each
    square root and division.
    """

    link_index: int = 0
    is_noise_sample: bool = False
    dx: Length = 0.0
    dy: Length = 0.0
    dz: Length = 0.0
    distance: Length = 0.0
    residual: Length = 0.0
    sigma: Length = 0.0  # excluding the distance-proportional part
    weight: Fraction = 0.0
    direction_scale: Accumulator = 0.0  # the weight over the distance
    normalized_residual: Fraction = 0.0  # in sigmas; clipped for outliers


@dataclass
class NodeFit:
    dimensions: int
    residuals: list[LinkResidual]
    prior_sigma_scale: Fraction
    # The normal equations, in units of `reference_sigma`. Only the upper triangle is used.
    system: System = field(default_factory=_create_empty_system)
    scratch_system: System = field(default_factory=_create_empty_system)
    estimates_bias: bool = True
    reference_sigma: Length = EPSILON  # a lower bound on every link's sigma
    link_count: int = 0  # links to placed nodes
    step_length: Length = 0.0

    # Set by a step that updates the error model.
    mean_abs_residual: Fraction = 0.0  # of the normalized residuals
    mean_residual: Length = 0.0
    has_error_model_changed: bool = False

    def relax_node(
        self,
        node: NodeState,
        row: AdjacencyRow,
        nodes: list[NodeState],
        noise: NoiseModel,
        updates_error_model: bool,
        relaxation: Fraction,
    ) -> None:
        """Move `node` by `relaxation` times its Gauss-Newton step.

        If `updates_error_model`, also update its bias and excess sigma.
        """
        self.step_length, self.has_error_model_changed = 0.0, False
        self._compute_residuals(node, row, nodes, noise)
        if self.link_count == 0:
            return
        self._compute_weights(noise)
        self._accumulate_position_terms()
        bias_step: Accumulator = 0.0
        if updates_error_model:
            self._accumulate_bias_terms(row)
            self._accumulate_noise_statistics(node, noise)
            bias_step = self._update_error_model(node, noise)
        if not node.is_pinned:
            if node.has_prediction:
                self._add_prediction_prior(node, noise)
            self._eliminate_position(self.system)
            self.system[BIAS_INDEX][RHS_INDEX] = bias_step
            self._apply_step(node, relaxation)
            node.position_sigma = (
                max(self.step_length - noise.level * NOMINAL_STEP_SIGMAS, 0.0) * 0.5
            )

    def _compute_residuals(
        self, node: NodeState, row: AdjacencyRow, nodes: list[NodeState], noise: NoiseModel
    ) -> None:
        reference_sigma: Length = max(
            noise.base_sigma + node.excess_sigma + node.position_sigma, MIN_REFERENCE_SIGMA
        )
        node_x, node_y, node_z = node.position[0], node.position[1], node.position[2]
        node_bias = node.bias + noise.offset
        is_3d = self.dimensions == 3
        terms, residuals = row.terms, self.residuals
        link_count = 0
        for link_index in range(min(row.prepared_count, len(terms))):
            term = terms[link_index]
            peer = nodes[term.peer_index]
            if not peer.is_placed:
                continue
            entry = residuals[link_count]
            link_count += 1
            dx, dy = node_x - peer.position[0], node_y - peer.position[1]
            dz: Length = node_z - peer.position[2] if is_3d else 0.0
            distance: Length = hypot(dx, dy, dz) if is_3d else hypot(dx, dy)
            entry.link_index = link_index
            entry.is_noise_sample = term.is_fresh and not peer.is_suspect
            entry.dx, entry.dy, entry.dz, entry.distance = dx, dy, dz, distance
            entry.residual = term.length - node_bias - peer.bias - distance
            entry.sigma = (
                reference_sigma + term.noise_inflation + peer.excess_sigma + peer.position_sigma
            )
        self.reference_sigma, self.link_count = reference_sigma, link_count

    def _compute_weights(self, noise: NoiseModel) -> None:
        reference_sigma, slope, residuals = self.reference_sigma, noise.slope, self.residuals
        precision: Precision = 1.0 / reference_sigma
        positive_slope, negative_slope = noise.compute_outlier_slopes()
        for index in range(min(self.link_count, len(residuals))):
            entry = residuals[index]
            sigma: Length = entry.sigma + slope * entry.distance
            positive_sigma: Length = entry.residual * positive_slope
            negative_sigma: Length = entry.residual * negative_slope
            weight: Fraction = reference_sigma / max(sigma, max(positive_sigma, negative_sigma))
            weighted_residual: Length = entry.residual * weight
            entry.weight = weight
            entry.normalized_residual = weighted_residual * precision
            entry.direction_scale = weight / max(entry.distance, MIN_LINK_LENGTH)

    def _accumulate_position_terms(self) -> None:
        is_3d, residuals = self.dimensions == 3, self.residuals
        zero: Accumulator = 0.0
        xx, xy, xz, yy, yz, zz, xe, ye, ze = zero, zero, zero, zero, zero, zero, zero, zero, zero
        for index in range(min(self.link_count, len(residuals))):
            entry = residuals[index]
            x: Fraction = entry.dx * entry.direction_scale
            y: Fraction = entry.dy * entry.direction_scale
            xx += x * x
            xy += x * y
            yy += y * y
            xe += x * entry.normalized_residual
            ye += y * entry.normalized_residual
            if is_3d:
                z: Fraction = entry.dz * entry.direction_scale
                xz += x * z
                yz += y * z
                zz += z * z
                ze += z * entry.normalized_residual
        _set_equation(self.system[0], xx, xy, xz, xe)
        _set_equation(self.system[1], xy, yy, yz, ye)
        _set_equation(self.system[2], xz, yz, zz, ze)
        _set_equation(self.system[BIAS_INDEX], zero, zero, zero, zero)

    def _accumulate_bias_terms(self, row: AdjacencyRow) -> None:
        is_3d, residuals, terms = self.dimensions == 3, self.residuals, row.terms
        zero: Accumulator = 0.0
        has_updated_means, row.has_updated_means = row.has_updated_means, True
        xb, yb, zb, bb, be, abs_residual_sum = zero, zero, zero, zero, zero, zero
        for index in range(min(self.link_count, len(residuals))):
            entry = residuals[index]
            direction_scale: Accumulator = entry.direction_scale * entry.weight
            xb += entry.dx * direction_scale
            yb += entry.dy * direction_scale
            if is_3d:
                zb += entry.dz * direction_scale
            bb += entry.weight * entry.weight
            be += entry.weight * entry.normalized_residual
            abs_residual_sum += abs(entry.normalized_residual)
            if not has_updated_means:
                term = terms[entry.link_index]
                term.mean_residual += (
                    entry.normalized_residual - term.mean_residual
                ) * RESIDUAL_SMOOTHING
        system = self.system
        system[0][BIAS_INDEX], system[1][BIAS_INDEX], system[2][BIAS_INDEX] = xb, yb, zb
        system[BIAS_INDEX][BIAS_INDEX], system[BIAS_INDEX][RHS_INDEX] = bb, be
        self.mean_abs_residual = abs_residual_sum / self.link_count
        mean_normalized_residual: Accumulator = be / (bb + MIN_DAMPING)
        self.mean_residual = self.reference_sigma * mean_normalized_residual

    def _accumulate_noise_statistics(self, node: NodeState, noise: NoiseModel) -> None:
        """Add residuals to the noise statistics.

        Excess sigma is ignored; otherwise the best-fitting nodes would determine the noise.
        """
        statistics = noise.statistics
        statistics.link_count += self.link_count
        if node.is_suspect:
            statistics.suspect_link_count += self.link_count
            return
        base_median: Length = noise.base_sigma * MEDIAN_SIGMAS
        slope: Fraction = noise.slope * MEDIAN_SIGMAS
        stride = self.link_count // MAX_SAMPLED_LINKS + 1
        for index in range(int(statistics.sample_count) % stride, self.link_count, stride):
            entry = self.residuals[index]
            if entry.is_noise_sample:
                median: Length = base_median + slope * entry.distance
                tail_threshold: Length = median * TAIL_MEDIANS
                statistics.significant_count += int(abs(entry.residual + entry.residual) > median)
                is_long = entry.distance > noise.mean_range
                statistics.add_sample(
                    abs(entry.residual) < median, is_long, entry.residual > tail_threshold
                )

    def _add_prediction_prior(self, node: NodeState, noise: NoiseModel) -> None:
        """Add the prediction as a measurement, to regularize weakly constrained directions."""
        sigma: Length = self.reference_sigma + node.mean_innovation + noise.level * PRIOR_SIGMAS
        sigma *= self.prior_sigma_scale
        for axis in range(self.dimensions):
            outlier_sigma: Length = abs(node.predicted[axis] - node.position[axis]) * (
                1 / OUTLIER_SIGMAS
            )
            sigma = max(sigma, outlier_sigma)
        weight: Fraction = self.reference_sigma / sigma
        for axis in range(self.dimensions):
            normalized_residual: Fraction = (node.predicted[axis] - node.position[axis]) / sigma
            self.system[axis][axis] += weight * weight
            self.system[axis][RHS_INDEX] += weight * normalized_residual

    def _eliminate_position(self, system: System) -> None:
        """Eliminate the position, leaving the marginal equation for the bias in the last row."""
        redundancy = max(self.link_count - self.dimensions - 1, 1)
        trace = system[0][0] + system[1][1] + system[2][2]
        damping: Accumulator = trace * DAMPING
        damping /= redundancy * redundancy
        damping += MIN_DAMPING * self.link_count
        for pivot in range(self.dimensions):
            pivot_row = system[pivot]
            pivot_row[pivot] = max(pivot_row[pivot], 0.0) + damping
            for row_index in range(pivot + 1, BIAS_INDEX + 1):
                if row_index < self.dimensions or row_index == BIAS_INDEX:
                    factor: Accumulator = pivot_row[row_index] / pivot_row[pivot]
                    for column in range(row_index, RHS_INDEX + 1):
                        system[row_index][column] -= factor * pivot_row[column]

    def _update_error_model(self, node: NodeState, noise: NoiseModel) -> Accumulator:
        """Update the bias and excess sigma; return the bias change in units of
        `reference_sigma`.
        """
        bias, excess_sigma = node.bias, node.excess_sigma
        node.bias, node.observed_bias = 0.0, 0.0
        if self.estimates_bias and self.link_count >= self.dimensions + REDUNDANT_LINKS_FOR_BIAS:
            # Exclude the prediction, or a manoeuvre would be detected as an attack.
            for row_index in range(BIAS_INDEX + 1):
                copy(self.scratch_system[row_index], 0, self.system[row_index], 0, RHS_INDEX + 1)
            if not node.is_pinned:
                self._eliminate_position(self.scratch_system)
            information: Accumulator = (
                max(self.scratch_system[BIAS_INDEX][BIAS_INDEX], 0.0)
                + MIN_DAMPING * self.link_count
            )
            max_rhs: Accumulator = min(information, 8.0) * 512
            bias_step: Accumulator = (
                max(-max_rhs, min(self.scratch_system[BIAS_INDEX][RHS_INDEX], max_rhs))
                / information
            )
            node.observed_bias = clamp_magnitude(bias + self.reference_sigma * bias_step, 1.0)
            update_bias(
                node,
                noise,
                self.reference_sigma,
                information,
                self.link_count - self.dimensions - 1,
            )
        update_excess_sigma(node, noise, self.mean_abs_residual, self.link_count)
        change_threshold: Length = noise.level + excess_sigma * 0.5
        self.has_error_model_changed = (
            abs(node.bias - bias) + abs(node.excess_sigma - excess_sigma) > change_threshold
        )
        limit: Length = min(self.reference_sigma, 1.0) * MAX_BIAS_STEP
        return clamp_magnitude(node.bias - bias, limit) / self.reference_sigma

    def _apply_step(self, node: NodeState, relaxation: Fraction) -> None:
        """Back-substitute and move `node`.

        Each row's right-hand side is replaced by its unknown.
        """
        system = self.system
        step_scale: Length = self.reference_sigma * relaxation
        for axis in range(self.dimensions - 1, -1, -1):
            pivot_row = system[axis]
            remainder: Accumulator = (
                pivot_row[RHS_INDEX] - pivot_row[BIAS_INDEX] * system[BIAS_INDEX][RHS_INDEX]
            )
            for column in range(axis + 1, self.dimensions):
                remainder -= pivot_row[column] * system[column][RHS_INDEX]
            pivot_row[RHS_INDEX] = remainder / pivot_row[axis]
            step: Length = pivot_row[RHS_INDEX] * step_scale
            step = clamp_magnitude(step, 0.5)
            node.position[axis] = clamp_magnitude(node.position[axis] + step, MAX_COORDINATE)
            self.step_length += abs(step)


def _set_equation(
    equation: Equation, x: Accumulator, y: Accumulator, z: Accumulator, rhs: Accumulator
) -> None:
    equation[0], equation[1], equation[2] = x, y, z
    equation[BIAS_INDEX], equation[RHS_INDEX] = 0.0, rhs


def create_node_fit(dimensions: int, max_links: int, prior_sigma_scale: float = 1.0) -> NodeFit:
    return NodeFit(dimensions, [LinkResidual()] * max_links, prior_sigma_scale)
