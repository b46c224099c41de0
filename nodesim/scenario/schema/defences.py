"""The schema of `[defences]`, for the built-in firmware."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.schema_types import SchemaModel

Tolerance = Annotated[float, Field(ge=0.001, le=1000)]


class Defences(SchemaModel):
    offset_check: bool = False
    """Flag a range whose CFO measurements are inconsistent with its timestamps."""
    offset_limit_ppm: Annotated[float, Field(ge=0.001, le=500)] | None = None
    """Default: five standard deviations of that difference."""
    max_speed_mps: Annotated[float, Field(ge=0, le=1000)] | None = None
    """The speed gate: flag a range that changes faster than this."""
    consistency: bool = False
    """Reject a fix unless enough of its ranges are consistent with it."""
    consistency_limit_m: Tolerance | None = None
    """The limit on their RMS residual. Default: twice the range standard deviation."""
    verifiable: bool = False
    """Reject a fix unless it lies among its anchors and every range is consistent with it."""
    verifiable_limit_m: Tolerance | None = None
    """The limit on each residual. Default: five times the range standard deviation."""
    replay_counters: bool = False
    """Add a counter to each frame, and drop a frame unless its counter exceeds all earlier ones
    from its sender.
    """
    authentication: Literal["off", "frames", "end-to-end"] = "off"
    """`frames` authenticates each frame with its sender's key.

    `end-to-end` also authenticates each record with its origin's key, and the host verifies it.
    """
