"""Stands in the host's firmware for a Python estimator, which the emulator calls once per epoch.

It buffers the measurements that arrive, and publishes the fixes that the emulator writes back. The
defences and the return of results therefore treat the function like any other estimator.
"""

from dataclasses import dataclass

from firmware_model.hal import Io, Work
from firmware_model.lang import Long, Longs
from firmware_model.outputs import (
    ESTIMATE_WORDS,
    SUSPECT_WORDS,
    Output,
    publish_row_copy,
)
from firmware_model.port import Port
from firmware_model.site import EstimatorInstance, Site

RANGE_STRIDE = 5  # time_us, initiator, responder, range_mm, alarms
POSE_STRIDE = 7  # time_us, position_mm, velocity_mmps
NO_POSE_US = -(1 << 60)
MAX_BUFFERED_RANGES = 1 << 17


@dataclass
class PythonBridge:
    range_words: Longs
    pose_words: Longs  # the latest pose, by address
    output_words: Longs  # rows as in `io.log`, but with a local time in place of the age
    range_length: int = 0
    output_offset: int = 0
    output_length: int = 0
    has_more_outputs: bool = False  # fixes that did not fit `output_words`
    is_call_pending: bool = False  # cleared by the emulator
    call_time_us: Long = 0
    epoch: int = 0

    def work(self, io: Io, port: Port) -> Work:
        self._drain_queues(port)
        if self.output_offset < self.output_length:
            self._publish_fix(io, port)
            return Work.NOW
        if not self.has_more_outputs:
            if port.epoch != self.epoch or self.range_length == len(self.range_words):
                self.is_call_pending = self.range_length > 0
            self.epoch = port.epoch
        self.call_time_us = port.now_us
        return Work.CALL_PYTHON if self.is_call_pending or self.has_more_outputs else Work.NONE

    def _drain_queues(self, port: Port) -> None:
        while port.pose_queue.count > 0:
            pose = port.poses[port.pose_queue.pop()]
            offset = pose.address * POSE_STRIDE
            if pose.time_us >= self.pose_words[offset]:
                self.pose_words[offset] = pose.time_us
                for axis in range(3):
                    self.pose_words[offset + 1 + axis] = pose.position_mm[axis]
                    self.pose_words[offset + 4 + axis] = pose.velocity_mmps[axis]
        while port.range_queue.count > 0 and self.range_length < len(self.range_words):
            measurement = port.ranges[port.range_queue.pop()]
            self.range_words[self.range_length] = measurement.time_us
            self.range_words[self.range_length + 1] = measurement.initiator
            self.range_words[self.range_length + 2] = measurement.responder
            self.range_words[self.range_length + 3] = measurement.range_mm
            self.range_words[self.range_length + 4] = measurement.alarms
            self.range_length += RANGE_STRIDE

    def _publish_fix(self, io: Io, port: Port) -> None:
        """Publish an estimate and its suspects in one slice, so that their times are equal."""
        self._publish_row(io, port)
        while (
            self.output_offset < self.output_length
            and self.output_words[self.output_offset] == Output.SUSPECT
        ):
            self._publish_row(io, port)

    def _publish_row(self, io: Io, port: Port) -> None:
        age_us = port.now_us - self.output_words[self.output_offset + 1]
        self.output_offset += publish_row_copy(io, self.output_words, self.output_offset, age_us)


def create_bridge(site: Site) -> EstimatorInstance:
    node_count = len(site.roles)
    range_capacity = min(2 * node_count * max(site.max_neighbours, 1), MAX_BUFFERED_RANGES)
    max_fix_words = ESTIMATE_WORDS + node_count * SUSPECT_WORDS
    epoch_words = node_count * ESTIMATE_WORDS + range_capacity // 2 * SUSPECT_WORDS
    bridge = PythonBridge(
        range_words=[0] * (range_capacity * RANGE_STRIDE),
        pose_words=[NO_POSE_US] * (node_count * POSE_STRIDE),
        output_words=[0] * max(epoch_words, max_fix_words),
    )
    return EstimatorInstance(bridge, log_words=max_fix_words)
