"""Network planning: each node's settings, slots and initial state.

Its inputs are the nodes' ids and roles, the data sheets, the site's extent and the anchors'
declared positions. Other positions in a scenario affect only that extent.
"""

from nodesim.planning.plan import Plan

__all__ = ["Plan"]
