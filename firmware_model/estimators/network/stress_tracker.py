"""The stress tracker's update: predict, sweep over the nodes until convergence, and filter.

A fit can converge to a folded map, a local minimum. While the noise does not explain the residuals,
candidate maps are built from cold starts, at increasing intervals. A candidate that fits
significantly better replaces the map.
"""

from dataclasses import dataclass, field

from firmware_model.estimators.network.attacker_detection import update_attack_probability
from firmware_model.estimators.network.fit import NodeFit, create_node_fit
from firmware_model.estimators.network.frontier import create_frontier
from firmware_model.estimators.network.growth import MapGrowth
from firmware_model.estimators.network.landmarks import LandmarkEmbedding, create_landmark_embedding
from firmware_model.estimators.network.leader_factory import get_node_count
from firmware_model.estimators.network.links import get_max_links
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.node import compute_elapsed_rounds
from firmware_model.estimators.network.node_placement import NodePlacement, compute_mean_residual
from firmware_model.estimators.network.noise import (
    INCONSISTENT_SIGMAS,
    NoiseModel,
    create_noise_model,
)
from firmware_model.estimators.network.stages import UpdateStage
from firmware_model.estimators.network.terms import prepare_terms
from firmware_model.estimators.network.units import (
    EPSILON,
    Accumulator,
    Fraction,
    Length,
    Point,
    compute_site_scale,
    create_zero_point,
)
from firmware_model.lang import Long, copy, ratio, sqrt
from firmware_model.outputs import Status
from firmware_model.site import Site

DEFAULT_SWEEPS = 20
COLD_START_SWEEPS = 120
ERROR_MODEL_INTERVAL = 4
THRESHOLD_DECAY = 0.97
OVER_RELAXATION = 0.6  # added to a relaxation factor of 1, in proportion to the sparsity
STEP_TOLERANCE = 0.4  # of the mean step, as a fraction of the position sigma
REFINEMENT_TOLERANCE_SCALE = 0.125
WARM_UP_MAPS = 3
NEGLIGIBLE_LAG_ROUNDS = 0.1
UNCONVERGED_RATIO = 3.0  # above this multiple of the tolerance, the map is unconverged
COLD_START_CANDIDATES = 3
SMALL_NETWORK_NODES = 12  # such networks have many local minima, and candidates are cheap
SMALL_NETWORK_CANDIDATES = 8
CANDIDATE_SWEEPS = 30  # the budget must cover these for a candidate to be tried
CANDIDATE_SIGMAS = 1.5
CANDIDATE_MARGIN = 0.85
FOLD_TAIL_FRACTION = 0.015  # a fold can leave the median residual unchanged
MAX_JUMP_FRACTION = 0.25  # of the mean range; a node that a new map moves further loses its track
MAX_RESTART_INTERVAL = 64  # updates


@dataclass
class SavedNode:
    """A node of the current map, saved while a candidate map is fitted."""

    position: Point = field(default_factory=create_zero_point)
    bias: Length = 0.0
    excess_sigma: Length = 0.0
    is_tracked: bool = False


