"""Resolves `localization.estimator` to a firmware plugin or a plain Python function."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from firmware_model.estimators.python_bridge import create_bridge
from firmware_model.plugins.estimator import EstimatorPlugin
from firmware_model.site import EstimatorInstance, Site
from nodesim.errors import InputError, SettingError
from nodesim.scenario import Scenario, registry
from nodesim.scenario.module_loader import convert_user_errors, evict_cached_module, load_module
from nodesim.scenario.plugin_loader import is_user_plugin, load_plugin, parse_options

ESTIMATOR_KEY = "localization.estimator"
OPTIONS_KEY = "localization.options"
NO_ESTIMATOR = "none"
MAX_LOG_WORDS = 1 << 20


@dataclass(frozen=True)
class FirmwareEstimator:
    """A plugin with its validated options. It is compiled, and its operations are counted."""

    name: str
    plugin: EstimatorPlugin
    options: object
    source_file: Path | None = None  # None for a bundled plugin

    def create_instance(self, site: Site, subject: int | None = None) -> EstimatorInstance:
        """Create the initial state for the node `subject`, or for a host if it is None."""
        if self.source_file is None:
            return self._call_plugin(site, subject)
        with convert_user_errors(self.source_file):
            instance = self._call_plugin(site, subject)
        self._check_instance(instance)
        return instance

    def _call_plugin(self, site: Site, subject: int | None) -> EstimatorInstance:
        try:
            return self.plugin.create_estimator(site, subject, self.options)
        except ValueError as error:
            raise SettingError(ESTIMATOR_KEY, f"{self.name}: {error}") from None

    def _check_instance(self, instance: object) -> None:
        if not isinstance(instance, EstimatorInstance):
            reason = f"must return an EstimatorInstance, got {type(instance).__name__}"
        elif not _is_estimator(instance.estimator):
            reason = (
                "must return an estimator that is a dataclass instance with a method "
                f"work(io, port), got {type(instance.estimator).__name__}"
            )
        elif type(instance.log_words) is not int or not 0 <= instance.log_words <= MAX_LOG_WORDS:
            reason = f"must return log_words from 0 to {MAX_LOG_WORDS:,}, got {instance.log_words}"
        else:
            return
        raise InputError(f"{self.source_file}: create_estimator {reason}")


@dataclass(frozen=True)
class PythonEstimator:
    """A plain function from an epoch to positions. Its operations are not counted."""

    name: str
    function: Callable[..., Any]
    options: Mapping[str, Any] = field(default_factory=dict)  # keyword arguments
    source_file: Path | None = None  # None if the function is bundled, or was passed as an object
    directory: Path = Path()  # the scenario's, for the imports of `source_file`

    def __post_init__(self) -> None:
        signature = inspect.signature(self.function)
        try:
            signature.bind(None, **self.options)
        except TypeError as error:
            raise SettingError(
                OPTIONS_KEY if self.options else ESTIMATOR_KEY,
                f"{self.name} is called with an epoch, and with {OPTIONS_KEY} as keyword "
                f"arguments: {error}",
            ) from None

    def create_instance(self, site: Site, subject: int | None = None) -> EstimatorInstance:
        """Create the firmware through which the host calls the function."""
        return create_bridge(site)

    def reload_function(self) -> PythonEstimator:
        """Return this estimator with fresh module-level state, if it comes from a user's file."""
        if self.source_file is None:
            return self
        module = load_module(self.source_file, self.directory)
        return dataclasses.replace(self, function=getattr(module, self.name.rpartition(":")[2]))


type ResolvedEstimator = FirmwareEstimator | PythonEstimator


def resolve_estimator(
    name: str, options: Mapping[str, Any] | None = None, directory: Path = Path()
) -> ResolvedEstimator:
    """Resolve a bundled name, or a `file.py:NAME` relative to `directory`, which is executed."""
    target = load_plugin(registry.ESTIMATORS, name, ESTIMATOR_KEY, directory)
    file = (directory / name.rpartition(":")[0]).resolve() if is_user_plugin(name) else None
    if isinstance(target, EstimatorPlugin):
        if not dataclasses.is_dataclass(target.options_type):
            raise InputError(f"{file}: options_type must be a dataclass, got {target.options_type}")
        with convert_user_errors(file or Path(name)):
            parsed_options = parse_options(target.options_type, options, OPTIONS_KEY)
        return FirmwareEstimator(name, target, parsed_options, file)
    if not callable(target):
        raise SettingError(
            ESTIMATOR_KEY,
            f"{name} must be an EstimatorPlugin or a function, got {type(target).__name__}",
        )
    if file is not None:
        evict_cached_module(file)  # module-level state must not carry over to the next run
    return PythonEstimator(name, target, options or {}, file, directory)


def wrap_function(
    function: Callable[..., Any], options: Mapping[str, Any] | None = None
) -> PythonEstimator:
    return PythonEstimator(get_function_label(function), function, options or {})


def get_function_label(function: Callable[..., Any]) -> str:
    return f"python:{getattr(function, '__name__', type(function).__name__)}"


def resolve_scenario_estimator(scenario: Scenario, name: str) -> ResolvedEstimator:
    options = scenario.localization.options
    if scenario._estimator_function is not None:
        return wrap_function(scenario._estimator_function, options)
    return resolve_estimator(name, options, scenario.resolve_path(""))


def require_firmware_estimator(scenario: Scenario, command: str) -> None:
    """Raise if the estimator is a Python function, to which `command` does not apply."""
    name = scenario.localization.estimator or NO_ESTIMATOR
    if name != NO_ESTIMATOR and not get_plugin(resolve_scenario_estimator(scenario, name)):
        raise SettingError(
            ESTIMATOR_KEY,
            f"{command} does not apply to {name}: a Python function is not compiled, and its "
            "operations are not counted. Choose a firmware estimator, or write it as a plugin.",
        )


def create_bundled_estimator(
    name: str, site: Site, subject: int | None = None
) -> EstimatorInstance:
    estimator = resolve_estimator(name)
    assert isinstance(estimator, FirmwareEstimator), f"{name} is not a firmware estimator"
    return estimator.create_instance(site, subject)


def get_plugin(estimator: ResolvedEstimator | None) -> EstimatorPlugin | None:
    return estimator.plugin if isinstance(estimator, FirmwareEstimator) else None


def _is_estimator(value: object) -> bool:
    return dataclasses.is_dataclass(value) and inspect.ismethod(getattr(value, "work", None))
