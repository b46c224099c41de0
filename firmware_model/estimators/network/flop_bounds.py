"""The assumptions that the network trackers' FLOP bounds share."""

from firmware_model.estimators.network.fit import NodeFit
from firmware_model.estimators.network.links import AdjacencyRow
from firmware_model.estimators.network.node_placement import NodePlacement
from firmware_model.estimators.network.procrustes import ProcrustesAlignment
from firmware_model.estimators.network.units import SiteScale
from firmware_model.lang import ITEM_COUNT, assume_fields
from firmware_model.lang.flop_bounds import Assumptions


def assume_node_step(dimensions: int) -> Assumptions:
    """Return the assumptions of a step for one node. The item count is that node's link count."""
    return (
        assume_fields(SiteScale, dimensions=dimensions)
        | assume_fields(AdjacencyRow, prepared_count=ITEM_COUNT)
        | assume_fields(NodeFit, dimensions=dimensions, link_count=ITEM_COUNT)
        | assume_fields(NodePlacement, dimensions=dimensions)
        | assume_fields(ProcrustesAlignment, dimensions=dimensions)
    )
