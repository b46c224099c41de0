"""Bounds the error of each node of a map, in steps of one node, at a cost linear in the links.

1. Verify the nodes in trilateration order, which excludes folds and mirror images.
2. In the same order, fit each node's shift to its links. This is an unbiased linear estimator of
   the map's error, and remains one through the Gauss-Seidel sweeps that reduce its variance.
3. A node's level is its shift, plus a multiple of that estimator's sigma, plus its possible motion
   since its ranges. So a level is valid whether or not the tracker or the sweeps have converged.

A level refers to the anchors' frame. Without anchors, it refers to the frame that best fits the
`OK` nodes or, if there are none, all nodes.
"""

from dataclasses import dataclass, field
from enum import IntEnum

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.network.protection.propagation import ErrorPropagation, NodeShifts
from firmware_model.estimators.network.protection.rigid_motion import RigidMotion
from firmware_model.estimators.network.protection.snapshot import MAX_SIGMA, MapSnapshot
from firmware_model.estimators.network.protection.verification import Verification
from firmware_model.estimators.network.units import EPSILON, Accumulator, Fraction, Length
from firmware_model.integrity.separation import RADIUS_SIGMAS
from firmware_model.lang import Long, copy, ratio, scaled, sqrt
from firmware_model.outputs import UNKNOWN, Status

SEED_ATTEMPTS = 4
SEED_HEIGHT = 0.4  # of the seed's mean range; halved at each further attempt
SEED_STRIDE = 7919
MAX_SWEEPS = 16
MIN_IMPROVEMENT = 0.9  # of the mean level, for more sweeps to be worthwhile
MAX_FRAME_FITS = 6
MIN_FRAME_DIVISOR = 4  # a frame needs more than this fraction of the verified nodes
FRAME_MARGIN_DIVISOR = 32
LAG_GAIN = 1.5
MAX_LEVEL = 1.0  # site units


class CheckStage(IntEnum):
    IDLE = 0
    PREPARE = 1
    SEED = 2
    SELECT = 3
    SEPARATE = 4
    ACCEPT = 5
    SWEEP = 6
    CENTRE = 7
    MOMENTS = 8
    BOUND = 9
    DECIDE = 10


@dataclass
class NodeBound:
    lag_rounds: Length = 0.0  # the mean age of its ranges
    is_reference: bool = False  # it defines the frame
    level_um: Long = UNKNOWN


