"""The distributed tracker's protection levels, bend correction, repair and fault tolerance."""

import numpy as np
import polars as pl
import pytest

import nodesim
from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.network.distributed.exclusion import ExclusionVote
from firmware_model.estimators.network.distributed.fields import (
    MAX_MAGNITUDE,
    append_magnitude,
    read_magnitude,
)
from firmware_model.estimators.network.distributed.messages import PeerMessage
from firmware_model.estimators.network.distributed.neighbour_table import create_neighbour_table
from firmware_model.estimators.network.distributed.range_sharing import RangeSharing
from firmware_model.estimators.network.links import Link
from firmware_model.estimators.network.node import NodeState
from firmware_model.estimators.network.units import SiteScale
from firmware_model.outputs import Status
from firmware_model.port import Message
from nodesim.analysis.network_reference.motion import find_links
from tests.estimators.network.fixtures import (
    DISTRIBUTED,
    compute_aligned_rmse_m,
    create_harness,
    make_lattice,
    run_static_rounds,
)
from tests.estimators.network.test_distributed import get_peers

CORRIDOR_M = (210.0, 21.0)
REACH_M = 25


def create_corridor(number_format):
    """Return a harness whose map of a static corridor has converged, and the true positions."""
    points_m = make_lattice(25, 3, spacing_m=7.0)
    harness = create_harness(
        DISTRIBUTED, points_m, number_format, CORRIDOR_M, reach_m=REACH_M, range_sigma_m=0.03
    )
    run_static_rounds(harness, points_m, 30, REACH_M, 0.03)
    return harness, points_m


def compute_ok_errors_m(estimate, points_m):
    """Return the errors of the `ok` nodes, after a rigid alignment on them."""
    is_ok = estimate.statuses == Status.OK
    if not is_ok.any():
        return np.zeros(0)
    mapped_m, true_m = (m[is_ok] - m[is_ok].mean(axis=0) for m in (estimate.positions_m, points_m))
    left, _, right = np.linalg.svd(mapped_m.T @ true_m)
    return np.linalg.norm(mapped_m @ left @ right - true_m, axis=1)


@pytest.mark.parametrize("number_format", ["f32", "q16"])
def test_mirrored_section_is_never_ok_and_is_placed_again(number_format):
    harness, points_m = create_corridor(number_format)
    root_x_m = points_m[get_peers(harness)[0].local_message.layer.root_address, 0]
    is_mirrored = points_m[:, 0] > 130 if root_x_m < 88 else points_m[:, 0] < 45
    points_m[is_mirrored, 1] = CORRIDOR_M[1] - points_m[is_mirrored, 1]
    maps = run_static_rounds(harness, points_m, 60, REACH_M, 0.03)
    assert compute_aligned_rmse_m(maps[0].positions_m, points_m) > 2
    assert max(compute_ok_errors_m(each, points_m).max(initial=0) for each in maps[6:]) < 0.5
    assert not np.isnan(maps[-1].positions_m).any()
    assert compute_aligned_rmse_m(maps[-1].positions_m, points_m) < 0.3
    assert sum(node.block.op_counters.saturations for node in harness.nodes) == 0


def test_map_follows_bending_corridor():
    harness, points_m = create_corridor("f32")
    sag = (points_m[:, 0] / 88 - 1) ** 2
    errors_m = []
    for _ in range(40):
        points_m[:, 1] += 0.25 * sag
        estimate = run_static_rounds(harness, points_m, 1, REACH_M, 0.03)[0]
        errors_m.append(compute_aligned_rmse_m(estimate.positions_m, points_m))
    assert np.mean(errors_m[10:]) < 0.2  # about 0.5 m without the bend correction


