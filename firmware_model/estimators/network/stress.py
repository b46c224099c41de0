"""`stress`: tracks a network of any topology on its leader, by fitting the map to the ranges."""

from firmware_model.estimators.network.leader_factory import create_leader_estimator
from firmware_model.estimators.network.stress_tracker import create_stress_tracker
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.site import EstimatorInstance, Site


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    return create_leader_estimator(site, subject, create_stress_tracker(site))


PLUGIN = EstimatorPlugin(create_estimator, needs_anchors=False)
