"""Harness that supplies ranges and poses directly to a fix estimator, one round at a time."""

from dataclasses import dataclass, field

import numpy as np

from firmware_model.compiler import Options
from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.outputs import UNKNOWN, Output, Status
from firmware_model.port import create_port
from firmware_model.site import Site
from firmware_model.units import PS_PER_US
from nodesim.analysis.fix_reference.trials import FloatArray
from nodesim.analysis.truth import from_micro
from nodesim.planning.estimators import create_bundled_estimator
from nodesim.runtime.driver import EVENT_WORDS, EventKind
from nodesim.runtime.harness import NodeHarness, StandaloneHarness, create_untimed_costs
from nodesim.trace import IntArray

QUEUE_CAPACITY = 256
ROW_CAPACITY = 256


@dataclass
class PublishedEstimate:
    """One estimate, with NaN for unknown fields."""

    subject: int
    time_s: float
    status: Status
    position_m: FloatArray
    velocity_mps: FloatArray
    sigma_m: FloatArray
    correlation_xy: float
    attack_probabilities: dict[int, float]


@dataclass
class RoundResult:
    estimates: list[PublishedEstimate] = field(default_factory=list)
    flops: int = 0
    overruns: int = 0


class FixHarness:
    def __init__(
        self,
        name: str,
        site: Site,
        number_format: str = "f64",
        flop_budget: int = UNLIMITED_FLOPS,
        periods_per_round: int = 1,
        subject: int | None = None,
    ) -> None:
        instance = create_bundled_estimator(name, site, subject)
        self.node = NodeHarness(
            instance,
            create_port(QUEUE_CAPACITY, QUEUE_CAPACITY),
            create_untimed_costs(site, flop_budget),
            Options(number_format=number_format),
            ROW_CAPACITY,
            periods_per_round=periods_per_round,
        )
        self.runner = StandaloneHarness(self.node)
        self.block = self.node.block
        self.estimator = self.block.args[1].estimator
        self.pending_events: list[tuple[int, ...]] = []
        self._periods_per_round = periods_per_round
        self._initial_memory = self.block.memory.copy(), self.runner.block.memory.copy()
        self._attack_probabilities: dict[int, float] = {}

    def reset_state(self) -> None:
        self.block.memory[:], self.runner.block.memory[:] = self._initial_memory

    def add_range(
        self, time_s: float, tag: int, anchor: int, range_m: float, doppler_hz: float | None = None
    ) -> None:
        doppler_mhz = UNKNOWN if doppler_hz is None else round(doppler_hz * 1e3)
        self.add_event(EventKind.RANGE, time_s, tag, anchor, round(range_m * 1e3), doppler_mhz)

    def add_pose(
        self, time_s: float, anchor: int, position_m: FloatArray, velocity_mps: FloatArray
    ) -> None:
        padding = [0] * (3 - len(position_m))
        values = (*position_m.tolist(), *padding, *velocity_mps.tolist())
        self.add_event(EventKind.POSE, time_s, anchor, *(round(value * 1e3) for value in values))

    def add_event(self, kind: EventKind, time_s: float, *words: int) -> None:
        padding = (0,) * (EVENT_WORDS - 2 - len(words))
        self.pending_events.append((kind, round(time_s * 1e6), *words, *padding))

    def end_round(self, time_s: float) -> RoundResult:
        """Start an epoch, and run slices until the estimator is idle or the round's periods end."""
        self.add_event(EventKind.EPOCH, time_s)
        for _ in range(self._periods_per_round - 1):
            self.add_event(EventKind.REFILL, time_s)
        account = self.node.account
        initial_flops, initial_overruns = account.counted_flops, account.overruns
        events, self.pending_events = np.array(self.pending_events, np.int64), []
        estimates = self.decode_estimates(self.runner.run_events(events))
        return RoundResult(
            estimates, account.counted_flops - initial_flops, account.overruns - initial_overruns
        )

    def decode_estimates(self, rows: IntArray) -> list[PublishedEstimate]:
        estimates = []
        for kind, time_ps, _, subject, code, *columns in rows.tolist():
            if kind == Output.SUSPECT:
                self._attack_probabilities[code] = columns[0] / 1e6
                continue
            values = from_micro(np.array(columns))
            time_s = time_ps // PS_PER_US / 1e6
            vectors = values[:3], values[3:6], values[6:9]
            estimate = PublishedEstimate(
                subject, time_s, Status(code), *vectors, values[9], self._attack_probabilities
            )
            estimates.append(estimate)
            self._attack_probabilities = {}
        return estimates
