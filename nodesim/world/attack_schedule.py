"""Loads the scenario's attacks, selects their nodes and computes their schedules."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from firmware_model.units import NEVER_PS, ps_from_s
from nodesim.attacks import AttackPlugin, Labelling
from nodesim.errors import SettingError
from nodesim.scenario.attack_loader import convert_plugin_errors, load_attack
from nodesim.scenario.node_table import NodeTable
from nodesim.scenario.schema import Scenario
from nodesim.world import streams
from nodesim.world.geometry import IndexArray

MAX_INTERVALS = 1_000_000


@dataclass(frozen=True)
class AttackSchedule:
    index: int
    plugin: AttackPlugin
    user_file: Path | None  # None for a bundled attack
    nodes: list[int]
    targets: list[int] | None  # None means all
    is_enabled: bool  # it has nodes and a nonzero magnitude
    is_insider: bool
    labelling: Labelling
    probability: float
    start_ps: int
    end_ps: int
    on_ps: int
    cycle_ps: int  # 0 means continuous
    ramp_ps: int

    @property
    def key(self) -> str:
        return f"attacks.{self.index}"

    def get_strength(self, time_ps: int) -> float:
        """Return the attack's strength at `time_ps`, from 0 (inactive) to 1."""
        elapsed_ps = time_ps - self.start_ps
        is_paused = self.cycle_ps and elapsed_ps % self.cycle_ps >= self.on_ps
        if is_paused or not self.start_ps <= time_ps < self.end_ps:
            return 0.0
        return min((elapsed_ps + 1) / (self.ramp_ps + 1), 1.0)

    def compute_intervals_ps(self, run_end_ps: int) -> IndexArray:
        """Return the active intervals before `run_end_ps`, as rows of start and end."""
        if not self.cycle_ps:
            return np.array([[self.start_ps, self.end_ps]])
        starts_ps = np.arange(self.start_ps, min(self.end_ps, run_end_ps), self.cycle_ps)
        return np.column_stack([starts_ps, np.minimum(starts_ps + self.on_ps, self.end_ps)])


def build_attack_schedule(scenario: Scenario, node_table: NodeTable, index: int) -> AttackSchedule:
    plugin, user_file = load_attack(scenario, index)
    key = f"attacks.{index}"
    with convert_plugin_errors(user_file):
        nodes = _select_nodes(plugin, node_table, scenario.seed, key)
        target_ids, probability = plugin.get_target_ids(), float(plugin.get_probability())
        on_ps, off_ps = map(ps_from_s, plugin.get_cycle_s())
        schedule = AttackSchedule(
            index=index,
            plugin=plugin,
            user_file=user_file,
            nodes=nodes,
            targets=None
            if target_ids is None
            else node_table.resolve_addresses(target_ids, f"{key}.{plugin.targets_key}"),
            is_enabled=bool(nodes and probability and plugin.has_effect()),
            is_insider=plugin.is_insider(),
            labelling=Labelling(plugin.labelling),
            probability=probability,
            start_ps=ps_from_s(plugin.start_s),
            end_ps=NEVER_PS if plugin.end_s is None else ps_from_s(plugin.end_s),
            on_ps=on_ps,
            cycle_ps=on_ps + off_ps,
            ramp_ps=ps_from_s(plugin.get_ramp_s()),
        )
    _check_intervals(schedule, ps_from_s(scenario.duration_s))
    return schedule


def _select_nodes(plugin: AttackPlugin, node_table: NodeTable, seed: int, key: str) -> list[int]:
    nodes = (
        node_table.resolve_addresses(plugin.nodes, f"{key}.nodes")
        if plugin.nodes
        else range(len(node_table))
    )
    # Every attack uses the same order, so a larger `share` selects a superset of a smaller one.
    shuffled = sorted(
        nodes,
        key=lambda address: streams.draw_uniform(
            seed, node_table.node_specs[address].id, "attacker"
        ),
    )
    return sorted(shuffled[: int(plugin.share * len(shuffled) + 0.5)])


def _check_intervals(schedule: AttackSchedule, run_end_ps: int) -> None:
    plugin, key = schedule.plugin, schedule.key
    if schedule.end_ps <= schedule.start_ps:
        raise SettingError(
            f"{key}.end_s", f"end_s={plugin.end_s} must be later than start_s={plugin.start_s}"
        )
    duration_ps = min(schedule.end_ps, run_end_ps) - schedule.start_ps
    label_count = len(schedule.nodes) if schedule.is_insider else 1
    if schedule.on_ps and duration_ps // schedule.cycle_ps * label_count > MAX_INTERVALS:
        raise SettingError(
            f"{key}.on_s",
            f"on_s and off_s give {duration_ps // schedule.cycle_ps * label_count:,} attack "
            f"intervals; the limit is {MAX_INTERVALS:,}. Increase either.",
        )
