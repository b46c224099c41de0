"""An emulator for networks of small wireless nodes that localize themselves under attack."""

from nodesim._version import __version__ as __version__
lazy from nodesim.api.assess import assess
lazy from nodesim.api.build import build
lazy from nodesim.api.calibrate import calibrate
lazy from nodesim.api.check import check
lazy from nodesim.api.compare import compare
lazy from nodesim.api.profile import profile
lazy from nodesim.api.replay import replay
lazy from nodesim.api.result import Result
lazy from nodesim.api.simulation import Simulation, run
lazy from nodesim.api.sweep import SweepResult, sweep
lazy from nodesim.errors import GateError, InputError
lazy from nodesim.reproduction.papers import reproduce
lazy from nodesim.runtime.python_estimator.epoch import Fix
lazy from nodesim.scenario import load

__all__ = [
    "Fix",
    "GateError",
    "InputError",
    "Result",
    "Simulation",
    "SweepResult",
    "assess",
    "build",
    "calibrate",
    "check",
    "compare",
    "load",
    "profile",
    "replay",
    "reproduce",
    "run",
    "sweep",
]
