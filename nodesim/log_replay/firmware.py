"""Replay of a log through an estimator plugin, compiled as node firmware."""

from collections.abc import Callable, Iterator

import numpy as np

from firmware_model.compiler import Options
from firmware_model.outputs import COLUMNS, UNKNOWN, Output
from firmware_model.port import create_port
from nodesim.errors import InputError, SettingError
from nodesim.log_replay.plan import ReplayPlan, pad_to_3d
from nodesim.log_replay.recording import US_PER_S
from nodesim.planning.estimators import FirmwareEstimator
from nodesim.runtime.cpu_costs import create_cpu_costs
from nodesim.runtime.driver import EVENT_WORDS, EventKind
from nodesim.runtime.harness import FIRST_COLUMN, NodeHarness, StandaloneHarness
from nodesim.scenario.schema.cpu import Cpu
from nodesim.trace import IntArray

ROWS_PER_BATCH = 1 << 16
MAX_QUEUE_CAPACITY = 1 << 16
INT32_MAX = (1 << 31) - 1
# A log says nothing about its processor, so one delays estimates only if the user describes it.
PROCESSOR_KEYS = frozenset({"mcu", "clock_mhz", "cycles"})

OutputBatch = tuple[Output, IntArray]  # rows of `time_ps`, `ready_ps` and the columns of that kind
EventColumns = tuple[IntArray | int, ...]  # columns for events of one kind


class FirmwareReplay:
    def __init__(
        self, plan: ReplayPlan, cpu: Cpu, on_compile: Callable[[int, int, str], None] | None = None
    ) -> None:
        assert isinstance(plan.resolved_estimator, FirmwareEstimator)
        try:
            instance = plan.resolved_estimator.create_instance(plan.site)
        except SettingError as error:
            raise InputError(f"{plan.recording.path}: {error.reason}.") from None
        events = _build_events(plan)
        port = create_port(
            *(_compute_queue_capacity(events, kind) for kind in (EventKind.RANGE, EventKind.POSE))
        )
        self._node = NodeHarness(
            instance,
            port,
            create_cpu_costs(cpu),
            Options(number_format=cpu.number_format, interpreted=cpu.interpreted),
            ROWS_PER_BATCH,
            has_latency=bool(cpu.model_fields_set & PROCESSOR_KEYS),
        )
        self._harness = StandaloneHarness(self._node, on_compile)
        self._node.load_events(events)

    def iter_outputs(self) -> Iterator[OutputBatch]:
        while len(rows := self._harness.run_driver()):
            for kind in Output:
                yield kind, rows[rows[:, 0] == kind, 1 : FIRST_COLUMN + len(COLUMNS[kind])]

    @property
    def dropped_ranges(self) -> int:
        return int(self._node.driver.dropped_range_count)

    def get_totals(self) -> dict[str, int]:
        return self._node.get_totals()


def to_milli_units(values: np.ndarray) -> IntArray:
    """Scale `values` by 1000 and saturate them to 32 bits. NaN becomes `UNKNOWN`."""
    words = np.clip(np.rint(values * 1000), -INT32_MAX, INT32_MAX)
    return np.where(np.isnan(words), UNKNOWN, words).astype(np.int64)


def _build_events(plan: ReplayPlan) -> IntArray:
    recording = plan.recording
    doppler_mhz = UNKNOWN if recording.doppler_hz is None else to_milli_units(recording.doppler_hz)
    endpoints = (recording.initiator, recording.responder)
    mobile_anchors = (
        address for address in plan.site.anchors_m if len(recording.anchors[address]) > 1
    )
    column_groups: list[EventColumns] = [
        *(_build_pose_columns(plan, address) for address in mobile_anchors),
        (
            EventKind.RANGE,
            recording.time_us,
            *endpoints,
            to_milli_units(recording.range_m),
            doppler_mhz,
        ),
        (EventKind.EPOCH, recording.time_us[plan.epoch_ends]),
    ]
    # Scatter each column directly to its sorted rows, because copying a table this large is slow.
    order = np.argsort(np.concatenate([group[1] for group in column_groups]), kind="stable")
    sorted_indices = np.empty_like(order)
    sorted_indices[order] = np.arange(len(order))
    events = np.zeros((len(order), EVENT_WORDS), np.int64)
    for group in column_groups:
        rows, sorted_indices = np.split(sorted_indices, [np.size(group[1])])
        for index, column in enumerate(group):
            events[rows, index] = column
    return events


def _build_pose_columns(plan: ReplayPlan, address: int) -> EventColumns:
    """Return a mobile anchor's pose events."""
    track = plan.recording.anchors[address]
    dimensions = plan.site.dimensions
    time_s, position_m = track[:, 0], pad_to_3d(track[:, 1 : 1 + dimensions]) - plan.origin_m
    velocity_mps = plan.recording.compute_anchor_velocities_mps(address)
    fields = to_milli_units(np.hstack([position_m, pad_to_3d(velocity_mps[:, :dimensions])]))
    return EventKind.POSE, np.rint(time_s * US_PER_S).astype(np.int64), address, *fields.T


def _compute_queue_capacity(events: IntArray, kind: EventKind) -> int:
    """Return a capacity of over twice the maximum number of `kind` events per epoch."""
    cumulative_counts = np.cumsum(events[:, 0] == kind)[events[:, 0] == EventKind.EPOCH]
    return min(2 * int(np.diff(cumulative_counts, prepend=0).max()) + 2, MAX_QUEUE_CAPACITY)
