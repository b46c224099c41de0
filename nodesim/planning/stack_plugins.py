"""Loads the ranging and MAC plugins, calls them, and validates what they return."""

import dataclasses
import inspect
import math
from collections.abc import Callable, Mapping
from itertools import pairwise
from pathlib import Path
from typing import Any, get_protocol_members

import numpy as np

from firmware_model.plugins.mac import (
    MacPlugin,
    NetworkSchedule,
    RoundDemand,
    SlotAllocation,
    SlotSpan,
)
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan, RangingPlugin, RangingProtocol
from firmware_model.stack.frame_specs import FrameSpec, index_frame_specs
from firmware_model.stack.frames import BODY_AT, FrameType
from firmware_model.stack.link import MacProtocol
from firmware_model.stack.schedule import SlotType
from nodesim.errors import SettingError
from nodesim.scenario import registry
from nodesim.scenario.module_loader import convert_user_errors
from nodesim.scenario.plugin_loader import is_user_plugin, load_plugin, parse_options
from nodesim.scenario.schema import Scenario

RANGING_KEY = "ranging.protocol"
MAC_KEY = "mac.kind"
RESERVED_FRAME_NAMES = ("beacon", "report", "ack", "message", "record")


class _LoadedPlugin[Plugin: (RangingPlugin, MacPlugin)]:
    def __init__(
        self,
        plugin_type: type[Plugin],
        bundled: Mapping[str, str],
        key: str,
        name: str,
        options: Mapping[str, Any] | None,
        directory: Path,
    ) -> None:
        self._key, self._name = key, name
        self._file = directory / name.rpartition(":")[0] if is_user_plugin(name) else None
        self._plugin: Plugin = load_plugin(bundled, name, key, directory)
        self._require_condition(
            isinstance(self._plugin, plugin_type),
            f"it must be a {plugin_type.__name__}, got {type(self._plugin).__name__}",
        )
        options_type = self._plugin.options_type
        self._require_condition(
            dataclasses.is_dataclass(options_type), "options_type must be a dataclass"
        )
        with convert_user_errors(self._file or Path(name)):
            options_key = f"{key.partition('.')[0]}.options"
            self._options: object = parse_options(options_type, options, options_key)

    def _require_condition(self, condition: object, reason: str) -> None:
        if not condition:
            raise SettingError(self._key, f"{self._name}: {reason}")

    def _call_function(self, function: Callable[..., Any], *arguments: object) -> Any:
        if self._file is not None:
            with convert_user_errors(self._file):
                return function(*arguments, self._options)
        try:
            return function(*arguments, self._options)
        except ValueError as error:
            raise SettingError(self._key, str(error)) from None

    def _check_result[Result](
        self,
        result: Result,
        result_type: type[Result],
        function_name: str,
        validate: Callable[[Result], None],
    ) -> Result:
        self._require_condition(
            isinstance(result, result_type),
            f"{function_name} must return a {result_type.__name__}, got {type(result).__name__}",
        )
        if self._file is not None:  # tests cover the bundled plugins, whose results can be large
            with convert_user_errors(self._file):  # a field may have any type
                validate(result)
        return result

    def _check_firmware(self, state: object, protocol: type, function_name: str) -> None:
        class_name = type(state).__name__
        self._require_condition(
            dataclasses.is_dataclass(state) and not isinstance(state, type),
            f"{function_name} must return a dataclass instance, got {class_name}",
        )
        for method in sorted(get_protocol_members(protocol)):
            is_method = inspect.ismethod(getattr(state, method, None))
            self._require_condition(is_method, f"{class_name} needs the method {method}")


