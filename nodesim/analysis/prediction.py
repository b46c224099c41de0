"""Predictions for a run from its scenario's plan and initial positions."""

from typing import Any

import networkx as nx
import numpy as np

from firmware_model.site import Role
from firmware_model.stack.frames import FCS_BYTES
from firmware_model.stack.neighbours import is_initiator_of_pair
from firmware_model.units import PS_PER_MS, PS_PER_S, PS_PER_US
from nodesim.analysis.rigidity import classify_rigidity
from nodesim.analysis.truth import FloatArray
from nodesim.planning import Plan
from nodesim.planning.estimator_name import find_estimator_name
from nodesim.scenario import Scenario
from nodesim.world.geometry import find_pairs_within

Metrics = dict[str, Any]

MAX_GRAPH_LINKS = 500_000
MAX_IDS_LISTED = 20
COPLANAR_TOLERANCE_M = 0.05
GRID_POINTS_PER_SIDE = 20


def predict_run(scenario: Scenario) -> Metrics:
    """Return the predictions for `scenario`.

    Invalid settings raise as in a run, but firmware is not compiled.
    """
    plan = Plan(scenario)
    _check_node_references(plan)
    for address in sorted(plan.assignment.estimating_nodes)[:1]:
        plan.create_node_estimator(address)
    topology, node_specs, host = _Topology(plan), plan.deployment.node_specs, plan.assignment.host
    uses_stack = bool(plan.assignment.stack_nodes)
    return {
        "name": scenario.name,
        "node_count": len(node_specs),
        "dimensions": plan.deployment.space.dimensions,
        "estimator": find_estimator_name(plan),
        "host": None if host is None else node_specs[host].id,
        "frames": _predict_frames(plan) if uses_stack else {},
        "fit": _predict_frame_capacity(plan, topology) if uses_stack else {},
        "round": _predict_round(plan, topology) if uses_stack else {},
        "ranging": _predict_ranging(plan) if len(topology.links) else {},
        "network": _predict_network(plan, topology),
        "geometry": _predict_geometry(plan, topology) if uses_stack else {},
    }


def _check_node_references(plan: Plan) -> None:
    scenario, node_table = plan.deployment.scenario, plan.deployment.node_table
    for index, event in enumerate(scenario.events):
        node_table.resolve_addresses(event.nodes, f"events.{index}.nodes")
    for index, link in enumerate(scenario.channel.links):
        node_table.resolve_addresses(link.nodes, f"channel.links.{index}.nodes")


class _Topology:
    """Initial connectivity. `links` has the initiator and responder of each ranging link."""

    def __init__(self, plan: Plan) -> None:
        node_specs = plan.deployment.node_specs
        self.positions_m = np.array(
            [plan.deployment.get_start_position_m(address) for address in range(len(node_specs))]
        )
        self.max_range_m = plan.deployment.radio.nominal_range_m
        first, second = find_pairs_within(self.positions_m, self.max_range_m)
        self.neighbour_counts = np.bincount(first, minlength=len(node_specs))
        self.graph: nx.Graph | None = None
        links = []
        if len(first) <= 2 * MAX_GRAPH_LINKS:
            pairs, stack_nodes = (
                list(zip(first.tolist(), second.tolist(), strict=True)),
                plan.assignment.stack_nodes,
            )
            self.graph = nx.empty_graph(len(node_specs))
            self.graph.add_edges_from(pair for pair in pairs if pair[0] < pair[1])
            roles = [Role.RELAY] * len(node_specs)
            for address in stack_nodes:
                roles[address] = node_specs[address].role
            links = [(a, b) for a, b in pairs if is_initiator_of_pair(roles[a], a, roles[b], b)]
        self.links = np.array(links, np.int64).reshape(-1, 2)


def _predict_frames(plan: Plan) -> Metrics:
    timing = plan.network.timing
    return {
        frame.name: {
            "size_bytes": frame.length + timing.trailer_bytes + FCS_BYTES,
            "airtime_us": timing.compute_airtime_ps(frame.length) / PS_PER_US,
        }
        for frame in plan.frame_specs
    }


def _predict_frame_capacity(plan: Plan, topology: _Topology) -> Metrics:
    listing_nodes = topology.links.ravel() if plan.ranging.shares_results else topology.links[:, 1]
    max_listed = int(np.bincount(listing_nodes).max(initial=0))
    has_host, neighbour_capacity = plan.network.host is not None, plan.ranging.neighbours_per_frame
    return {
        "max_frame_bytes": plan.deployment.radio.max_frame_bytes,
        "ranges_per_report": plan.link_timing.records_per_report if has_host else None,
        "neighbours_per_broadcast": neighbour_capacity,
        "most_neighbours_listed": None if neighbour_capacity is None else max_listed,
    }


