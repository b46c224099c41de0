"""Harnesses that supply range snapshots directly to the compiled trackers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from firmware_model.compiler import Options, translate_program
from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.outputs import UNKNOWN, Note, Output
from firmware_model.port import create_port
from firmware_model.site import EstimatorInstance, Role, Site
from nodesim.analysis.truth import FloatArray
from nodesim.planning.estimators import create_bundled_estimator
from nodesim.reproduction.network_tracking.message_router import MessageRouter, run_mesh_round
from nodesim.runtime.driver import EVENT_WORDS, EventKind
from nodesim.runtime.harness import (
    FIRST_COLUMN,
    HOST_OPTIONS,
    NodeHarness,
    StandaloneHarness,
    create_untimed_costs,
)
from nodesim.trace import IntArray
from nodesim.world.processors import FLOP_WEIGHTS

RANGE_QUEUE_CAPACITY = 1024
MESSAGE_QUEUE_CAPACITY = 16
UNPUBLISHED = -1


@dataclass(frozen=True)
class NetworkEstimate:
    """One epoch's outputs, indexed by address. Missing estimates are NaN and `UNPUBLISHED`."""

    positions_m: FloatArray
    statuses: IntArray
    attack_probabilities: FloatArray
    flops: int  # excluding those of the protection levels


def create_peer_site(
    node_count: int,
    size_m: tuple[float, ...],
    round_s: float,
    convention: str = "paper",
    **overrides: Any,
) -> Site:
    """Return a site of peers, except for `anchors_m`. `overrides` unknown to `Site` are options."""
    fields = {
        name: overrides.pop(name) for name in list(overrides) if name in Site.__dataclass_fields__
    }
    anchors_m: Mapping[int, Any] = fields.setdefault("anchors_m", {})
    fields.setdefault("max_neighbours", node_count - 1)
    return Site(
        roles=tuple(Role.ANCHOR if node in anchors_m else Role.PEER for node in range(node_count)),
        dimensions=len(size_m),
        lower_m=(0.0, 0.0, 0.0),
        upper_m=(size_m[0], size_m[1], sum(size_m[2:])),
        round_s=round_s,
        options={"flop_weights": FLOP_WEIGHTS[convention], **overrides},
        **fields,
    )


def _create_node(
    instance: EstimatorInstance, site: Site, number_format: str, budget: int, address: int
) -> NodeHarness:
    port, subject_count = create_port(RANGE_QUEUE_CAPACITY, pose_capacity=8), len(site.roles)
    if instance.message_slots_per_round:
        port, subject_count = create_port(MESSAGE_QUEUE_CAPACITY, 2, MESSAGE_QUEUE_CAPACITY), 1
    costs, options = create_untimed_costs(site, budget), Options(number_format=number_format)
    return NodeHarness(instance, port, costs, options, 2 * subject_count + 1, address=address)


class LeaderHarness:
    """Harness for a centralized tracker on a leader node."""

    def __init__(
        self, name: str, site: Site, number_format: str = "f64", budget: int = UNLIMITED_FLOPS
    ) -> None:
        self.site = site
        self.now_us = 0
        self.leader = _create_node(
            create_bundled_estimator(name, site), site, number_format, budget, address=0
        )
        self.nodes = [self.leader]
        self.runner = StandaloneHarness(self.leader)

    def run_round(
        self, pairs: IntArray, ranges_m: FloatArray, ages_s: FloatArray | float = 0.0
    ) -> NetworkEstimate:
        """Supply `ranges_m`, measured `ages_s` before the end of the round, and run one epoch."""
        self.now_us += round(self.site.round_s * 1e6)
        initial_flops = self.leader.account.counted_flops
        range_events = create_range_events(self.now_us, pairs, ranges_m, ages_s)
        rows = self.runner.run_events(np.vstack([range_events, create_epoch_event(self.now_us)]))
        return decode_estimates(self.site, rows, self.leader.account.counted_flops - initial_flops)


