"""The interface of a firmware estimator, bundled or a user's."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from firmware_model.site import EstimatorInstance, Site


@dataclass(frozen=True)
class NoOptions:
    pass


@dataclass(frozen=True)
class EstimatorPlugin:
    """The object that `localization.estimator` names.

    `create_estimator(site, subject, options)` runs at setup, as plain Python. `subject` is the
    address of a node that locates itself, or None on a host, which locates all nodes. It raises
    ValueError, with a user-facing message, if the estimator does not support `site`.
    """

    create_estimator: Callable[[Site, int | None, Any], EstimatorInstance]
    options_type: type = NoOptions  # a dataclass, whose fields are `localization.options`
    needs_anchors: bool = True  # False: it maps the whole network, including the peers
    is_distributed: bool = False  # it runs on every node, with no host
    is_recursive: bool = False  # it filters range by range, so an epoch need not be a whole round
