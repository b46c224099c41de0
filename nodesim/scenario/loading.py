"""Loading of a validated `Scenario` from a file or built-in name, with overrides."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from nodesim.errors import InputError, SettingError
from nodesim.scenario.builtin_scenarios import list_builtin_scenarios
from nodesim.scenario.bundle import SCENARIO_FILE, iter_file_references
from nodesim.scenario.calibration import merge_calibration
from nodesim.scenario.overrides import Overrides, apply_override, parse_overrides
from nodesim.scenario.parsing import parse_toml, read_text
from nodesim.scenario.schema import Scenario
from nodesim.scenario.source_locations import SourceMap
from nodesim.scenario.validation import find_closest_match, validate_model

MAX_NODES_FOR_DEFAULT_TDMA = 2000

ScenarioSource = Scenario | str | os.PathLike[str]


def load(
    source: ScenarioSource, overrides: Overrides | None = None, seed: int | None = None
) -> Scenario:
    """Load a TOML file, a run directory or a built-in scenario, or copy a loaded one.

    `overrides` maps dotted keys to values, as in `{"attacks.0.delay_ns": 30}`, or is a list of
    `KEY=VALUE` strings. Raises an InputError that lists every validation error.
    """
    override_values = parse_overrides(overrides) | ({} if seed is None else {"seed": seed})
    if isinstance(source, Scenario):
        if not override_values:
            return source
        data = source.model_dump(exclude_unset=True, exclude_none=True)
        return _build_scenario(data, override_values, source._source_map, source._directory)
    file = find_scenario_file(source)
    text = read_text(file)
    data = {"name": file.stem[:200]} | parse_toml(text, str(file))
    source_map = SourceMap(str(file), text)
    _check_file_format(data, source_map)
    return _build_scenario(data, override_values, source_map, file.absolute().parent)


def find_scenario_file(source: str | os.PathLike[str]) -> Path:
    """Resolve `source`, a path or a built-in name, to a file. An existing file takes precedence."""
    path, builtin_paths = Path(source), list_builtin_scenarios()
    if str(source) in builtin_paths and not path.is_file():
        return builtin_paths[str(source)]
    if path.is_dir():
        return path / SCENARIO_FILE
    if path.exists():
        return path
    suggestion = find_closest_match(str(source), [*builtin_paths, *map(str, Path().glob("*.toml"))])
    hint = (
        f"Did you mean {suggestion}?"
        if suggestion
        else "`nodesim scenarios` lists the bundled ones."
    )
    raise InputError(f"{source}: no such file or bundled scenario. {hint}")


@contextmanager
def locate_setting_errors(scenario: Scenario) -> Iterator[None]:
    """Convert a SettingError into an InputError with the file and line of its key in `scenario`."""
    try:
        yield
    except SettingError as error:
        raise InputError(scenario._source_map.format_error(error.key, error.reason)) from None


def _check_file_format(data: dict[str, Any], source_map: SourceMap) -> None:
    """Reject a newer format or a replay file with one error, instead of one per unknown key."""
    version, max_version = data.get("format"), Scenario.model_fields["format"].default
    if type(version) is int and version > max_version:
        reason = f"this scenario has format {version}, and this nodesim reads format {max_version}."
        raise InputError(source_map.format_error("format", f"{reason} Upgrade nodesim to open it."))
    if "replay" in data and "nodes" not in data:
        raise InputError(f"{source_map.file}: describes a replay. Repeat it with `nodesim replay`.")


def _build_scenario(
    data: dict[str, Any], override_values: dict[str, Any], source_map: SourceMap, directory: Path
) -> Scenario:
    errors, overridden_keys = [], list(source_map.overridden_keys)
    for key, value in override_values.items():
        try:
            overridden_keys.append(apply_override(data, key, value))
        except SettingError as error:
            overridden_keys.append(key)
            errors.append(error)
    source_map = replace(source_map, overridden_keys=tuple(overridden_keys))
    if any(file.parent == directory for file in list_builtin_scenarios().values()):
        # A user's own file takes precedence over a bundled example of the same name.
        for reference in iter_file_references(data):
            if reference.key in overridden_keys and Path(reference.name).is_file():
                reference.set_path(str(Path(reference.name).absolute()))
    merge_calibration(data, directory)
    errors += [
        SettingError(
            reference.key,
            f"there is no file {directory / reference.name}. Paths are relative to the scenario.",
        )
        for reference in iter_file_references(data)
        if not (directory / reference.name).is_file()
    ]
    scenario = _apply_default_mac(validate_model(Scenario, data, source_map, errors))
    scenario._directory, scenario._source_map = directory, source_map
    return scenario


def _apply_default_mac(scenario: Scenario) -> Scenario:
    """Default `mac.kind` to ALOHA for large networks, where a TDMA round would last many
    seconds.
    """
    is_large = sum(group.count or 1 for group in scenario.nodes) > MAX_NODES_FOR_DEFAULT_TDMA
    if "kind" in scenario.mac.model_fields_set or not is_large:
        return scenario
    mac = scenario.mac.model_copy(update={"kind": "aloha"})
    mac.model_fields_set.discard("kind")  # so that a copy with fewer nodes re-evaluates the default
    return scenario.model_copy(update={"mac": mac})