class MeshHarness:
    """Harness for the distributed tracker on every node, with random message and range loss."""

    def __init__(
        self,
        site: Site,
        number_format: str = "f64",
        budget: int = UNLIMITED_FLOPS,
        message_loss: float = 0.0,
        range_loss: float = 0.0,
        seed: int = 0,
        concurrency: int = 1,
    ) -> None:
        self.site = site
        self.now_us = 0
        self.message_loss, self.range_loss = message_loss, range_loss
        self._rng, self._range_rng = np.random.default_rng(seed), np.random.default_rng(seed + 1)
        instances = [
            create_bundled_estimator("stress-distributed", site, node_address)
            for node_address in range(len(site.roles))
        ]
        self.nodes = [
            _create_node(instance, site, number_format, budget, address)
            for address, instance in enumerate(instances)
        ]
        router = MessageRouter(
            [harness.initial_driver for harness in self.nodes],
            instances[0].message_slots_per_round,
            concurrency,
            [],
            [],
            [],
        )
        self._program = translate_program(run_mesh_round, (router,), HOST_OPTIONS)
        self._block = self._program.create_block(router)
        for harness, driver in zip(self.nodes, self._block.args[0].nodes, strict=True):
            harness.bind_driver(driver)

    def run_round(
        self, pairs: IntArray, ranges_m: FloatArray, ages_s: FloatArray | float = 0.0
    ) -> NetworkEstimate:
        """Run one round in which each of `pairs` is connected."""
        self.now_us += round(self.site.round_s * 1e6)
        events = create_range_events(self.now_us, pairs, ranges_m, ages_s)
        events = events[self._range_rng.random(len(events)) >= self.range_loss]
        endpoints = events[:, 2:4].T.ravel()
        endpoint_order = np.argsort(endpoints, kind="stable")
        bounds = np.searchsorted(endpoints[endpoint_order], np.arange(1, len(self.nodes)))
        epoch = create_epoch_event(self.now_us)
        for harness, event_indices in zip(
            self.nodes, np.split(endpoint_order, bounds), strict=True
        ):
            harness.load_events(np.vstack([events[event_indices % max(len(events), 1)], epoch]))

        initial_flops = self._count_flops()
        router = self._block.args[0]
        senders, receivers = np.vstack([pairs, pairs[:, ::-1]]).T
        order = np.argsort(senders, kind="stable")
        router.receiver_offsets = np.searchsorted(senders[order], np.arange(len(self.nodes) + 1))
        router.receivers = receivers[order]
        is_delivered = self._rng.random(router.iteration_count * len(order)) >= self.message_loss
        router.is_delivered = is_delivered.astype(np.int64)
        self._program.run_block(self._block)
        rows = np.vstack([harness.take_rows() for harness in self.nodes])
        return decode_estimates(self.site, rows, self._count_flops() - initial_flops)

    def _count_flops(self) -> int:
        return sum(harness.account.counted_flops for harness in self.nodes)


def create_range_events(
    now_us: int,
    pairs: IntArray,
    ranges_m: FloatArray,
    ages_s: FloatArray | float = 0.0,
) -> IntArray:
    events = np.zeros((len(pairs), EVENT_WORDS), np.int64)
    events[:, 0] = EventKind.RANGE
    events[:, 1] = now_us - np.rint(ages_s * 1e6)
    events[:, 2:4] = pairs
    events[:, 4] = np.rint(ranges_m * 1000)
    events[:, 5] = UNKNOWN
    sorted_events: IntArray = events[np.argsort(events[:, 1], kind="stable")]
    return sorted_events


def create_epoch_event(now_us: int) -> IntArray:
    return np.array([[EventKind.EPOCH, now_us, *[0] * (EVENT_WORDS - 2)]], np.int64)


def decode_estimates(site: Site, rows: IntArray, flops: int) -> NetworkEstimate:
    node_count = len(site.roles)
    estimates = rows[rows[:, 0] == Output.ESTIMATE, FIRST_COLUMN:]
    suspects = rows[rows[:, 0] == Output.SUSPECT, FIRST_COLUMN:]
    positions_m = np.full((node_count, site.dimensions), np.nan)
    positions_m[estimates[:, 0]] = estimates[:, 2 : 2 + site.dimensions] / 1e6
    statuses, attack_probabilities = np.full(node_count, UNPUBLISHED), np.zeros(node_count)
    statuses[estimates[:, 0]] = estimates[:, 1]
    attack_probabilities[suspects[:, 1]] = suspects[:, 2] / 1e6
    notes = rows[rows[:, 0] == Output.NOTE, FIRST_COLUMN:]
    integrity_flops = int(notes[notes[:, 0] == Note.INTEGRITY_FLOPS, 1].sum())
    return NetworkEstimate(positions_m, statuses, attack_probabilities, flops - integrity_flops)