def _predict_round(plan: Plan, topology: _Topology) -> Metrics:
    schedule, ranging, timing = plan.schedule, plan.ranging, plan.network.timing
    slot_count: float = int(plan.demand.ranging.counts.sum())
    if ranging.ranges_per_slot is not None:
        slot_count = len(topology.links) / ranging.ranges_per_slot
    airtime_ps = slot_count * sum(timing.compute_airtime_ps(each.length) for each in ranging.frames)
    has_graph = topology.graph is not None
    return {
        "mac": plan.deployment.scenario.mac.kind,
        "period_ms": plan.period_ps / PS_PER_MS,
        "periods": plan.period_count,
        "used_ms": schedule.used_ps / PS_PER_MS,
        "rate_hz": PS_PER_S / schedule.round_ps,
        "guard_us": _to_optional_us(schedule.guard_ps),
        "collision_free": schedule.collision_probability == 0,
        # Load on one shared channel if every link were ranged in every period.
        "asked_load": airtime_ps / plan.period_ps if has_graph else None,
        "ranging_load": airtime_ps / schedule.round_ps if has_graph else None,
    }


def _predict_ranging(plan: Plan) -> Metrics:
    delays_ps = filter(None, (plan.ranging.reply_ps, plan.ranging.final_ps))
    return {
        "protocol": plan.deployment.scenario.ranging.protocol,
        "reply_us": _to_optional_us(min(delays_ps, default=None)),
        "shortest_reply_us": _to_optional_us(plan.ranging.min_reply_ps or None),
        "predicted_rmse_m": plan.predicted_sigma_m,
    }


def _to_optional_us(duration_ps: int | None) -> float | None:
    return None if duration_ps is None else duration_ps / PS_PER_US


def _predict_network(plan: Plan, topology: _Topology) -> Metrics:
    metrics: Metrics = {
        "fewest_neighbours": int(topology.neighbour_counts.min()),
        "most_neighbours": int(topology.neighbour_counts.max()),
    }
    graph, root = topology.graph, plan.assignment.root
    if graph is not None:
        metrics |= {"links": len(topology.links), "parts": nx.number_connected_components(graph)}
    if graph is not None and root is not None:
        hops = nx.single_source_shortest_path_length(graph, root)
        metrics |= {
            "root": plan.deployment.node_specs[root].id,
            "max_hops": max(hops.values()),
            "cut_off": _get_ids(
                plan, [address for address in plan.assignment.stack_nodes if address not in hops]
            ),
        }
    return metrics


def _predict_geometry(plan: Plan, topology: _Topology) -> Metrics:
    deployment, subjects = plan.deployment, list(plan.assignment.subjects)
    if not subjects or topology.graph is None:
        return {}
    dimensions = deployment.space.dimensions - (
        deployment.scenario.localization.height_m is not None
    )
    anchors = list(deployment.declared_m)
    if not anchors or plan.assignment.maps_network:
        graph = nx.empty_graph(subjects + anchors)
        graph.add_edges_from(topology.links.tolist())
        # Anchors are mutually fixed: edges to the first few are equivalent to a complete graph.
        graph.add_edges_from((a, b) for a in anchors[: dimensions + 1] for b in anchors if a != b)
        return {"rigidity": classify_rigidity(graph, dimensions)}
    anchors_m = topology.positions_m[anchors]
    anchor_counts = np.bincount(
        topology.links[np.isin(topology.links[:, 1], anchors), 0], None, len(topology.positions_m)
    )
    singular_values_m = np.linalg.svd(
        (anchors_m - anchors_m.mean(axis=0))[:, :dimensions], compute_uv=False
    )
    return {
        "anchors_needed": dimensions + 1,
        "fewest_anchors": int(anchor_counts[subjects].min()),
        "short_of_anchors": _get_ids(
            plan, [address for address in subjects if anchor_counts[address] <= dimensions]
        ),
        "covered_share": _compute_coverage(plan, anchors_m, topology.max_range_m, dimensions + 1),
        "anchors_flat": bool(
            len(anchors) <= dimensions
            or singular_values_m[-1] < COPLANAR_TOLERANCE_M * len(anchors) ** 0.5
        ),
    }


def _compute_coverage(
    plan: Plan, anchors_m: FloatArray, max_range_m: float, min_anchors: int
) -> float:
    space = plan.deployment.space
    x_m, y_m, z_m = np.linspace(space.lower_m, space.upper_m, 2 * GRID_POINTS_PER_SIDE + 1)[1::2].T
    anchor_counts = [
        (np.linalg.norm(anchors_m - (x, y, z_m.mean()), axis=1) <= max_range_m).sum()
        for x in x_m
        for y in y_m
    ]
    return float(np.mean(np.array(anchor_counts) >= min_anchors))


def _get_ids(plan: Plan, addresses: list[int]) -> list[str]:
    return [plan.deployment.node_specs[address].id for address in addresses[:MAX_IDS_LISTED]]