def test_section_attached_by_two_nodes_is_not_ok():
    hinge_m = [(40.0, 12.0), (41.0, 28.0)]
    points_m = np.vstack(
        [make_lattice(4, 4, 9.0), hinge_m, np.add(make_lattice(3, 3, 9.0), (46, 6))]
    )
    pairs, distances_m = find_links(points_m)
    keep_mask = (pairs[:, 0] >= 16) | (pairs[:, 1] < 18)
    harness = create_harness(DISTRIBUTED, points_m, reach_m=60, range_sigma_m=0.03)
    for _ in range(40):
        statuses = harness.run_round(pairs[keep_mask], distances_m[keep_mask]).statuses
        assert not ((statuses[:16] == Status.OK).any() and (statuses[18:] == Status.OK).any())
    assert (statuses[:16] == Status.OK).all()


def test_status_is_unverified_if_budget_covers_only_the_fit():
    points_m = make_lattice(3, 3)
    statuses_by_budget = {}
    for budget in range(600, 6000, 150):
        harness = create_harness(DISTRIBUTED, points_m, budget=budget, turns=1)
        final_map = run_static_rounds(harness, points_m, 60, sigma_m=0.02)[-1]
        statuses_by_budget[budget] = final_map.statuses[4]
        assert all(node.account.overruns == 0 for node in harness.nodes)
    assert Status.UNVERIFIED in statuses_by_budget.values()
    assert statuses_by_budget[max(statuses_by_budget)] == Status.OK


@pytest.mark.parametrize("shift_m", [None, [0.5, 0], [5, 0]])
def test_levels_bound_errors_with_one_false_position(shift_m):
    attacks = [{"kind": "position", "nodes": ["P5"], "shift_m": shift_m, "start_s": 6}]
    result = nodesim.run(
        nodesim.load("mesh", {"duration_s": 15, "attacks": attacks if shift_m else []})
    )
    levels = result.estimates.select("id", "time_s", "protection_level_m")
    errors = result.table("errors").join(levels, on=["id", "time_s"]).filter(pl.col("time_s") > 8)
    assert (errors["error_m"] > errors["protection_level_m"]).mean() <= 0.002
    assert (errors["status"] == "ok").mean() > 0.8
    assert (errors["error_m"] ** 2).mean() ** 0.5 < 0.1


@pytest.mark.parametrize(("address_bytes", "address"), [(1, 0), (1, 255), (2, 7), (2, 60_000)])
def test_shared_range_reaches_only_its_link(address_bytes, address):
    scale = SiteScale(unit_mm=200_000, round_us=409_600)
    sharing, sender, message = (
        RangeSharing(scale, address_bytes),
        create_neighbour_table(2),
        Message(),
    )
    sender.record_range(address, 65_900, 1_000_000, scale)
    sharing.append_ranges(message, sender, 1_020_000)
    message.time_us = 5_020_000  # on the receivers' clocks
    for receiver_address, expected in ((address, (65_900, 5_000_000)), (address ^ 1, (65_000, 0))):
        receiver = create_neighbour_table(2)
        receiver.record_range(9, 65_000, 0, scale)
        sharing.read_range(message, 0, receiver_address, receiver, 0)
        assert (receiver.row.links[0].range_mm, receiver.row.links[0].time_us) == expected


def test_magnitude_round_trips():
    for value in [0, *np.geomspace(1, MAX_MAGNITUDE, 500).astype(int).tolist(), MAX_MAGNITUDE]:
        message = Message()
        append_magnitude(message, value)
        assert read_magnitude(message.data, 0) == pytest.approx(value, rel=0.04, abs=8)


@pytest.mark.parametrize(("vote_count", "expected_index"), [(2, NO_INDEX), (3, 4)])
def test_neighbour_is_excluded_by_three_votes(vote_count, expected_index):
    neighbours = create_neighbour_table(5)
    neighbours.nodes = [NodeState(is_placed=True) for _ in range(5)]
    neighbours.messages = [PeerMessage(accused_address=14) for _ in range(vote_count)]
    neighbours.messages += [PeerMessage(accused_address=10) for _ in range(vote_count, 4)]
    neighbours.messages.append(PeerMessage())
    neighbours.row.links = [Link(peer_address=address) for address in range(10, 15)]
    neighbours.row.count = neighbours.row.prepared_count = 5
    ExclusionVote().count_votes(neighbours)
    assert neighbours.excluded_index == expected_index
