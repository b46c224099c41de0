"""Runs the check in the budget that estimation leaves, and carries its levels to later maps."""

from dataclasses import dataclass, field

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.flop_budget import BudgetDecision, check_budget, get_flop_weights
from firmware_model.estimators.network.frontier import create_frontier
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.protection.check import CheckStage, MapCheck, NodeBound
from firmware_model.estimators.network.protection.propagation import ErrorPropagation, NodeShifts
from firmware_model.estimators.network.protection.rigid_motion import RigidMotion
from firmware_model.estimators.network.protection.snapshot import (
    MAX_SAMPLED_LINKS,
    MapSnapshot,
    create_snapshot,
)
from firmware_model.estimators.network.protection.verification import Verification
from firmware_model.estimators.network.units import Micrometres, SiteScale
from firmware_model.hal import Io
from firmware_model.integrity.linear_fit import LinearFit
from firmware_model.integrity.separation import (
    MAX_RANGE_COUNT,
    SolutionSeparation,
    create_separation,
)
from firmware_model.lang import FlopBound, Long, assume_fields, copy, declare_flop_bound, unit
from firmware_model.outputs import UNKNOWN, Estimate, Note, Status, publish_note
from firmware_model.port import Port
from firmware_model.site import Site

SLICE_FLOPS = 1 << 12  # without pre-emption, a long slice delays acknowledgements
SLICE_STEPS = 64
# A carried level grows by the estimate's displacement, and by as much again for the tracker's lag.
DISPLACEMENT_GAIN = 2
MAX_CARRY_UPDATES = 256


@dataclass
class CheckedPosition:
    position_um: Micrometres = field(default_factory=lambda: [0] * 3)
    level_um: Long = UNKNOWN


@dataclass
class ProtectionMonitor:
    check: MapCheck
    step_bounds: list[FlopBound]  # by stage
    pending: list[CheckedPosition]  # of the current check, by address
    checked: list[CheckedPosition]  # of the last complete check
    pending_update: int = NO_INDEX  # the value of `Network.update_count` for `pending`
    checked_update: int = NO_INDEX
    is_capturing: bool = False
    has_levels: bool = False  # this and the next: for the map being published
    is_carried: bool = False
    has_uncharged_slice: bool = False
    unreported_flops: Long = 0

    def is_running(self) -> bool:
        return self.check.stage != CheckStage.IDLE

    def start_capture(self, flop_budget: Long) -> None:
        """Capture the map that is about to be exported, if a new check can run."""
        self.is_capturing = not self.is_running()
        for bound in self.step_bounds:
            self.is_capturing = self.is_capturing and bound.fixed <= flop_budget
        if self.is_capturing:
            for node in self.check.snapshot.nodes:
                node.is_captured = False

    def capture_node(self, network: Network, address: int) -> None:
        if self.is_capturing:
            self.check.snapshot.capture_node(network, address)
            estimate = network.outputs[address].estimate
            copy(self.pending[address].position_um, 0, estimate.position_um, 0, 3)

    def finish_capture(self, network: Network) -> None:
        if self.is_capturing:
            self.is_capturing = False
            self.pending_update = network.update_count
            self.check.snapshot.sigma = network.noise_level
            self.check.snapshot.offset = network.range_offset
            self.check.start_check(network.rigidity.order[0])

    def charge_previous_slice(self, io: Io) -> None:
        if self.has_uncharged_slice:
            self.has_uncharged_slice = False
            self.unreported_flops += io.last_slice_flops

    def publish_flops(self, io: Io) -> None:
        if self.unreported_flops > 0:
            publish_note(io, Note.INTEGRITY_FLOPS, self.unreported_flops)
            self.unreported_flops = 0

    @unit
    def run_slice(self, io: Io, port: Port) -> BudgetDecision:
        """Return RUN if any step ran, or else the reason why none did."""
        spent_flops = Long(0)
        for step_count in range(SLICE_STEPS):
            spent_flops += self.step_bounds[self.check.stage].fixed
            decision = check_budget(io, port, spent_flops)
            if step_count > 0 and (decision != BudgetDecision.RUN or spent_flops > SLICE_FLOPS):
                break
            if decision != BudgetDecision.RUN:
                return decision
            self.check.run_step()
            self.has_uncharged_slice = True
            if not self.is_running():
                self._commit_levels()
                break
        return BudgetDecision.RUN

    def _commit_levels(self) -> None:
        self.checked_update = self.pending_update
        for address, checked in enumerate(self.checked):
            copy(checked.position_um, 0, self.pending[address].position_um, 0, 3)
            checked.level_um = self.check.bounds[address].level_um

    def select_levels(self, network: Network, is_map_current: bool) -> None:
        """Decide whether the last check applies to the map that is about to be published.

        An earlier map's levels apply while most of its `OK` nodes remain so, since they define the
        frame.
        """
        update_count = network.update_count - self.checked_update
        self.is_carried = update_count > 0
        self.has_levels = is_map_current and update_count <= MAX_CARRY_UPDATES
        if not (self.has_levels and self.is_carried):
            return
        checked_count, carried_count = 0, 0
        for address, output in enumerate(network.outputs):
            checked_count += int(0 <= self.checked[address].level_um <= self.check.alert_limit_um)
            if output.time_us != NEVER_US:
                carried_count += int(self.compute_level_um(network, output.estimate) != UNKNOWN)
        self.has_levels = 4 * carried_count > 3 * checked_count

    def compute_level_um(self, network: Network, estimate: Estimate) -> Long:
        """Return the level of `estimate`, or UNKNOWN.

        A carried level holds only while the tracker follows the ranges, so that the estimate's
        displacement reveals the node's.
        """
        checked = self.checked[estimate.subject]
        if checked.level_um == UNKNOWN or not self.has_levels:
            return UNKNOWN
        level_um = checked.level_um
        for axis in range(network.scale.dimensions):
            displacement_um = estimate.position_um[axis] - checked.position_um[axis]
            level_um += DISPLACEMENT_GAIN * abs(displacement_um)
        is_ok = estimate.status == Status.OK and level_um <= self.check.alert_limit_um
        return level_um if is_ok or not self.is_carried else UNKNOWN


