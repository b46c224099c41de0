"""The schema of `[ranging]` and `[mac]`."""

from typing import Annotated

from pydantic import Field

from nodesim.scenario import registry
from nodesim.scenario.schema.plugins import PluginOptions, accept_plugin_names
from nodesim.schema_types import SchemaModel

ReplyDelay = Annotated[float, Field(ge=10, le=2e6)]


class Ranging(SchemaModel):
    protocol: Annotated[str, accept_plugin_names(*registry.RANGING_PROTOCOLS)] = "ds-twr"
    options: PluginOptions | None = None
    """Passed to the plugin."""
    period_ms: Annotated[float, Field(ge=1, le=3_600_000)] = 100.0
    reply_delay_us: ReplyDelay | None = None
    """Poll to response, RMARKER to RMARKER, on the responder's clock.

    Default: 1000, or more if the radio or the processor needs it.
    """
    final_delay_us: ReplyDelay | None = None
    """Response to final. Default: `reply_delay_us`."""
    max_partners: Annotated[int, Field(ge=1, le=1000)] | None = None
    """The maximum number of exchanges that a node starts per round; neighbours are selected
    round-robin.
    """


class Mac(SchemaModel):
    kind: Annotated[str, accept_plugin_names(*registry.MACS)] = "tdma"
    """With more than 2,000 nodes, the default is `aloha`."""
    options: PluginOptions | None = None
    """Passed to the plugin."""
    guard_us: Annotated[float, Field(ge=0, le=1e5)] | None = None
    """The guard time between TDMA slots.

    Default: derived from the clock tolerance and the round length.
    """
    retries: Annotated[int, Field(ge=0, le=100)] = 15
    """The maximum number of retransmissions of a report before it is dropped."""
    report_slots: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Report frames per node in a TDMA round. Default: derived from the expected traffic."""
    max_neighbours: Annotated[int, Field(ge=1, le=5000)] | None = None
    """The capacity of a node's neighbour table.

    Default: well above the expected neighbour count.
    """
    queue_records: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """The capacity of a node's forwarding queue, in records.

    Default: the records of three rounds.
    """
