"""PEST: dynamic MDS with one perturbation step per snapshot, or several (modified PEST)."""

from firmware_model.estimators.network.subspace import create_subspace_estimator
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.site import EstimatorInstance, Site


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    return create_subspace_estimator(site, subject, is_pest=True)


PLUGIN = EstimatorPlugin(create_estimator, needs_anchors=False)
