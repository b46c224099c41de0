"""The `[localization]` keys of the anchorless trackers."""

from typing import Annotated, Literal

from pydantic import Field

from nodesim.schema_types import SchemaModel


class NetworkOptions(SchemaModel):
    link_timeout_rounds: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """A network tracker discards a link after this many rounds without a range. Default: 6."""
    max_sweeps: Annotated[int, Field(ge=2, le=1000)] | None = None
    """The maximum number of sweeps over the nodes in one update of `stress`. Default: 20."""
    turns: Annotated[int, Field(ge=1, le=32)] | None = None
    """The number of broadcasts per round by each node of `stress-distributed`. Default: 5."""
    missing_links: Literal["stress", "paper"] | None = None
    """The method that `pist` and `pest` use while some pairs have no range.

    Default: `stress` sweeps. `paper` is the paper's Algorithm 2, which is unstable and is included
    for comparison.
    """
    inner_steps: Annotated[int, Field(ge=1, le=100)] | None = None
    """The paper's P: iterations of `pist` or `pest` per round.

    Above 1, `pest` is modified PEST. Default: 1.
    """
    relaxation: Annotated[float, Field(gt=0, le=1)] | None = None
    """Algorithm 2's rho. Default: 1."""
