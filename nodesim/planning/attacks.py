"""Validates each attack against the planned network, and collects its frame rules."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from firmware_model.stack.frame_specs import (
    EXCHANGE_STEPS,
    FrameSpec,
    index_frame_specs,
    select_frame_types,
)
from nodesim.attacks import ALL_FRAMES, Distribution, FrameRule
from nodesim.attacks.plugin import RadioSpec
from nodesim.errors import SettingError
from nodesim.planning.role_assignment import RoleAssignment
from nodesim.scenario.attack_loader import convert_plugin_errors
from nodesim.scenario.validation import find_closest_match
from nodesim.world.attack_schedule import AttackSchedule
from nodesim.world.deployment import Deployment
from nodesim.world.geometry import FloatArray

MAX_RULES = 1_000_000


class NetworkView:
    """Implements `nodesim.attacks.PlanningContext`."""

    def __init__(
        self,
        deployment: Deployment,
        assignment: RoleAssignment,
        frames: Iterable[FrameSpec],
        schedule: AttackSchedule,
    ) -> None:
        self._frame_specs = index_frame_specs(frames)
        self._deployment, self._assignment, self._schedule = deployment, assignment, schedule
        self.key, self.nodes = schedule.key, list(schedule.nodes)
        self.targets = schedule.targets and list(schedule.targets)
        self.dimensions = deployment.space.dimensions
        self.nominal_range_m = deployment.radio.nominal_range_m
        self.host, self.is_distributed = assignment.host, assignment.is_distributed

    def get_node_id(self, address: int) -> str:
        return self._deployment.node_specs[address].id

    def is_mobile(self, address: int) -> bool:
        return self._deployment.node_specs[address].is_mobile

    def is_anchor(self, address: int) -> bool:
        return address in self._deployment.declared_m

    def has_stack(self, address: int) -> bool:
        return address in self._assignment.stack_nodes

    def parse_point(self, point_m: Sequence[float], name: str) -> FloatArray:
        return self._deployment.space.parse_vector(tuple(point_m), f"{self.key}.{name}")

    def get_frame_codes(self, names: Sequence[str] | None) -> frozenset[int] | None:
        if names == ALL_FRAMES:
            return None
        specs = self._frame_specs.values()
        for index, name in enumerate(names or ()):
            if not select_frame_types(specs, [name]):
                valid_names = [spec.name for spec in specs]
                suggestion = find_closest_match(name, valid_names)
                raise SettingError(
                    f"{self.key}.frames.{index}",
                    f"there is no frame {name!r}; use {', '.join(valid_names)}."
                    + (f" Did you mean '{suggestion}'?" if suggestion else ""),
                )
        return frozenset(select_frame_types(specs, names or EXCHANGE_STEPS))


@dataclass(frozen=True)
class PlannedRule:
    rule: FrameRule
    frame_codes: frozenset[int] | None  # None means all
    false_offset_m: FloatArray | None


@dataclass(frozen=True)
class PlannedAttack:
    schedule: AttackSchedule
    attackers: list[int]  # empty for an outsider
    radio: RadioSpec | None  # with three coordinates
    rules: list[PlannedRule]


def plan_attacks(
    deployment: Deployment, assignment: RoleAssignment, frames: Sequence[FrameSpec]
) -> list[PlannedAttack]:
    """Check every attack, and return those that are enabled."""
    planned_attacks = []
    for schedule in deployment.attack_schedules:
        view = NetworkView(deployment, assignment, frames, schedule)
        with convert_plugin_errors(schedule.user_file):
            schedule.plugin.check_settings(view)
            if schedule.is_enabled:
                planned_attacks.append(_plan_attack(schedule, view, len(deployment.node_specs)))
    return planned_attacks


def collect_results[Item](
    results: Iterable[Item], item_type: type[Item], method: str
) -> list[Item]:
    """Return the `results` of a plugin's `method` as a list, after checking their type."""
    if not isinstance(results, Iterable):
        raise TypeError(
            f"{method} must yield {item_type.__name__} objects, but returned "
            f"{type(results).__name__}"
        )
    items = list(results)
    for item in items:
        if not isinstance(item, item_type):
            raise TypeError(
                f"{method} must yield {item_type.__name__} objects, got {type(item).__name__}"
            )
    return items


def _plan_attack(schedule: AttackSchedule, view: NetworkView, node_count: int) -> PlannedAttack:
    plugin = schedule.plugin
    rules = collect_results(plugin.create_rules(view), FrameRule, "create_rules")
    link_count = len(schedule.nodes) * len(schedule.targets or [None])
    if rules and link_count > MAX_RULES:
        raise SettingError(
            f"{schedule.key}.targets",
            f"nodes and targets select {link_count:,} links; the limit is {MAX_RULES:,}",
        )
    attackers = collect_results(plugin.get_attackers(view), int, "get_attackers")
    if not all(0 <= address < node_count for address in attackers):
        raise ValueError(f"get_attackers must return addresses from 0 to {node_count - 1}")
    if radio := plugin.get_radio(view):
        radio = radio._replace(position_m=view.parse_point(radio.position_m, "position_m").tolist())
    return PlannedAttack(schedule, attackers, radio, [_plan_rule(rule, view) for rule in rules])


def _plan_rule(rule: FrameRule, view: NetworkView) -> PlannedRule:
    if rule.distribution == Distribution.STEERING and not view.targets:
        raise SettingError(f"{view.key}.targets", "missing. A STEERING rule requires victims.")
    offset_m = rule.false_offset_m
    return PlannedRule(
        rule,
        view.get_frame_codes(rule.frames),
        None if offset_m is None else view.parse_point(offset_m, "false_offset_m"),
    )
