"""Expansion of a scenario's node groups into single nodes, ordered by address."""

import difflib
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from firmware_model.site import Role
from nodesim.datafiles import read_positions
from nodesim.errors import SettingError
from nodesim.scenario.schema import Scenario
from nodesim.scenario.schema.cpu import Cpu
from nodesim.scenario.schema.nodes import NodeGroup
from nodesim.schema_types import MAX_NODES


@dataclass(frozen=True)
class NodeSpec:
    id: str
    role: Role
    group: NodeGroup
    key: str  # dotted key of its group, for error messages
    position_m: tuple[float, ...] | None  # as specified in the scenario
    cpu: Cpu

    @property
    def is_mobile(self) -> bool:
        return self.group.mobility.kind != "static"


class NodeTable:
    """Assigns addresses in natural id order, so that the order of groups has no effect."""

    def __init__(self, scenario: Scenario) -> None:
        if sum(group.count or 1 for group in scenario.nodes) > MAX_NODES:
            raise SettingError("nodes", f"a scenario can have at most {MAX_NODES:,} nodes")
        node_specs = [
            node_spec
            for index, group in enumerate(scenario.nodes)
            for node_spec in _expand_group(scenario, group, f"nodes.{index}")
        ]
        if not 1 <= len(node_specs) <= MAX_NODES:
            raise SettingError("nodes", f"a scenario needs from 1 to {MAX_NODES:,} nodes")
        self.node_specs = sorted(
            node_specs, key=lambda node_spec: get_natural_sort_key(node_spec.id)
        )
        self._address_by_id: dict[str, int] = {}
        self._addresses_by_group: dict[str, list[int]] = defaultdict(list)
        for address, node_spec in enumerate(self.node_specs):
            first_address = self._address_by_id.setdefault(node_spec.id, address)
            if first_address != address:
                raise SettingError(
                    f"{node_spec.key}.id",
                    f"{self.node_specs[first_address].key} already has a node {node_spec.id!r}; "
                    "ids must be unique",
                )
            if node_spec.group.id is not None:
                self._addresses_by_group[node_spec.group.id].append(address)

    def __len__(self) -> int:
        return len(self.node_specs)

    def get_address(self, node_id: str, key: str) -> int:
        if node_id in self._address_by_id:
            return self._address_by_id[node_id]
        close_matches = difflib.get_close_matches(node_id, self._address_by_id, n=1, cutoff=0.5)
        first_ids = ", ".join(node_spec.id for node_spec in self.node_specs[:8])
        hint = (
            f"did you mean {close_matches[0]!r}?" if close_matches else f"the ids begin {first_ids}"
        )
        raise SettingError(key, f"there is no node {node_id!r}; {hint}")

    def resolve_addresses(self, names: Sequence[str], key: str) -> list[int]:
        """Return the sorted addresses of the ids in `names`.

        A group id expands to all of its nodes.
        """
        addresses: set[int] = set()
        for name in names:
            is_group = name in self._addresses_by_group and name not in self._address_by_id
            addresses.update(
                self._addresses_by_group[name] if is_group else [self.get_address(name, key)]
            )
        return sorted(addresses)


def get_natural_sort_key(node_id: str) -> tuple[list[str | int], str]:
    """Order ids by address: case-sensitive, with numbers by value, as in `A2, A10, T1, sink`."""
    parts = re.split(r"([0-9]+)", node_id)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], node_id


def _expand_group(scenario: Scenario, group: NodeGroup, key: str) -> Iterator[NodeSpec]:
    cpu_overrides = group.cpu.model_dump(exclude_none=True) if group.cpu else {}
    if "mcu" in cpu_overrides:
        # The scenario-wide clock applies to a different core.
        cpu_overrides.setdefault("clock_mhz", None)
    cpu = scenario.cpu.model_copy(update=cpu_overrides)
    for node_id, position_m in _get_group_positions(scenario, group, key).items():
        yield NodeSpec(node_id, Role[group.role.upper()], group, key, position_m, cpu)


def _get_group_positions(
    scenario: Scenario, group: NodeGroup, key: str
) -> dict[str, tuple[float, ...] | None]:
    if group.positions_file is not None:
        for conflicting_key in ("count", "position_m"):
            if getattr(group, conflicting_key) is not None:
                raise SettingError(
                    f"{key}.{conflicting_key}",
                    f"{conflicting_key} conflicts with positions_file; omit one",
                )
        return dict(read_positions(scenario.resolve_path(group.positions_file)))
    if group.id is None:
        raise SettingError(key, 'this group needs an id, such as id = "A", or a positions_file')
    position_m = None if group.position_m is None else tuple(group.position_m)
    if group.count is None:
        return {group.id: position_m}
    return {f"{group.id}{number}": position_m for number in range(1, group.count + 1)}
