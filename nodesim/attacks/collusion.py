"""The `collude` attack."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Annotated, Literal

from pydantic import Field
lazy import numpy as np

from firmware_model.units import PS_PER_S, ps_from_s
from nodesim.attacks.context import AttackContext, PlanningContext, ProcessGenerator, Vector
from nodesim.attacks.plugin import NodeIds, RampedAttack
from nodesim.attacks.rules import Distribution, EffectKind, FrameRule
from nodesim.errors import SettingError
from nodesim.schema_types import Point


class CollusionAttack(RampedAttack):
    """Insiders make their ranges consistent with a false position: set `shift_m` or `points_m`."""

    kind: Literal["collude"]
    targets: NodeIds
    """The victims."""
    shift_m: Point | None = None
    """The offset from each victim's true position to the false one."""
    points_m: Annotated[list[Point], Field(min_length=1, max_length=10_000)] | None = None
    """A false point, or a false path that starts at `start_s`."""
    speed_mps: Annotated[float, Field(ge=0.001, le=1000)] = 1.0
    """The speed along that path."""
    method: Literal["stamps", "delay"] = "stamps"
    """`delay` can only lengthen a range."""

    def check_settings(self, context: PlanningContext) -> None:
        super().check_settings(context)
        if (self.shift_m is None) == (not self.points_m):
            raise SettingError(
                context.key, "specify the false position with exactly one of shift_m and points_m"
            )
        if self.shift_m is not None:
            context.parse_point(self.shift_m, "shift_m")
        self._parse_path_m(context)

    def has_effect(self) -> bool:
        return self.shift_m is None or any(self.shift_m)

    def get_target_ids(self) -> list[str]:
        return self.targets

    def create_rules(self, context: PlanningContext) -> Iterator[FrameRule]:
        uses_timestamps = self.method == "stamps"
        yield FrameRule(
            EffectKind.TIMESTAMP if uses_timestamps else EffectKind.DELAY,
            distribution=Distribution.STEERING,
            direction="to" if uses_timestamps else "from",
            false_offset_m=self.shift_m,
        )

    def create_processes(self, context: AttackContext) -> Iterator[ProcessGenerator]:
        if self.points_m:
            yield self._follow_path(context)

    def _parse_path_m(self, context: PlanningContext) -> list[Vector]:
        return [context.parse_point(point_m, "points_m") for point_m in self.points_m or ()]

    def _follow_path(self, context: AttackContext) -> ProcessGenerator:
        path_m = self._parse_path_m(context)
        for start_m, end_m in pairwise(path_m):
            segment_s = float(np.linalg.norm(end_m - start_m)) / self.speed_mps
            context.set_false_position(start_m, (end_m - start_m) / max(segment_s * PS_PER_S, 1))
            yield context.create_timeout(ps_from_s(segment_s))
        context.set_false_position(path_m[-1], 0.0)