class LoadedRanging(_LoadedPlugin[RangingPlugin]):
    def __init__(self, scenario: Scenario) -> None:
        ranging, directory = scenario.ranging, scenario.resolve_path("")
        super().__init__(
            RangingPlugin,
            registry.RANGING_PROTOCOLS,
            RANGING_KEY,
            ranging.protocol,
            ranging.options,
            directory,
        )

    def plan_ranging(self, network: NetworkSpec) -> RangingPlan:
        return self._check_result(
            self._call_function(self._plugin.plan_ranging, network),
            RangingPlan,
            "plan_ranging",
            lambda plan: self._validate_plan(network, plan),
        )

    def create_protocol(self, network: NetworkSpec, plan: RangingPlan) -> RangingProtocol:
        protocol: RangingProtocol = self._call_function(self._plugin.create_protocol, network, plan)
        if self._file is not None:
            self._check_firmware(protocol, RangingProtocol, "create_protocol")
        return protocol

    def _validate_plan(self, network: NetworkSpec, plan: RangingPlan) -> None:
        for frame in plan.frames:
            self._require_condition(isinstance(frame, FrameSpec), f"{frame!r} is not a FrameSpec")
            self._validate_frame(network, frame)
        specs = index_frame_specs(plan.frames)
        self._require_condition(
            all(specs[frame.code] == frame for frame in plan.frames)
            and len({frame.name for frame in plan.frames}) == len(set(plan.frames)),
            "the frames must have distinct codes and names",
        )
        self._require_condition(any(frame.steps for frame in plan.frames), "no frame has `steps`")
        self._require_condition(
            isinstance(plan.span, SlotSpan) and plan.span.channel_ps > 0,
            f"span must be a SlotSpan with a positive channel_ps, got {plan.span!r}",
        )
        counts = plan.slot_counts
        self._require_condition(
            isinstance(counts, np.ndarray)
            and counts.dtype.kind == "i"
            and counts.shape == (len(network.roles),)
            and counts.min() >= 0,
            f"slot_counts must be an array of {len(network.roles)} non-negative integers",
        )
        self._require_condition(0 <= plan.sigma_m < math.inf, f"sigma_m is {plan.sigma_m}")
        self._require_condition(
            plan.ranges_per_slot is None or plan.ranges_per_slot > 0,
            "ranges_per_slot must be positive or None",
        )
        has_local_estimators = network.host is None and network.estimating_nodes
        needs_results = network.is_distributed or (has_local_estimators and plan.responder_computes)
        self._require_condition(
            plan.shares_results or not needs_results,
            "the estimator needs ranges that the other end computes, but shares_results is False",
        )

    def _validate_frame(self, network: NetworkSpec, frame: FrameSpec) -> None:
        timing = network.timing
        self._require_condition(
            not FrameType.BEACON <= frame.code < FrameType.USER,
            f"frame {frame.name} has the reserved code {frame.code:#04x}; start at FrameType.USER",
        )
        self._require_condition(
            frame.name not in RESERVED_FRAME_NAMES, f"the name {frame.name} is reserved"
        )
        self._require_condition(
            BODY_AT <= frame.length <= timing.max_length,
            f"frame {frame.name} has length {frame.length}; it must be from {BODY_AT} to "
            f"{timing.max_length} bytes",
        )
        for offset in (frame.tx_timestamp_offset, frame.previous_tx_timestamp_offset):
            self._require_condition(
                offset is None or BODY_AT <= offset <= frame.length - timing.timestamp_bytes,
                f"the timestamp at offset {offset} is outside the payload of frame {frame.name}",
            )


class LoadedMac(_LoadedPlugin[MacPlugin]):
    def __init__(self, scenario: Scenario) -> None:
        mac, directory = scenario.mac, scenario.resolve_path("")
        super().__init__(MacPlugin, registry.MACS, MAC_KEY, mac.kind, mac.options, directory)

    def build_schedule(self, network: NetworkSpec, demand: RoundDemand) -> NetworkSchedule:
        return self._check_result(
            self._call_function(self._plugin.build_schedule, network, demand),
            NetworkSchedule,
            "build_schedule",
            lambda schedule: self._validate_schedule(network, schedule),
        )

    def create_mac(self, network: NetworkSpec, schedule: NetworkSchedule) -> MacProtocol:
        mac: MacProtocol = self._call_function(self._plugin.create_mac, network, schedule)
        if self._file is not None:
            self._check_firmware(mac, MacProtocol, "create_mac")
        return mac

    def _validate_schedule(self, network: NetworkSpec, schedule: NetworkSchedule) -> None:
        self._require_condition(
            schedule.round_ps > 0 and schedule.round_ps % network.period_ps == 0,
            f"round_ps is {schedule.round_ps}; it must be a multiple of network.period_ps",
        )
        self._require_condition(
            0 <= schedule.end_ps <= schedule.round_ps and 0 <= schedule.used_ps < math.inf,
            f"end_ps is {schedule.end_ps}; it must be from 0 to round_ps, {schedule.round_ps}",
        )
        self._require_condition(
            set(schedule.timetables) == set(network.stack_nodes),
            "timetables must have one entry for each address in network.stack_nodes",
        )
        for address, timetable in schedule.timetables.items():
            for slot in timetable:
                self._require_condition(
                    isinstance(slot, SlotAllocation)
                    and slot.slot_type in range(SlotType.END_OF_ROUND)
                    and slot.random_window_ps >= 0
                    and slot.slot_count >= 1,
                    f"the timetable of address {address} has the invalid slot {slot!r}",
                )
            offsets_ps = [0, *(slot.offset_ps for slot in timetable), schedule.end_ps]
            self._require_condition(
                all(earlier <= later for earlier, later in pairwise(offsets_ps)),
                f"the slots of address {address} must be in time order, from 0 to end_ps",
            )
