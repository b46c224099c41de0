"""The complete network plan, computed without compiling or running firmware."""

from dataclasses import replace

from firmware_model.plugins.mac import compute_timeout_rounds
from firmware_model.site import EstimatorInstance, Site
from firmware_model.stack.beacons import BEACON_LENGTH
from firmware_model.stack.frame_specs import FrameSpec, describe_frame
from firmware_model.stack.frames import FrameType
from firmware_model.stack.reports import ACK_LENGTH
from firmware_model.units import PS_PER_S
from nodesim.planning.attacks import plan_attacks
from nodesim.planning.defences import add_estimate_checks, check_defences
from nodesim.planning.limits import check_cfo_support, check_delays, check_schedule
from nodesim.planning.network_spec import build_network_spec
from nodesim.planning.role_assignment import assign_roles
from nodesim.planning.site import build_site, compute_site_origin_m, predict_range_sigma_m
from nodesim.planning.slots import build_round_demand
from nodesim.planning.stack_plugins import LoadedMac, LoadedRanging
from nodesim.planning.timing import build_link_timing
from nodesim.planning.traffic import Traffic
from nodesim.planning.user_code import load_custom_firmware
from nodesim.scenario.schema import Scenario
from nodesim.world.deployment import Deployment


class Plan:
    """Combines the deployment, which is ground truth, with what is planned without it: the
    `assignment` of roles, the `network` that plugins see, and their `ranging` and `schedule`.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.deployment = deployment = Deployment(scenario)
        self.ranging_plugin, self.mac_plugin = LoadedRanging(scenario), LoadedMac(scenario)
        self.custom_firmware = load_custom_firmware(scenario, deployment.node_specs)
        self.assignment = assign_roles(deployment, self.custom_firmware)
        check_defences(scenario.defences, self.assignment)
        self.traffic = Traffic(deployment, self.assignment)
        self.origin_m = compute_site_origin_m(self.traffic)
        self.network = network = build_network_spec(deployment, self.assignment, self.traffic)
        self.period_ps = network.period_ps

        self.ranging = ranging = self.ranging_plugin.plan_ranging(network)
        self.attacks = plan_attacks(deployment, self.assignment, ranging.frames)
        max_range_m = min(deployment.radio.range_m, self.traffic.diagonal_m)
        self.link_timing = build_link_timing(network, ranging, scenario.defences, max_range_m)
        check_delays(network, ranging, self.link_timing)
        check_cfo_support(scenario.defences, ranging)
        self.load = self.traffic.estimate_load(ranging)
        self.predicted_sigma_m = predict_range_sigma_m(deployment, self.traffic, network, ranging)
        has_doppler = self.link_timing.record_format.doppler_bytes > 0
        period_s = network.period_ps / PS_PER_S
        site = build_site(deployment, self.traffic, period_s, self.predicted_sigma_m, has_doppler)

        peer_estimator = None
        if self.assignment.is_distributed and self.assignment.estimating_nodes:
            peer_estimator = self._create_estimator(site, min(self.assignment.estimating_nodes))
        self.messages_per_round = peer_estimator.message_slots_per_round if peer_estimator else 0
        self.demand = build_round_demand(
            network,
            ranging,
            self.link_timing,
            self.load,
            deployment.position_announcers,
            len(self.assignment.subjects),
            peer_estimator,
        )
        self.schedule = self.mac_plugin.build_schedule(network, self.demand)
        check_schedule(network, ranging, self.schedule, deployment.node_specs)
        self.site = replace(site, round_s=self.schedule.round_ps / PS_PER_S)
        # Either function can reject the network, and `check` builds no images.
        self.ranging_plugin.create_protocol(network, ranging)
        self.mac_plugin.create_mac(network, self.schedule)

    @property
    def period_count(self) -> int:
        """The number of periods in a round."""
        return round(self.schedule.round_ps / self.period_ps)

    @property
    def loss_probability(self) -> float:
        return max(self.network.radio.loss, self.schedule.collision_probability)

    @property
    def timeout_rounds(self) -> float:
        """The neighbour timeout."""
        return compute_timeout_rounds(self.loss_probability)

    @property
    def frame_specs(self) -> tuple[FrameSpec, ...]:
        """The frames that the stack sends, other than estimators' messages."""
        specs = [*self.ranging.frames, describe_frame(FrameType.BEACON, BEACON_LENGTH)]
        if self.network.host is not None:
            specs.append(describe_frame(FrameType.REPORT, self.link_timing.report_length))
            specs.append(describe_frame(FrameType.ACK, ACK_LENGTH))
        return tuple(specs)

    def create_node_estimator(self, address: int) -> EstimatorInstance | None:
        """Return the estimator instance of node `address`, or None if it runs none."""
        if (
            self.assignment.resolved_estimator is None
            or address not in self.assignment.estimating_nodes
        ):
            return None
        is_host = address == self.assignment.host
        instance = self._create_estimator(self.site, None if is_host else address)
        defences = self.deployment.scenario.defences
        return add_estimate_checks(instance, defences, self.site, self.assignment.subjects, is_host)

    def _create_estimator(self, site: Site, subject: int | None) -> EstimatorInstance:
        estimator = self.assignment.resolved_estimator
        assert estimator is not None
        return estimator.create_instance(site, subject)
