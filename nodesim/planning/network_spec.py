"""Builds the `NetworkSpec` that ranging and MAC plugins receive."""

import math

from firmware_model.plugins.network import ClockSpec, NetworkSpec, TopologyEstimate
from firmware_model.site import Role
from firmware_model.units import PS_PER_M, PS_PER_MS, ps_from_us
from nodesim.errors import SettingError
from nodesim.planning.role_assignment import RoleAssignment
from nodesim.planning.site import TICK_M
from nodesim.planning.timing import build_timing
from nodesim.planning.traffic import Traffic
from nodesim.world.deployment import Deployment


def build_network_spec(
    deployment: Deployment, assignment: RoleAssignment, traffic: Traffic
) -> NetworkSpec:
    scenario, node_specs = deployment.scenario, deployment.node_specs
    ranging, clock = scenario.ranging, scenario.clock
    configured_ppm = max(abs(group.clock_ppm or 0.0) for group in scenario.nodes)
    distance_noise_m = scenario.channel.noise_ps_per_m * traffic.typical_range_m / PS_PER_M
    return NetworkSpec(
        roles=tuple(node_spec.role for node_spec in node_specs),
        stack_nodes=tuple(assignment.stack_nodes),
        sleeping_nodes=_find_sleeping_nodes(deployment, assignment),
        declared_m=deployment.declared_m,
        root=assignment.root,
        host=assignment.host,
        estimating_nodes=assignment.estimating_nodes,
        is_distributed=assignment.is_distributed,
        returns_results=scenario.localization.return_results,
        period_ps=round(ranging.period_ms * PS_PER_MS),
        timing=build_timing(deployment, assignment.stack_nodes, traffic.diagonal_m),
        topology=TopologyEstimate(
            max_hops=traffic.max_hops,
            root_hops=traffic.root_hops,
            table_size=traffic.table_size,
            links_per_node=traffic.links_per_node,
            partner_counts=traffic.partner_counts.clip(max=ranging.max_partners or len(node_specs)),
        ),
        clock=ClockSpec(
            rate_sigma=1e-6 * max(deployment.tolerance_ppm, configured_ppm) / math.sqrt(3),
            wander_ppm=clock.wander_ppm,
            warm_up_ppm=clock.warm_up_ppm,
            warm_up_s=clock.warm_up_s,
        ),
        timestamp_sigma_m=math.hypot(
            deployment.radio.timestamp_noise_m, distance_noise_m, TICK_M / math.sqrt(12)
        ),
        reply_delay_ps=_to_optional_ps(ranging.reply_delay_us),
        final_delay_ps=_to_optional_ps(ranging.final_delay_us),
        guard_ps=_to_optional_ps(scenario.mac.guard_us),
        report_slots=scenario.mac.report_slots,
    )


def _to_optional_ps(duration_us: float | None) -> int | None:
    return None if duration_us is None else ps_from_us(duration_us)


def _find_sleeping_nodes(deployment: Deployment, assignment: RoleAssignment) -> frozenset[int]:
    node_specs = deployment.node_specs
    addresses = [address for address in assignment.stack_nodes if node_specs[address].group.sleep]
    for address in addresses:
        if node_specs[address].role != Role.TAG or address == assignment.root:
            raise SettingError(
                f"{node_specs[address].key}.sleep",
                "sleep requires a tag that is not the host; other nodes must listen for polls and "
                "reports",
            )
    return frozenset(addresses)
