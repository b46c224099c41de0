"""The latest range from each tag to each anchor, and the anchors' poses.

Integer arithmetic only.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.common.constants import NEVER_US, NO_INDEX
from firmware_model.estimators.common.motion import MotionFilter
from firmware_model.estimators.common.range_offset import RangeOffset
from firmware_model.lang import Ints, Long, Longs, Size
from firmware_model.outputs import UNKNOWN, Estimate
from firmware_model.port import Port, Pose, RangeMeasurement


@dataclass
class Anchor:
    address: int = 0
    has_position: bool = False
    time_us: Long = NEVER_US  # of its newest pose
    position_um: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)
    velocity_mmps: Annotated[Ints, Size(3)] = field(default_factory=lambda: [0] * 3)
    attack_probability_ppm: int = 0  # pooled over the tags


@dataclass
class Link:
    time_us: Long = NEVER_US
    anchor_index: int = NO_INDEX
    range_mm: int = 0
    previous_time_us: Long = NEVER_US  # of a range from an earlier round
    previous_range_mm: int = 0
    doppler_mhz: int = UNKNOWN
    has_alarm: bool = False
    attack_probability_ppm: int = 0  # carried over from earlier fixes


@dataclass
class Tag:
    estimate: Estimate  # the latest
    links: list[Link]
    # The solver's origin. It follows anchors that leave the site, to keep coordinates small.
    origin_um: Annotated[Longs, Size(3)] = field(default_factory=lambda: [0] * 3)
    motion: MotionFilter = field(default_factory=MotionFilter)
    range_offset: RangeOffset = field(default_factory=RangeOffset)  # if the noise is estimated
    last_range_us: Long = NEVER_US  # measurement time of the newest range
    last_arrival_us: Long = NEVER_US  # arrival time of the last new range
    last_fix_us: Long = NEVER_US  # reference time of the last fix
    audit_phase: int = 0
    has_new_ranges: bool = False  # not yet used by a fix
    is_pending: bool = False  # not yet processed in this epoch
    is_tracked: bool = False  # the last fix is a valid warm start for the next


@dataclass
class LinkTable:
    tags: list[Tag]
    anchors: list[Anchor]
    tag_index: Ints  # by address
    anchor_index: Ints
    prior_attack_probability_ppm: int
    burst_us: Long  # ranges of one link within this interval belong to one round

    def drain_queues(self, port: Port) -> None:
        while port.pose_queue.count > 0:
            self.record_pose(port.poses[port.pose_queue.pop()])
        while port.range_queue.count > 0:
            self.record_range(port.ranges[port.range_queue.pop()], port.now_us)

    def record_pose(self, pose: Pose) -> None:
        index = get_index(self.anchor_index, pose.address)
        if index == NO_INDEX or pose.time_us < self.anchors[index].time_us:
            return
        anchor = self.anchors[index]
        anchor.has_position = True
        anchor.time_us = pose.time_us
        for axis in range(3):
            anchor.position_um[axis] = Long(pose.position_mm[axis]) * 1000
            anchor.velocity_mmps[axis] = pose.velocity_mmps[axis]

    def record_range(self, measurement: RangeMeasurement, now_us: Long) -> None:
        tag_index = get_index(self.tag_index, measurement.initiator)
        anchor_index = get_index(self.anchor_index, measurement.responder)
        if tag_index == NO_INDEX:
            tag_index = get_index(self.tag_index, measurement.responder)
            anchor_index = get_index(self.anchor_index, measurement.initiator)
        if tag_index == NO_INDEX or anchor_index == NO_INDEX:
            return
        tag = self.tags[tag_index]
        link = find_link(tag, anchor_index)
        if measurement.time_us < link.time_us:
            return
        if link.anchor_index != anchor_index:
            link.anchor_index = anchor_index
            link.attack_probability_ppm = self.prior_attack_probability_ppm
            link.previous_time_us = NEVER_US
        elif measurement.time_us - link.time_us > self.burst_us:
            link.previous_time_us = link.time_us
            link.previous_range_mm = link.range_mm
        link.time_us = measurement.time_us
        link.range_mm = measurement.range_mm
        link.doppler_mhz = measurement.doppler_mhz
        link.has_alarm = measurement.alarms != 0
        tag.last_range_us = max(tag.last_range_us, measurement.time_us)
        tag.last_arrival_us = now_us
        tag.has_new_ranges = True


def get_index(indices: Ints, address: int) -> int:
    return indices[address] if 0 <= address < len(indices) else NO_INDEX


def find_link(tag: Tag, anchor_index: int) -> Link:
    """Return the link of `tag` to `anchor_index`, or its oldest link if there is none."""
    oldest_link = tag.links[0]
    for link in tag.links:
        if link.anchor_index == anchor_index:
            return link
        if link.time_us < oldest_link.time_us:
            oldest_link = link
    return oldest_link
