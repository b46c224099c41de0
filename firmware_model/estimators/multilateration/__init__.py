"""Makes an estimator plugin from one firmware function that turns a tag's ranges into a fix."""

from firmware_model.estimators.multilateration.factory import create_plugin
from firmware_model.estimators.multilateration.interface import Fix, Ranges
from firmware_model.outputs import Status

__all__ = ["Fix", "Ranges", "Status", "create_plugin"]
