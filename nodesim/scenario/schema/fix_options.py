"""The `[localization]` keys of the estimators that use anchors."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.schema_types import SchemaModel, UnitInterval


class FixOptions(SchemaModel):
    variant: Literal["default", "paper"] = "default"
    """For `vmp`. `paper` is the published algorithm with only its errata corrected."""
    side: Literal["+x", "-x", "+y", "-y", "+z", "-z"] | None = None
    """The side of the anchors that the tags are on, when the anchors are collinear or coplanar."""
    attack_rate: Annotated[float, Field(ge=0.01, le=0.9)] | None = None
    """The prior probability that an anchor is malicious. Default: 0.2."""
    attack_mean_m: Annotated[float, Field(ge=-1000, le=1000)] | None = None
    """The mean range error from a delay attack. Default: a tenth of the site's longest side."""
    attack_sigma_m: Annotated[float, Field(ge=0.1, le=1000)] | None = None
    """The standard deviation of that error. Default: a tenth of the site's longest side."""
    blocked_share: UnitInterval | None = None
    """The prior probability that a range is NLOS, which is then not reported as an attack.

    Default: from the channel's blocked links, reflections and walls; 0.2 in a replay.
    """
    blocked_bias_m: Annotated[float, Field(gt=0, le=100)] | None = None
    """The mean excess length of an NLOS range. Default: from the channel, or else 0.3."""
    offset_sigma_hz: Annotated[float, Field(ge=0, le=100)] | None = None
    """The standard deviation of each node's residual Doppler bias after a two-way exchange.

    Default: 0.725.
    """
