"""The scenario schema, its loader and the built-in scenarios."""

from nodesim.scenario.loading import ScenarioSource, load, locate_setting_errors
from nodesim.scenario.overrides import Overrides
from nodesim.scenario.schema import Scenario

__all__ = ["Overrides", "Scenario", "ScenarioSource", "load", "locate_setting_errors"]
