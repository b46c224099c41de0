"""Loads a user's `file.py:step` and creates its initial state."""

import copy
import dataclasses
import inspect
import typing
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from firmware_model.nodes.standard import Node
from firmware_model.site import Site
from nodesim.errors import InputError, SettingError
from nodesim.scenario.module_loader import convert_user_errors, load_cached_module
from nodesim.scenario.node_table import NodeSpec
from nodesim.scenario.schema import Scenario
lazy from firmware_model.compiler import create_zeroed

DEFAULT_LOG_WORDS = 128
MAX_LOG_WORDS = 1 << 20


class CustomFirmware:
    def __init__(self, scenario: Scenario, node_spec: NodeSpec) -> None:
        assert node_spec.group.firmware is not None
        name, _, function_name = node_spec.group.firmware.rpartition(":")
        self._file = scenario.resolve_path(name).resolve()
        self._key = node_spec.key
        self._initial_values = node_spec.group.state
        module = load_cached_module(self._file, scenario.resolve_path(""))
        with convert_user_errors(self._file):  # reading an attribute can trigger a lazy import
            self.step = self._find_step(module, function_name)
            # `setup(node, site)` converts the bundled firmware's state to the user's state.
            self.setup: Callable[[Node, Site], object] | None = getattr(module, "setup", None)
            self.log_words = getattr(module, "LOG_WORDS", DEFAULT_LOG_WORDS)
        if not isinstance(self.log_words, int) or not 0 <= self.log_words <= MAX_LOG_WORDS:
            raise InputError(f"{self._file}: LOG_WORDS must be from 0 to {MAX_LOG_WORDS:,}")

    def _find_step(self, module: ModuleType, name: str) -> FunctionType:
        step = getattr(module, name, None)
        if not inspect.isfunction(step):
            functions = {
                key: function
                for key, function in vars(module).items()
                if inspect.isfunction(function)
            }
            defined_names = [
                key for key in sorted(functions) if functions[key].__module__ == module.__name__
            ]
            raise SettingError(
                f"{self._key}.firmware",
                f"{self._file.name} has no function {name}; it has "
                f"{', '.join(defined_names) or 'none'}",
            )
        return step

    def create_initial_state(self, node: Node | None, site: Site) -> object:
        with convert_user_errors(self._file):
            hints = typing.get_type_hints(self.step)
            types = [hints.get(name) for name in inspect.signature(self.step).parameters]
            if len(types) != 2 or not dataclasses.is_dataclass(types[1]):
                raise InputError(
                    f"{self._file}:{self.step.__code__.co_firstlineno}: write the step as "
                    f"`def {self.step.__name__}(io: Io, state: MyState) -> None`, "
                    "where MyState is a dataclass"
                )
            state_type: Any = types[1]
            state = self.setup(node, site) if self.setup and node else create_zeroed(state_type)
        if not isinstance(state, state_type):
            raise InputError(
                f"{self._file}: setup must return a {state_type.__name__}, got "
                f"{type(state).__name__}"
            )
        state = copy.copy(state)
        fields = [field.name for field in dataclasses.fields(state)]
        for name, value in self._initial_values.items():
            if name not in fields:
                raise SettingError(
                    f"{self._key}.state.{name}",
                    f"{state_type.__name__} has no field {name}; its fields are "
                    f"{', '.join(fields)}",
                )
            object.__setattr__(state, name, value)
        return state


def load_custom_firmware(
    scenario: Scenario, node_specs: list[NodeSpec]
) -> dict[str, CustomFirmware]:
    """Return the custom firmware of each group that specifies one, by group key."""
    groups = {node_spec.key: node_spec for node_spec in node_specs}
    for key, node_spec in groups.items():
        if node_spec.group.state and node_spec.group.firmware is None:
            raise SettingError(
                f"{key}.state", 'state requires firmware = "file.py:step" in the same group'
            )
    return {
        key: CustomFirmware(scenario, group_spec)
        for key, group_spec in groups.items()
        if group_spec.group.firmware
    }
