"""The schema of `[localization]`."""

from typing import Annotated

from pydantic import Field

from nodesim.scenario import registry
from nodesim.scenario.schema.fix_options import FixOptions
from nodesim.scenario.schema.network_options import NetworkOptions
from nodesim.scenario.schema.plugins import PluginOptions, accept_plugin_names
from nodesim.schema_types import Coordinate, NodeId


class Localization(FixOptions, NetworkOptions):
    estimator: Annotated[str, accept_plugin_names("none", *registry.ESTIMATORS)] | None = None
    """Default: `robust` for tags, `stress` for peers. `none` performs ranging only.

    `file.py:NAME` is a firmware plugin or a plain Python function.
    """
    options: PluginOptions | None = None
    """Passed to the plugin, or to a function as keyword arguments."""
    host: NodeId | None = None
    """The fusion centre or leader: any node. Default: the most central anchor, or else the
    first node in order of id."""
    on_tags: bool = False
    """Each tag estimates its own position, and there is no host."""
    return_results: bool = False
    """The host sends each position back to the node that it describes."""
    range_sigma_m: Annotated[float, Field(gt=0, le=1000)] | None = None
    """Default: derived from the radio, or estimated from the data."""
    height_m: Coordinate | None = None
    """The height of every tag, if known: only x and y are solved for."""
    alert_limit_m: Annotated[float, Field(gt=0, le=1000)] | None = None
    """The largest protection level of an `ok` estimate in a map.

    Default: 0.5, or 15 times the declared range sigma if that is more.
    """