@dataclass
class MapCheck:
    snapshot: MapSnapshot
    verification: Verification
    propagation: ErrorPropagation
    motion: RigidMotion
    bounds: list[NodeBound]  # by address
    alert_limit_um: Long
    has_anchors: bool

    stage: CheckStage = CheckStage.IDLE
    cursor: int = 0
    node_count: int = 0  # captured, excluding anchors
    first_address: int = 0  # the best-connected node
    candidate: int = NO_INDEX
    attempt: int = 0  # 0 starts from the anchors, and the others from a simplex
    best_attempt: int = 0
    best_count: int = 0
    is_last_attempt: bool = False
    verified_count: int = 0  # excluding anchors
    mean_square: Accumulator = 0.0  # of the normalized residuals
    noise_factor: Accumulator = 1.0
    sweep_count: int = 0
    frame_fit_count: int = 0
    mean_level: Length = 0.0
    previous_mean_level: Length = 0.0
    scratch: NodeShifts = field(default_factory=NodeShifts)

    def start_check(self, first_address: int) -> None:
        """Start to check the snapshot. The levels are complete when `stage` is IDLE again."""
        self.first_address, self.node_count = first_address, 0
        self.attempt, self.best_count = int(not self.has_anchors), 0
        self.is_last_attempt = False
        self._enter_stage(CheckStage.PREPARE)

    def run_step(self) -> None:
        stage, snapshot = self.stage, self.snapshot
        if stage == CheckStage.PREPARE:
            self._prepare_node()
        elif stage == CheckStage.SEED:
            self._seed_frontier()
        elif stage == CheckStage.SELECT:
            self._select_candidate()
        elif stage == CheckStage.SEPARATE:
            # In 3-D, two overlapping pairs of axes cover all three.
            self.cursor += 1
            if not self.verification.is_located(snapshot, self.cursor - 1):
                self._enter_stage(CheckStage.SELECT)
            elif self.cursor == snapshot.scale.dimensions - 1:
                self._enter_stage(CheckStage.ACCEPT)
        elif stage == CheckStage.ACCEPT:
            self._accept_candidate()
        elif stage == CheckStage.DECIDE:
            self._decide_levels()
        elif self.cursor < self.verification.frontier.accepted_count:
            self._visit_node(self.verification.frontier.order[self.cursor])
            self.cursor += 1
        else:
            self._finish_pass()

    def _enter_stage(self, stage: CheckStage) -> None:
        self.stage, self.cursor = stage, 0

    def _prepare_node(self) -> None:
        snapshot, address = self.snapshot, self.cursor
        self.bounds[address].level_um, self.bounds[address].lag_rounds = UNKNOWN, 0.0
        if snapshot.nodes[address].is_captured:
            snapshot.compute_drift(address)
            self.node_count += int(not snapshot.nodes[address].is_anchor)
        self.cursor += 1
        if self.cursor == len(snapshot.nodes):
            snapshot.sigma = min(max(snapshot.sigma, snapshot.min_sigma), MAX_SIGMA)
            self._enter_stage(CheckStage.SEED)

    def _seed_frontier(self) -> None:
        """Accept the next anchor or, in the later attempts, the first node of a simplex."""
        snapshot, verification, address = self.snapshot, self.verification, self.cursor
        if address == 0:
            verification.frontier.clear_nodes()
            self.verified_count, self.mean_square = 0, 0.0
        self.cursor += 1
        if self.attempt > 0:
            address = self._find_seed()
            node, total_mm = snapshot.nodes[address], Long(1)
            for link_index in range(node.link_count):
                total_mm += node.links[link_index].range_mm
            divisor_mm = Long(snapshot.scale.unit_mm) * max(node.link_count, 1) << self.attempt - 1
            mean_range: Length = ratio(total_mm, divisor_mm)
            verification.min_seed_height = mean_range * SEED_HEIGHT + EPSILON
            self.verified_count = int(not node.is_anchor)
        node = snapshot.nodes[address]
        if node.is_captured and (self.attempt > 0 or node.is_anchor):
            verification.accept_node(snapshot, address)
            self.propagation.fix_node(address, self.attempt == 0, snapshot.scale.dimensions)
        if self.attempt > 0 or self.cursor == len(snapshot.nodes):
            self._enter_stage(CheckStage.SELECT)

    def _find_seed(self) -> int:
        nodes = self.snapshot.nodes
        address = (self.first_address + (self.attempt - 1) * SEED_STRIDE) % len(nodes)
        min_link_count = nodes[self.first_address].link_count // 2
        while not nodes[address].is_captured or nodes[address].link_count < min_link_count:
            address = (address + 1) % len(nodes)
        return address

    def _select_candidate(self) -> None:
        snapshot, verification = self.snapshot, self.verification
        self.candidate = verification.frontier.pop_candidate()
        if self.candidate == NO_INDEX:
            self._finish_attempt()
            return
        verification.sample_links(snapshot, self.candidate)
        if not verification.has_enough_samples(snapshot):
            return
        if self.attempt == 0 or verification.frontier.accepted_count > snapshot.scale.dimensions:
            self._enter_stage(CheckStage.SEPARATE)
        elif verification.extend_seed(snapshot, self.candidate):
            self._enter_stage(CheckStage.ACCEPT)

    def _accept_candidate(self) -> None:
        snapshot = self.snapshot
        self._enter_stage(CheckStage.SELECT)
        if not self.propagation.solve_node(snapshot, self.candidate, True):
            return
        self.verification.accept_node(snapshot, self.candidate)
        self.verified_count += int(not snapshot.nodes[self.candidate].is_anchor)
        mean_square: Accumulator = 0.0
        for index in range(snapshot.sample_count):
            sample = snapshot.samples[index]
            normalized: Accumulator = sample.residual / sample.sigma
            normalized *= normalized
            mean_square += normalized * sample.weight
        self.mean_square += (mean_square - self.mean_square) / max(self.verified_count, 1)

    def _finish_attempt(self) -> None:
        """Try other seeds until one verifies most nodes; otherwise repeat the best attempt."""
        if self.verified_count > self.best_count or self.attempt <= int(not self.has_anchors):
            self.best_attempt, self.best_count = self.attempt, self.verified_count
        if not self.is_last_attempt and 4 * self.verified_count < 3 * self.node_count:
            self.is_last_attempt = self.attempt == SEED_ATTEMPTS
            self.attempt = self.best_attempt if self.is_last_attempt else self.attempt + 1
            self._enter_stage(CheckStage.SEED)
            return
        # A simplex alone has no redundant link, so it is accepted only as a whole network.
        is_simplex = self.verification.frontier.accepted_count <= self.snapshot.scale.dimensions + 1
        if self.verified_count == 0 or (is_simplex and self.verified_count < self.node_count):
            self._enter_stage(CheckStage.IDLE)
            return
        self.noise_factor = sqrt(max(self.mean_square, 1.0))
        self.noise_factor *= RADIUS_SIGMAS
        self.sweep_count, self.frame_fit_count = 0, 0
        self.previous_mean_level = MAX_LEVEL
        self._enter_stage(CheckStage.SWEEP)

    def _visit_node(self, address: int) -> None:
        stage, snapshot, motion = self.stage, self.snapshot, self.motion
        node, bound = snapshot.nodes[address], self.bounds[address]
        shifts, dimensions = self.propagation.shifts[address], snapshot.scale.dimensions
        if stage == CheckStage.SWEEP:
            bound.is_reference = node.is_anchor or not self.has_anchors
            if not (node.is_anchor and self.attempt == 0):
                self._relax_node(address)
            return
        if stage == CheckStage.BOUND:
            if self.attempt > 0:
                motion.subtract_motion(node.position, shifts.columns)
            self._bound_node(address)
            return
        if stage == CheckStage.CENTRE:
            origin = snapshot.nodes[self.verification.frontier.order[0]].position
            motion.include_position(node.position, origin)
        if not bound.is_reference:
            return
        columns = self.scratch.columns
        for axis in range(dimensions):
            copy(columns[axis], 0, shifts.columns[axis], 0, len(columns[axis]))
        if node.is_anchor:
            self.propagation.add_anchor_errors(columns, address, dimensions)
        if stage == CheckStage.CENTRE:
            motion.accumulate_means(node.position, columns)
        else:
            motion.accumulate_moments(node.position, columns)

    def _relax_node(self, address: int) -> None:
        snapshot = self.snapshot
        self.verification.sample_links(snapshot, address)
        self.propagation.solve_node(snapshot, address, False)
        lag_rounds: Length = 0.0
        for index in range(snapshot.sample_count):
            lag_rounds += snapshot.samples[index].age_rounds * snapshot.samples[index].weight
        self.bounds[address].lag_rounds = lag_rounds

    def _bound_node(self, address: int) -> None:
        scale, node = self.snapshot.scale, self.snapshot.nodes[address]
        shifts, bound = self.propagation.shifts[address], self.bounds[address]
        motion: Length = node.drift if node.has_previous_position else self.snapshot.unknown_drift
        motion *= bound.lag_rounds
        level: Length = shifts.compute_correction(scale.dimensions) + motion * LAG_GAIN
        level += min(shifts.compute_sigma(scale.dimensions), MAX_LEVEL) * self.noise_factor
        weight: Fraction = ratio(1, self.verification.frontier.accepted_count)
        self.mean_level += min(level, MAX_LEVEL) * weight
        bound.level_um = UNKNOWN
        if level < MAX_LEVEL and not node.is_anchor:
            bound.level_um = scaled(level, Long(scale.unit_mm) * 1000)

    def _finish_pass(self) -> None:
        stage, motion = self.stage, self.motion
        if stage == CheckStage.SWEEP:
            self.sweep_count += 1
            is_power_of_two = self.sweep_count & self.sweep_count - 1 == 0
            if is_power_of_two:
                self._start_bounds()
            self.cursor = 0
        elif stage == CheckStage.CENTRE:
            self._enter_stage(CheckStage.MOMENTS)
        elif stage == CheckStage.BOUND:
            self._enter_stage(CheckStage.DECIDE)
        elif (
            not self.has_anchors or motion.spans_all_axes(self.propagation.system)
        ) and motion.solve_rotation():
            self._enter_stage(CheckStage.BOUND)
        else:
            self._discard_levels()

    def _start_bounds(self) -> None:
        self.mean_level = 0.0
        self.motion.reset_sums()
        self._enter_stage(CheckStage.CENTRE if self.attempt > 0 else CheckStage.BOUND)

    def _decide_levels(self) -> None:
        """Sweep further, refit the frame to the `OK` nodes, or finish."""
        ok_count, failed_count, reference_count = 0, 0, 0
        frontier = self.verification.frontier
        for rank in range(frontier.accepted_count):
            address = frontier.order[rank]
            node = self.snapshot.nodes[address]
            if not node.is_anchor and (self.has_anchors or self.bounds[address].is_reference):
                reference_count += 1
                ok_count += int(self._is_ok(address))
                failed_count += int(node.status == Status.OK and not self._is_ok(address))
        has_frame = reference_count > self.snapshot.scale.dimensions or self.frame_fit_count == 0
        is_consistent = has_frame and ok_count == reference_count
        target_level: Length = self.previous_mean_level * MIN_IMPROVEMENT
        is_improving = self.mean_level < target_level and self.sweep_count < MAX_SWEEPS
        if failed_count > 0 and is_improving and self.frame_fit_count == 0:
            self.previous_mean_level = self.mean_level
            self._enter_stage(CheckStage.SWEEP)
        elif self.has_anchors:
            self._enter_stage(CheckStage.IDLE)
        elif is_consistent or self.frame_fit_count > MAX_FRAME_FITS:
            self._finish_check()
        else:
            self._refit_frame(ok_count)

    def _is_ok(self, address: int) -> bool:
        is_within_limit = 0 <= self.bounds[address].level_um <= self.alert_limit_um
        return is_within_limit and self.snapshot.nodes[address].status == Status.OK

    def _refit_frame(self, ok_count: int) -> None:
        """Restrict the reference nodes to the `OK` ones or, if they are too few, refuse them all.

        The frame is then that of the whole map, which is known only if every node is verified.
        """
        has_frame = (
            ok_count > self.snapshot.scale.dimensions
            and MIN_FRAME_DIVISOR * ok_count > self.verified_count
            and self.frame_fit_count < MAX_FRAME_FITS
        )
        if not has_frame and self.verified_count < self.node_count:
            self._discard_levels()
            return
        # Each refit shifts the levels. A growing margin keeps that from excluding further nodes.
        margin_um = self.alert_limit_um * self.frame_fit_count // FRAME_MARGIN_DIVISOR
        for address, bound in enumerate(self.bounds):
            is_kept = self._is_ok(address) and bound.level_um <= self.alert_limit_um - margin_um
            bound.is_reference = not has_frame or (bound.is_reference and is_kept)
        self.frame_fit_count = self.frame_fit_count + 1 if has_frame else MAX_FRAME_FITS + 1
        self._start_bounds()

    def _finish_check(self) -> None:
        """Keep every node that the frame excludes from becoming `OK`."""
        is_refused = self.frame_fit_count > MAX_FRAME_FITS
        for bound in self.bounds:
            if (is_refused or not bound.is_reference) and bound.level_um != UNKNOWN:
                bound.level_um = max(bound.level_um, self.alert_limit_um + 1)
        self._enter_stage(CheckStage.IDLE)

    def _discard_levels(self) -> None:
        for bound in self.bounds:
            bound.level_um = UNKNOWN
        self._enter_stage(CheckStage.IDLE)
