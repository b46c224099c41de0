"""The engine's implementation of `nodesim.attacks.AttackContext`."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import simpy

from firmware_model.defences.authentication import compute_frame_tag
from firmware_model.stack.settings import ReportSettings
from nodesim.attacks.context import InterceptedFrame, ProcessGenerator
from nodesim.engine.control import Controller, NodeHandle
from nodesim.engine.kernel.state.trace import TableId
from nodesim.errors import SettingError
from nodesim.planning import Plan
from nodesim.planning.attacks import NetworkView
from nodesim.planning.defences import get_trailer_sizes
from nodesim.planning.stack_settings import build_report_settings
from nodesim.scenario.module_loader import convert_user_errors, load_module
from nodesim.trace.tables import RECORD_FRAME_TYPE
from nodesim.world import streams
from nodesim.world.attack_schedule import AttackSchedule
from nodesim.world.geometry import FloatArray


class EngineContext(NetworkView):
    def __init__(
        self,
        simulation: object,
        plan: Plan,
        controller: Controller,
        schedule: AttackSchedule,
        script_modules: dict[Path, ModuleType],
    ) -> None:
        super().__init__(plan.deployment, plan.assignment, plan.ranging.frames, schedule)
        self.simulation, self.site, self.round_ps = simulation, plan.site, plan.schedule.round_ps
        self.max_frame_bytes = plan.deployment.radio.max_length
        self.trailer_bytes = plan.network.timing.trailer_bytes
        self.record_format = plan.link_timing.record_format
        self._plan, self._controller, self._script_modules = plan, controller, script_modules
        self._env, self._tables = controller.env, controller.driver.tables
        self._counter_bytes, self._tag_bytes = get_trailer_sizes(plan.deployment.scenario.defences)

    @property
    def now_ps(self) -> int:
        return int(self._env.now)

    def create_timeout(self, delay_ps: int) -> simpy.Timeout:
        return self._env.timeout(delay_ps)

    def create_rng(self, address: int) -> np.random.Generator:
        seed = self._deployment.scenario.seed
        return streams.create_rng(seed, self.get_node_id(address), self.key)

    def get_node(self, address: int) -> NodeHandle:
        return self._controller.get_node(self.get_node_id(address))

    def get_position_m(self, address: int) -> FloatArray:
        return self._controller.mobility.get_position_m(address, self.now_ps)

    def get_clock_ppm(self, address: int) -> float:
        return 1e6 * float(self._tables["nodes"]["oscillator"]["frequency_error"][address])

    def get_report_settings(self, address: int) -> ReportSettings:
        return build_report_settings(self._plan, address)

    def compute_airtime_ps(self, length_bytes: int) -> int:
        return self._deployment.radio.compute_airtime_ps(length_bytes)

    def get_strength(self, time_ps: int) -> float:
        return self._schedule.get_strength(time_ps)

    def start_process(self, generator: ProcessGenerator) -> simpy.Process:
        file = self._schedule.user_file
        process = self._env.process(
            _run_until_interrupted(generator) if file is None else _run_user_code(generator, file)
        )
        self._controller.attack_by_process[process] = self._schedule.index
        return process

    def load_script(self, reference: str, name: str) -> Callable[..., ProcessGenerator]:
        scenario, (file_name, _, function_name) = (
            self._deployment.scenario,
            reference.rpartition(":"),
        )
        file = scenario.resolve_path(file_name).resolve()
        if file not in self._script_modules:
            self._script_modules[file] = load_module(file, scenario.resolve_path(""))
        with convert_user_errors(file):
            script = getattr(self._script_modules[file], function_name, None)
        if not inspect.isgeneratorfunction(script):
            raise SettingError(
                f"{self.key}.{name}",
                f"{file.name} must define `def {function_name}(simulation, node)` as a generator "
                "of SimPy events",
            )

        def call_script(*arguments: Any, **options: Any) -> ProcessGenerator:
            with convert_user_errors(file):
                return _run_user_code(script(*arguments, **options), file)

        return call_script

    def intercept_frames(
        self, address: int, callback: Callable[[InterceptedFrame], None]
    ) -> ProcessGenerator:
        node = self.get_node(address)
        while True:
            frame = yield node.transmission()
            if self._schedule.get_strength(frame.time_ps):
                callback(frame)

    def strip_trailer(self, frame: InterceptedFrame) -> bytearray:
        return bytearray(frame.data[: len(frame.data) - self._counter_bytes - self._tag_bytes])

    def rewrite_and_sign(self, signer: int, frame: InterceptedFrame, contents: bytearray) -> None:
        if frame.frame_type not in self._frame_specs:  # it has no trailer
            frame.rewrite(frame.data)
            return
        data = contents + frame.data[len(self.strip_trailer(frame)) :][: self._counter_bytes]
        if self._tag_bytes:
            data += compute_frame_tag(signer, data, len(data)).to_bytes(self._tag_bytes, "little")
        frame.rewrite(bytes(data))

    def inject_frame(
        self, data: bytes, position_m: FloatArray, clock_ppm: float, max_range_m: float
    ) -> None:
        point_m = list(position_m[: self.dimensions])
        self._controller.inject_frame(data, point_m, clock_ppm, max_range_m)

    def label_range(self, reporter: int, neighbour: int, time_ps: int) -> None:
        row = [self._schedule.index, reporter, neighbour, time_ps, RECORD_FRAME_TYPE, 0]
        self._controller.driver.add_row(TableId.TAMPERING, row)

    def shift_announced_positions(self, shift_m: FloatArray) -> None:
        self._tables["nodes"]["navigation_offset_m"][self._schedule.nodes] += shift_m

    def set_false_position(
        self, point_m: FloatArray, velocity_m_per_ps: FloatArray | float
    ) -> None:
        rules = self._tables["rules"]
        targets, is_own_rule = rules["target"], rules["attack"] == self._schedule.index
        targets["is_relative"][is_own_rule] = False
        targets["time_ps"][is_own_rule] = self.now_ps
        targets["point_m"][is_own_rule] = point_m
        targets["velocity_m_per_ps"][is_own_rule] = velocity_m_per_ps


def _run_until_interrupted(generator: ProcessGenerator) -> ProcessGenerator:
    with suppress(simpy.Interrupt):
        yield from generator


def _run_user_code(generator: ProcessGenerator, file: Path) -> ProcessGenerator:
    """Like `yield from generator`, but an invalid yield raises at the user's line."""
    with convert_user_errors(file), suppress(simpy.Interrupt, StopIteration):
        event = next(generator)
        while True:
            try:
                if not isinstance(event, simpy.Event):
                    raise TypeError(f"a process must yield SimPy events, got {event!r}")
                value = yield event
            except Exception as error:
                event = generator.throw(error)
            else:
                event = generator.send(value)