def create_monitor(site: Site, scale: SiteScale, has_anchors: bool) -> ProtectionMonitor:
    dimensions, addresses = scale.dimensions, range(len(site.roles))
    check = MapCheck(
        snapshot=create_snapshot(site, scale),
        verification=Verification(
            create_frontier(dimensions, len(addresses)), create_separation(dimensions)
        ),
        propagation=ErrorPropagation(
            [NodeShifts() for _ in addresses], min(scale.to_units(site.anchor_sigma_m), 0.25)
        ),
        motion=RigidMotion(dimensions, plane_count=2 * dimensions - 3),
        bounds=[NodeBound() for _ in addresses],
        alert_limit_um=round(site.alert_limit_m * 1e6),
        has_anchors=has_anchors,
    )
    return ProtectionMonitor(
        check,
        _declare_step_bounds(site, check),
        pending=[CheckedPosition() for _ in addresses],
        checked=[CheckedPosition() for _ in addresses],
    )


def _declare_step_bounds(site: Site, check: MapCheck) -> list[FlopBound]:
    dimensions, range_counts = check.motion.dimensions, range(MAX_RANGE_COUNT + 1)
    common = (
        assume_fields(SiteScale, dimensions=dimensions)
        | assume_fields(MapSnapshot, sample_count=range(MAX_SAMPLED_LINKS + 1))
        | assume_fields(RigidMotion, dimensions=dimensions, plane_count=check.motion.plane_count)
        | assume_fields(LinearFit, is_3d=dimensions == 3)
        | assume_fields(
            SolutionSeparation,
            axis_count=dimensions,
            product_count=check.verification.separation.product_count,
            range_count=range_counts,
            subset_size=range_counts,
            summed_count=range_counts,
        )
    )
    weights = get_flop_weights(site)
    return [
        declare_flop_bound(
            MapCheck.run_step, weights, common | assume_fields(MapCheck, stage=stage)
        )
        for stage in CheckStage
    ]