@dataclass
class StressTracker:
    noise: NoiseModel
    fit: NodeFit
    placement: NodePlacement
    landmarks: LandmarkEmbedding
    growth: MapGrowth
    saved_nodes: list[SavedNode]
    max_sweeps: int

    elapsed_rounds: Accumulator = 1.0  # since the last update
    node_weight: Fraction = 1.0  # of one node in a mean
    relaxation: Fraction = 1.0
    dilution: Fraction = 1.0  # position sigma over range sigma

    # Means over the nodes, in the current stage.
    stage_mean: Length = 0.0
    mean_residual: Length = 0.0
    motion_error: Length = 0.0
    changed_count: int = 0
    poor_fit_count: int = 0
    has_outliers: bool = False  # in the current map

    first_step: Length = 0.0
    single_sweep_threshold: Length = 0.0
    sweep_count: int = 0
    sweep_limit: int = 0
    updates_error_model: bool = False
    is_refining: bool = False
    map_count: int = 0  # since the cold start; saturates
    is_cold_start: bool = False
    has_converged: bool = False

    start_count: int = 0
    candidates_left: int = 0
    is_candidate: bool = False  # the map being fitted is a candidate
    saved_residual: Length = 0.0
    saved_level: Length = 0.0
    saved_has_converged: bool = False
    is_discontinuous: bool = False  # with respect to the previous map
    component_count: int = 0
    restart_interval: int = 1
    updates_until_restart: int = 0

    def visit_node(self, network: Network, address: int) -> None:
        stage = network.stage
        node, row = network.nodes[address], network.rows[address]
        if stage == UpdateStage.SWEEP:
            self._relax_node(network, address)
        elif stage == UpdateStage.PREDICT:
            self._predict_node(network, address)
        elif stage == UpdateStage.PREPARE:
            mean_range = prepare_terms(
                node, row, network.nodes, network.map_us, network.scale, self.noise
            )
            self.stage_mean += mean_range * self.node_weight
        elif stage == UpdateStage.PROJECT:
            self.landmarks.project_node(network, address)
        elif stage == UpdateStage.GROW:
            self.growth.place_candidate(network, address, self.placement, self.noise)
            network.candidate_address = self.growth.select_candidate()
        elif stage == UpdateStage.PIN:
            self._pin_anchor(network, address)
        elif stage == UpdateStage.MULTILATERATE:
            if not node.is_pinned and (not node.is_placed or node.has_poor_fit or node.bias != 0.0):
                self.placement.place_node(node, row, network.nodes, self.noise)
        elif stage == UpdateStage.SCORE:
            if self.is_candidate:  # placing a node in a candidate map must not end its track
                node.is_tracked = self.saved_nodes[address].is_tracked
            mean_residual = compute_mean_residual(
                node.position, node.bias, row, network.nodes, self.noise
            )
            self.stage_mean += mean_residual * self.node_weight
        elif stage == UpdateStage.FILTER:
            self._filter_node(network, address)
        else:
            self._save_or_restore_node(network, address)

    def finish_stage(self, network: Network) -> UpdateStage:
        next_stage = self._select_next_stage(network)
        self.stage_mean, self.mean_residual, self.changed_count = 0.0, 0.0, 0
        self.poor_fit_count = 0
        return next_stage

    def _select_next_stage(self, network: Network) -> UpdateStage:
        stage = network.stage
        if stage == UpdateStage.PLAN:
            self._plan_update(network)
            return UpdateStage.PREDICT
        if stage == UpdateStage.PREDICT:
            return UpdateStage.PREPARE
        if stage == UpdateStage.PREPARE:
            return self._begin_fit(network.rigidity.node_count)
        if stage == UpdateStage.SAVE:
            return self._begin_restart(network)
        if stage == UpdateStage.PATHS:
            return (
                UpdateStage.PATHS if self.landmarks.extend_paths(network) else UpdateStage.PROJECT
            )
        if stage == UpdateStage.PROJECT:
            if not self.landmarks.advance_pass(network.scale.dimensions):
                return _end_embedding(network)
            return (
                UpdateStage.PATHS if self.landmarks.queue_indices.count > 0 else UpdateStage.PROJECT
            )
        if stage == UpdateStage.GROW:
            return _end_embedding(network)
        if stage == UpdateStage.PIN:
            return UpdateStage.MULTILATERATE
        if stage == UpdateStage.MULTILATERATE:
            is_single_sweep = (
                self.sweep_count == 0 and self.first_step < self.single_sweep_threshold
            )
            self.updates_error_model = is_single_sweep or not self._has_budget_for(network, 2)
            return UpdateStage.SWEEP
        if stage == UpdateStage.SWEEP:
            return self._end_sweep(network)
        if stage == UpdateStage.SCORE:
            return self._compare_candidate(network)
        if stage == UpdateStage.RESTORE:
            return self._end_fit(network)
        network.noise_level, network.range_offset = self.noise.level, self.noise.offset
        return UpdateStage.EXPORT

    def _plan_update(self, network: Network) -> None:
        rigidity = network.rigidity
        size, dimensions = rigidity.node_count, network.scale.dimensions
        self.elapsed_rounds = compute_elapsed_rounds(
            network.previous_us, network.map_us, network.scale
        )
        self.node_weight = ratio(1, size)
        pair_count = size * (size - 1) // 2
        sparsity: Fraction = ratio(pair_count - rigidity.link_count, pair_count)
        self.relaxation = 1.0 + sparsity * OVER_RELAXATION
        unknown_count = dimensions * (size - rigidity.rigid_anchor_count)
        if not network.is_absolute():
            unknown_count -= dimensions * (dimensions + 1) // 2
        self.noise.set_leverage(unknown_count, rigidity.link_count)
        nodes_per_link: Fraction = ratio(size, rigidity.link_count)
        self.dilution = sqrt(nodes_per_link)

        placed_count = 0
        for rank in range(size):
            address = rigidity.order[rank]
            node, status = network.nodes[address], rigidity.nodes[address].status
            if status == Status.OK and not node.was_rigid:
                # Its position was not uniquely determined.
                node.is_placed, node.is_tracked = False, False
            is_disconnected = status == Status.DISCONNECTED
            node.was_rigid = status == Status.OK or (node.was_rigid and not is_disconnected)
            placed_count += int(node.is_placed and not is_disconnected)
        self.is_cold_start = 2 * placed_count <= rigidity.main_component_size
        self.is_discontinuous = self.is_cold_start
        self.map_count = 0 if self.is_cold_start else min(self.map_count + 1, WARM_UP_MAPS)
        self.is_candidate, self.is_refining = False, False
        self.updates_until_restart -= 1
        self.candidates_left = int(
            self.updates_until_restart <= 0 or rigidity.component_count < self.component_count
        )
        self.component_count = rigidity.component_count
        self.motion_error = 0.0
        network.has_velocity = True

    def _predict_node(self, network: Network, address: int) -> None:
        node = network.nodes[address]
        if network.rigidity.nodes[address].is_anchor:
            network.locate_anchor(address)
            self._pin_anchor(network, address)
        elif node.is_tracked:
            node.predict_position(self.elapsed_rounds, self.noise.level, network.scale.dimensions)
            self.motion_error += node.mean_innovation * self.node_weight

    def _pin_anchor(self, network: Network, address: int) -> None:
        node = network.nodes[address]
        if network.rigidity.nodes[address].is_anchor:
            copy(node.position, 0, node.smoothed, 0, 3)
            node.is_placed, node.is_pinned = True, True

    def _begin_fit(self, size: int) -> UpdateStage:
        is_first = self.noise.level <= 0.0
        self.noise.mean_range = self.stage_mean
        self.noise.update_coefficients()
        self.sweep_count, self.sweep_limit = 0, self.max_sweeps
        if is_first:
            self.noise.reset_level()
            self.sweep_limit = COLD_START_SWEEPS
        if not self.is_cold_start:
            return UpdateStage.MULTILATERATE
        self.start_count, self.restart_interval = 0, 0
        self.candidates_left = (
            SMALL_NETWORK_CANDIDATES if size <= SMALL_NETWORK_NODES else COLD_START_CANDIDATES
        )
        return UpdateStage.SAVE

    def _save_or_restore_node(self, network: Network, address: int) -> None:
        """Save a node and reset it for a cold start, or restore it in the RESTORE stage."""
        node, saved = network.nodes[address], self.saved_nodes[address]
        if network.stage == UpdateStage.RESTORE:
            copy(node.position, 0, saved.position, 0, 3)
            node.bias, node.excess_sigma = saved.bias, saved.excess_sigma
            return
        copy(saved.position, 0, node.position, 0, 3)
        saved.bias, saved.excess_sigma = node.bias, node.excess_sigma
        saved.is_tracked = node.is_tracked
        node.bias, node.excess_sigma, node.position_sigma = 0.0, 0.0, 0.0
        node.is_placed, node.is_pinned, node.has_poor_fit = False, False, network.is_absolute()
        node.has_prediction, node.is_suspect = False, False

    def _begin_restart(self, network: Network) -> UpdateStage:
        """Begin a cold start, alternating between two methods.

        Landmark embedding averages out noise; incremental placement handles non-convex networks.
        """
        self.saved_level = self.noise.level
        self.noise.reset_level()
        self.sweep_count, self.sweep_limit = 0, COLD_START_SWEEPS
        self.start_count += 1
        rigidity = network.rigidity
        address = rigidity.order[self.start_count * 7919 % rigidity.main_component_size]
        if self.start_count % 2 == 0:
            if network.is_absolute() and self.start_count % 4 == 2:
                return UpdateStage.PIN
            self.growth.start_growth(rigidity.order[0] if self.start_count == 2 else address)
            network.candidate_address = self.growth.select_candidate()
            return UpdateStage.GROW
        self.landmarks.start_embedding(address, self.start_count > 1)
        return UpdateStage.PATHS

    def _relax_node(self, network: Network, address: int) -> None:
        node, fit = network.nodes[address], self.fit
        if node.is_pinned and not self.updates_error_model:
            return
        # Until velocities converge, motion between old ranges would be detected as an attack.
        fit.estimates_bias = (
            self.map_count >= WARM_UP_MAPS or node.lag_rounds < NEGLIGIBLE_LAG_ROUNDS
        )
        fit.relax_node(
            node,
            network.rows[address],
            network.nodes,
            self.noise,
            self.updates_error_model,
            self.relaxation,
        )
        self.stage_mean += fit.step_length * self.node_weight
        if self.updates_error_model:
            self.poor_fit_count += int(node.has_poor_fit or node.bias != 0.0)
            self.changed_count += int(fit.has_error_model_changed)
            if node.bias == 0.0 and node.excess_sigma == 0.0:
                self.mean_residual += fit.mean_residual * self.node_weight

    def _has_budget_for(self, network: Network, sweep_count: int) -> bool:
        """Return whether the budget covers `sweep_count` sweeps and the rest of the update."""
        flops = Long(0)
        for stage in range(UpdateStage.CENTRE, UpdateStage.EXPORT + 1):
            flops += network.compute_stage_flops(stage)
        flops += (
            network.compute_stage_flops(UpdateStage.FILTER)
            + network.compute_stage_flops(UpdateStage.SWEEP) * sweep_count
        )
        return flops <= network.spare_flops

    def _end_sweep(self, network: Network) -> UpdateStage:
        self.sweep_count += 1
        tolerance: Length = self.noise.level * self.dilution
        tolerance *= STEP_TOLERANCE
        refinement_tolerance: Length = tolerance * REFINEMENT_TOLERANCE_SCALE
        is_step_small = self.stage_mean < (refinement_tolerance if self.is_refining else tolerance)
        if self.sweep_limit != COLD_START_SWEEPS and self._check_single_sweep(tolerance):
            is_step_small, self.stage_mean = True, 0.0
        if not self.updates_error_model:
            is_last = self.sweep_count + 1 >= self.sweep_limit or not self._has_budget_for(
                network, 2
            )
            self.updates_error_model = (
                is_step_small
                or is_last
                or self.sweep_count == 1
                or (self.sweep_count + 1) % ERROR_MODEL_INTERVAL == 0
            )
            return UpdateStage.SWEEP
        tolerance *= UNCONVERGED_RATIO
        self.has_converged = self.stage_mean < tolerance
        is_noise_stable = self.noise.update_level()
        is_done = (
            is_step_small
            and is_noise_stable
            and 16 * self.changed_count < network.rigidity.node_count
        )
        if not is_done and self.sweep_count < self.sweep_limit and self._has_budget_for(network, 2):
            return UpdateStage.MULTILATERATE
        self.has_converged = self.has_converged and (
            is_noise_stable or self.sweep_count >= self.sweep_limit
        )
        if not self.is_candidate:
            self.has_outliers = (
                self.poor_fit_count > 0 or self.noise.tail_fraction > FOLD_TAIL_FRACTION
            )
        if self.has_converged and not self.is_candidate:
            self.noise.update_skew()
            self.noise.update_offset(self.mean_residual, network.rigidity.link_count)
        return UpdateStage.SCORE if self.is_candidate else self._end_fit(network)

    def _check_single_sweep(self, tolerance: Length) -> bool:
        """Return whether one sweep suffices, as it usually does on a dense network.

        The threshold on the first step is estimated from second sweeps. It decays, so that it is
        periodically re-estimated.
        """
        if self.sweep_count == 1:
            self.first_step = self.stage_mean
            self.single_sweep_threshold *= THRESHOLD_DECAY
            return self.first_step < self.single_sweep_threshold
        if self.sweep_count == 2:
            margin: Accumulator = tolerance / (max(self.stage_mean, tolerance * 0.5) + EPSILON)
            self.single_sweep_threshold = self.first_step * margin
        return False

    def _end_fit(self, network: Network) -> UpdateStage:
        self.is_candidate = False
        noise = self.noise
        may_be_folded = not noise.is_configured or noise.exceeds_expected(CANDIDATE_SIGMAS, 0.0)
        may_be_folded = may_be_folded or self.has_outliers
        if self.candidates_left > 0 and may_be_folded and not self.is_refining:
            is_inconsistent = (
                noise.exceeds_expected(INCONSISTENT_SIGMAS, self.motion_error)
                and self.has_converged
            )
            if self._has_budget_for(network, CANDIDATE_SWEEPS) or is_inconsistent:
                self.candidates_left -= 1
                if self.candidates_left == 0:
                    self.restart_interval = min(
                        self.restart_interval * 3 // 2 + 1, MAX_RESTART_INTERVAL
                    )
                self.updates_until_restart = self.restart_interval
                return UpdateStage.SCORE
        if (
            self.is_discontinuous
            and not self.is_refining
            and self._has_budget_for(network, CANDIDATE_SWEEPS)
        ):
            # A cold start has no earlier updates to converge the map's low-frequency modes.
            self.is_refining, self.sweep_count, self.sweep_limit = True, 0, COLD_START_SWEEPS
            return UpdateStage.MULTILATERATE
        return (
            UpdateStage.FILTER
            if network.is_absolute()
            else network.start_alignment(UpdateStage.FILTER)
        )

    def _compare_candidate(self, network: Network) -> UpdateStage:
        if not self.is_candidate:
            self.is_candidate = True
            self.saved_residual = self.stage_mean
            self.saved_has_converged = self.has_converged
            return UpdateStage.SAVE
        threshold: Length = self.saved_residual * CANDIDATE_MARGIN
        if self.stage_mean < threshold:
            self.is_discontinuous = True
            return self._end_fit(network)
        self.has_converged = self.saved_has_converged
        self.noise.level = self.saved_level
        self.noise.update_coefficients()
        return UpdateStage.RESTORE

    def _filter_node(self, network: Network, address: int) -> None:
        node, output = network.nodes[address], network.outputs[address]
        output.attack_probability_ppm = update_attack_probability(
            node, self.noise, output.attack_probability_ppm
        )
        if node.is_pinned:
            return
        if self.is_cold_start:
            node.is_tracked = False
        elif self.is_discontinuous and node.is_tracked:
            max_jump: Length = self.noise.mean_range * MAX_JUMP_FRACTION
            node.move_track(self.elapsed_rounds, max_jump, network.scale.dimensions)
        fit_sigma: Length = self.noise.level * self.dilution
        node.update_track(self.elapsed_rounds, fit_sigma, network.scale.dimensions)
        output.fit_status = Status.OK
        if not self.has_converged:
            output.fit_status = Status.UNCONVERGED
        elif self.noise.exceeds_expected(INCONSISTENT_SIGMAS, self.motion_error):
            output.fit_status = Status.INCONSISTENT


def _end_embedding(network: Network) -> UpdateStage:
    if network.is_absolute():
        return network.start_alignment(UpdateStage.PIN)
    return UpdateStage.MULTILATERATE


def create_stress_tracker(site: Site) -> StressTracker:
    scale = compute_site_scale(site)
    address_count = get_node_count(site)
    return StressTracker(
        noise=create_noise_model(site, scale),
        fit=create_node_fit(scale.dimensions, get_max_links(site)),
        placement=NodePlacement(scale.dimensions),
        landmarks=create_landmark_embedding(address_count),
        growth=MapGrowth(create_frontier(scale.dimensions, address_count)),
        saved_nodes=[SavedNode() for _ in range(address_count)],
        max_sweeps=site.options.get("max_sweeps") or DEFAULT_SWEEPS,
    )
