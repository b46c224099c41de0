"""Each anchor's position at a given time. Integer arithmetic only."""

from dataclasses import dataclass

from firmware_model.lang import Long, Longs, copy
from firmware_model.port import Pose

MAX_EXTRAPOLATION_US = 10_000_000


@dataclass
class AnchorPoses:
    """An anchor's two latest poses, one for each round that a tag can hold."""

    latest: Pose
    previous: Pose

    def record_pose(self, pose: Pose) -> None:
        if pose.time_us > self.latest.time_us:
            _copy_pose(self.previous, self.latest)
            _copy_pose(self.latest, pose)
        elif self.previous.time_us < pose.time_us < self.latest.time_us:
            _copy_pose(self.previous, pose)

    def compute_position(self, time_us: Long, position_um: Longs) -> None:
        """Extrapolate the pose that is nearest to `time_us`, into `position_um`."""
        pose = self.latest
        if abs(time_us - self.previous.time_us) < abs(time_us - pose.time_us):
            pose = self.previous
        elapsed_us = max(-MAX_EXTRAPOLATION_US, min(time_us - pose.time_us, MAX_EXTRAPOLATION_US))
        for axis in range(3):
            displacement_um = pose.velocity_mmps[axis] * elapsed_us // 1000
            position_um[axis] = Long(pose.position_mm[axis]) * 1000 + displacement_um


def _copy_pose(target: Pose, source: Pose) -> None:
    target.time_us = source.time_us
    copy(target.position_mm, 0, source.position_mm, 0, 3)
    copy(target.velocity_mmps, 0, source.velocity_mmps, 0, 3)
