"""A scenario's physical deployment: its nodes, space, radio and trajectories."""

import numpy as np

from firmware_model.site import Role
from nodesim.scenario.node_table import NodeTable
from nodesim.scenario.schema import Scenario
from nodesim.world import streams
from nodesim.world.attack_schedule import build_attack_schedule
from nodesim.world.geometry import FloatArray, build_space
from nodesim.world.motion import build_trajectories, interpolate_position
from nodesim.world.processors import Processor
from nodesim.world.radios import build_radio_model

DEFAULT_TOLERANCE_PPM = 20.0


class Deployment:
    def __init__(self, scenario: Scenario) -> None:
        self.scenario = scenario
        self.node_table = NodeTable(scenario)
        self.node_specs = self.node_table.node_specs
        self.space = build_space(scenario.world, self.node_table)
        self.radio = build_radio_model(scenario.radio, scenario.channel)
        self.trajectories = build_trajectories(scenario, self.space, self.node_specs)
        cpu_by_group = {node_spec.key: node_spec.cpu for node_spec in self.node_specs}
        processors = {key: Processor.from_settings(cpu) for key, cpu in cpu_by_group.items()}
        self.processors = [processors[node_spec.key] for node_spec in self.node_specs]
        # Each anchor's declared position, which is the only position that firmware receives.
        self.declared_m = {
            address: self.get_start_position_m(address) + self.get_navigation_error_m(address)
            for address, node_spec in enumerate(self.node_specs)
            if node_spec.role == Role.ANCHOR
        }
        self.attack_schedules = [
            build_attack_schedule(scenario, self.node_table, index)
            for index in range(len(scenario.attacks))
        ]
        enabled = [schedule for schedule in self.attack_schedules if schedule.is_enabled]
        self.insiders = {node for each in enabled if each.is_insider for node in each.nodes}
        # The anchors that announce their position: mobile anchors and false-position attackers.
        attackers = {
            node for each in enabled if each.plugin.announces_position for node in each.nodes
        }
        self.position_announcers = {
            node for node in self.declared_m if self.node_specs[node].is_mobile or node in attackers
        }

    @property
    def tolerance_ppm(self) -> float:
        configured_ppm = self.scenario.clock.tolerance_ppm
        if configured_ppm is not None:
            return configured_ppm
        return 0.0 if self.radio.profile == "ideal" else DEFAULT_TOLERANCE_PPM

    def get_start_position_m(self, address: int) -> FloatArray:
        return interpolate_position(self.trajectories[address].advance_window(0.0, 0.0), 0.0)

    def get_navigation_error_m(self, address: int) -> FloatArray:
        error_m = np.zeros(3)
        if sigma_m := self.node_specs[address].group.position_error_m:
            for axis in range(self.space.dimensions):
                error_m[axis] = sigma_m * self.draw_normal(address, f"navigation {axis}")
        return error_m

    def get_clock_ppm(self, address: int) -> float:
        configured_ppm = self.node_specs[address].group.clock_ppm
        return (
            self.tolerance_ppm * self.draw_signed_uniform(address, "clock")
            if configured_ppm is None
            else configured_ppm
        )

    def get_warm_up_ppm(self, address: int) -> float:
        configured_ppm = self.node_specs[address].group.warm_up_ppm
        if configured_ppm is not None:
            return configured_ppm
        limit_ppm = self.scenario.clock.warm_up_ppm
        return limit_ppm and limit_ppm * self.draw_signed_uniform(address, "warm-up")

    def get_true_antenna_ticks(self, address: int) -> float:
        sigma_ticks = self.radio.antenna_delay_error_ticks
        error_ticks = sigma_ticks and sigma_ticks * self.draw_normal(address, "antenna")
        return self._get_nominal_antenna_ticks(address) + error_ticks

    def get_configured_antenna_ticks(self, address: int) -> int:
        candidates = (
            self.node_specs[address].group.configured_antenna_delay_ticks,
            self.radio.configured_antenna_delay_ticks,
            self._get_nominal_antenna_ticks(address),
        )
        return round(next(ticks for ticks in candidates if ticks is not None))

    def _get_nominal_antenna_ticks(self, address: int) -> float:
        configured_ticks = self.node_specs[address].group.antenna_delay_ticks
        return self.radio.antenna_delay_ticks if configured_ticks is None else configured_ticks

    def get_range_offset_m(self, address: int) -> float:
        node_spec, channel = self.node_specs[address], self.scenario.channel
        offset_m = channel.node_offsets_m.get(node_spec.id)
        if offset_m is None:
            sigma_m = channel.node_offset_sigma_m
            offset_m = sigma_m and sigma_m * self.draw_normal(address, "range offset")
        return node_spec.group.range_offset_m + offset_m

    def get_stream_key(self, address: int, purpose: str) -> int:
        return streams.derive_stream_key(self.scenario.seed, self.node_specs[address].id, purpose)

    def draw_normal(self, address: int, purpose: str) -> float:
        return streams.draw_normal(self.scenario.seed, self.node_specs[address].id, purpose)

    def draw_signed_uniform(self, address: int, purpose: str) -> float:
        """Draw uniformly from (-1, 1), on the stream for `address` and `purpose`."""
        return (
            2 * streams.draw_uniform(self.scenario.seed, self.node_specs[address].id, purpose) - 1
        )
