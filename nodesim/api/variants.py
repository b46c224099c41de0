"""Variants of one scenario for several processors and number formats."""

import re
from collections.abc import Iterable, Mapping
from itertools import product
from typing import Any

from nodesim.errors import InputError
from nodesim.scenario import Scenario, load
from nodesim.target.board import SCHEDULING
from nodesim.world.processors import CORES

OptionValues = str | Iterable[str] | None  # a list, or one comma-separated string

_PROCESSOR_PATTERN = re.compile(r"(\w+)\s*(?:@\s*(\d+\.?\d*)\s*(?:mhz)?)?")
_NUMBER_FORMAT_PATTERN = re.compile(r"f64|f32|q([1-9]|[12][0-9]|30)")


def create_variants(
    scenario: Scenario, mcus: OptionValues, number_formats: OptionValues
) -> list[Scenario]:
    scenario = apply_export_scheduling(scenario)
    processors = [_parse_processor(text) for text in _split_values(mcus)] or [{}]
    formats = [_parse_number_format(text) for text in _split_values(number_formats)] or [{}]
    return [
        override_cpu(scenario, processor | number_format)
        for processor, number_format in product(processors, formats)
    ]


def apply_export_scheduling(scenario: Scenario) -> Scenario:
    """The scenario with the `cpu.scheduling` of exported C on every node."""
    return override_cpu(scenario, {"scheduling": SCHEDULING})


def list_cpu_settings(base: Scenario, variant: Scenario) -> list[str]:
    """The `KEY=VALUE` overrides that turn `base` into `variant`, a result of `override_cpu`."""
    settings = [
        f"cpu.{key}={value}" for key, value in variant.cpu if value != getattr(base.cpu, key)
    ]
    for index, (base_group, group) in enumerate(zip(base.nodes, variant.nodes, strict=True)):
        settings += [
            f"nodes.{index}.cpu.{key}={getattr(variant.cpu, key)}"
            for key, value in base_group.cpu or ()
            if value != getattr(group.cpu, key, None)
        ]
    return settings


def override_cpu(scenario: Scenario, cpu_overrides: Mapping[str, Any]) -> Scenario:
    """Return `scenario` with `cpu_overrides` applied to every node, replacing any group-level
    values.
    """
    overrides = {f"cpu.{key}": value for key, value in cpu_overrides.items()}
    for index, group in enumerate(scenario.nodes):
        group_overrides = group.cpu.model_dump(exclude_none=True) if group.cpu else {}
        overrides |= {
            f"nodes.{index}.cpu.{key}": None for key in cpu_overrides if key in group_overrides
        }
    return load(scenario, overrides)


def _split_values(values: OptionValues) -> list[str]:
    texts = [values] if isinstance(values, str) else values or ()
    parts = (part.strip().lower() for text in texts for part in text.split(","))
    return list(dict.fromkeys(filter(None, parts)))


def _parse_processor(text: str) -> dict[str, Any]:
    match = _PROCESSOR_PATTERN.fullmatch(text)
    if not match or match[1] not in CORES:
        raise InputError(
            f"--mcu {text}: choose from {', '.join(CORES)}, optionally with a clock in MHz, as in "
            "m4f@48."
        )
    return {"mcu": match[1]} | ({"clock_mhz": float(match[2])} if match[2] else {})


def _parse_number_format(text: str) -> dict[str, Any]:
    if not _NUMBER_FORMAT_PATTERN.fullmatch(text):
        raise InputError(f"--number-format {text}: choose f64, f32, or q1 to q30, as in q16.")
    return {"number_format": text}
