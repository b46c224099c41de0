"""The distributed tracker: cold start, accuracy under message loss, and message encoding."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_model.estimators.network.distributed.messages import (
    MessageHeader,
    PeerMessage,
    PlacementState,
)
from firmware_model.outputs import Status
from firmware_model.port import MAX_MESSAGE_BYTES, Message
from nodesim.reproduction.network_tracking.harness import MeshHarness
from nodesim.reproduction.network_tracking.trials import Trial
from tests.estimators.network.fixtures import (
    DISTRIBUTED,
    compute_aligned_rmse_m,
    create_harness,
    make_lattice,
    run_static_rounds,
)

SOUND_STATUSES = (Status.OK, Status.UNVERIFIED)


def get_peers(harness):
    return [board.block.args[1].estimator.peer for board in harness.nodes]


@pytest.mark.parametrize(("count", "max_range_m"), [(50, 40), (100, 25)])
@pytest.mark.parametrize("concurrency", [1, 100])
def test_rmse_is_near_bound_with_20_percent_message_loss(count, max_range_m, concurrency):
    trial = Trial(count, 41, max_range_m, steps=60, scored_steps=30)
    maps = trial.run_harness(
        MeshHarness(trial.create_site(), "f32", message_loss=0.2, concurrency=concurrency)
    )
    assert trial.compute_rmse_m(maps) < 2 * trial.compute_posterior_bound_m()
    assert np.mean([np.isin(estimate.statuses, SOUND_STATUSES) for estimate in maps[30:]]) > 0.95


def test_map_covers_non_convex_layout():
    points_m = make_lattice(10, 10)
    points_m = points_m[(np.abs(points_m[:, 0] - 50) > 20) | (points_m[:, 1] < 30)]  # a U
    final_map = run_static_rounds(
        create_harness(DISTRIBUTED, points_m, reach_m=24), points_m, 30, 24, 0.03
    )[-1]
    assert np.isin(final_map.statuses, SOUND_STATUSES).all()
    assert compute_aligned_rmse_m(final_map.positions_m, points_m) < 0.2


def test_cost_scales_with_degree_not_network_size():
    flops = []
    for side in (6, 12):
        points_m = make_lattice(side, side)
        harness = create_harness(
            DISTRIBUTED, points_m, size_m=(120, 120), reach_m=22, max_neighbours=24
        )
        final_map = run_static_rounds(harness, points_m, 25, 22, 0.03)[-1]
        flops.append(
            final_map.flops / sum(peer.neighbours.row.count for peer in get_peers(harness))
        )
        assert len(harness.nodes[0].block.memory) < 16_000
    assert flops[1] < 1.1 * flops[0]


@pytest.mark.parametrize("rounds", [2, 20])
def test_map_recovers_from_origin_node_failure(rounds):
    points_m = make_lattice(5, 5)
    harness = create_harness(DISTRIBUTED, points_m, reach_m=25)
    run_static_rounds(harness, points_m, rounds, 25, 0.02)
    origin_node = get_peers(harness)[12].local_header.origin_node
    final_map = run_static_rounds(harness, points_m, 30, 25, 0.02, absent=[origin_node])[-1]
    assert list(np.flatnonzero(final_map.statuses != Status.OK)) == [origin_node]
    assert compute_aligned_rmse_m(final_map.positions_m, points_m) < 0.05


def test_tracker_recovers_from_random_message_bytes():
    points_m, rng = make_lattice(3, 3), np.random.default_rng(0)
    anchors_m = {corner: (*points_m[corner], 0.0) for corner in (0, 2, 8)}
    harness = create_harness(DISTRIBUTED, points_m, "q16", anchors_m=anchors_m)
    for _ in range(100):
        for board in harness.nodes:
            port = board.block.args[1].port
            message = port.messages[port.message_queue.head]
            port.message_queue.count, message.time_us = 1, harness.now_us
            message.sender, message.length = (
                int(rng.integers(12)),
                int(rng.integers(MAX_MESSAGE_BYTES)),
            )
            for index, byte in enumerate(rng.bytes(MAX_MESSAGE_BYTES)):
                message.data[index] = byte
        run_static_rounds(harness, points_m, 1)
    final_map = run_static_rounds(harness, points_m, 60, sigma_m=0.02)[-1]
    assert np.nanmax(np.abs(final_map.positions_m - points_m)) < 0.2


quantized_vectors = st.lists(st.integers(-(1 << 22), 1 << 22), min_size=3, max_size=3)


@settings(derandomize=True, max_examples=50, database=None)
@given(quantized_vectors, quantized_vectors, st.integers(0, 1 << 24), st.integers(-1, 65_000))
def test_peer_message_round_trips(position, velocity, level, invited):
    sent = PeerMessage(
        placement_state=PlacementState.CONFIRMED,
        position=position,
        velocity=velocity,
        noise_level=level,
        granted_address=invited,
    )
    message, decoded = Message(), PeerMessage()
    header, decoded_header = (
        MessageHeader(invited + 1, 70, 127, -level, is_partitioned=True),
        MessageHeader(),
    )
    header.write_to(message)
    sent.write_to(message, 3, is_absolute=False)
    decoded_header.read_from(message.data)
    assert decoded_header == header
    assert decoded.read_from(message.data, 3, is_absolute=False) == message.length
    assert decoded.noise_level == pytest.approx(level, rel=0.001)
    assert decoded.placement_state == PlacementState.CONFIRMED
    assert (decoded.position, decoded.velocity, decoded.granted_address) == (
        position,
        velocity,
        invited,
    )
