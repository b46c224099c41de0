"""The API through which a user's SimPy process observes and modifies a run; not for firmware."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import simpy

from firmware_model.compiler import get_dtype
from firmware_model.hal import UNLIMITED_FLOPS
from firmware_model.stack.frames import BODY_AT, DESTINATION_OFFSET, TYPE_AT, get_uint16
from firmware_model.units import NEVER_PS
from nodesim.attacks import EffectKind
from nodesim.engine.environment import KernelEnvironment
from nodesim.engine.kernel.attacks import ALL_FRAME_TYPES
from nodesim.engine.kernel.state import NO_INDEX
from nodesim.engine.kernel.state.attacks import Rule
from nodesim.engine.kernel.state.control import Command, StopReason
from nodesim.engine.kernel_driver import KernelDriver
from nodesim.engine.mobility import Mobility
from nodesim.engine.node_images import NodeImages
from nodesim.engine.power import PowerManager
from nodesim.errors import InputError
from nodesim.trace.tables import PUBLISHED_TABLES, TABLES
from nodesim.world.deployment import Deployment

USER_ATTACK_INDEX = -1  # the attack index recorded for changes made by a user's process
MAX_CLOCK_PPM = 500
MAX_DELAY_NS = 1e12
RULE_DTYPE = get_dtype(Rule)


def allocate_rules(count: int) -> np.ndarray:
    return np.zeros(count, RULE_DTYPE)


@dataclass(frozen=True)
class Frame:
    data: bytes  # from the header up to the FCS
    sender: str | None  # the true sender; None for an injected frame
    destination: str | None  # None for a broadcast or an unassigned address
    time_ps: int

    @property
    def frame_type(self) -> int:
        return self.data[TYPE_AT] if len(self.data) >= BODY_AT else 0


@dataclass(frozen=True)
class Reception(Frame):
    """A frame that a node's firmware has just received and handled."""

    rx_stamp: int
    offset_ppm: float


@dataclass(frozen=True)
class Transmission(Frame):
    """A frame whose preamble is about to start. It is mutable until the process next yields."""

    _controller: Controller = field(repr=False)

    def delay(self, delay_ns: float, receiver: str | None = None) -> None:
        """Delay the frame by `delay_ns` at `receiver`, or at all receivers if that is None."""
        if not 0 <= delay_ns <= MAX_DELAY_NS:
            raise InputError(f"delay: delay_ns={delay_ns} must be from 0 to {MAX_DELAY_NS:g} ns")
        if delay_ns:
            self._controller.tamper_frame(self, receiver, EffectKind.DELAY, delay_ns * 1000)

    def drop(self, receiver: str | None = None) -> None:
        self._controller.tamper_frame(self, receiver, EffectKind.DROP)

    def rewrite(self, data: bytes) -> None:
        """Replace the frame's contents with `data`."""
        self._controller.rewrite_frame(self, data)


class Controller:
    def __init__(
        self,
        deployment: Deployment,
        driver: KernelDriver,
        images: NodeImages,
        env: KernelEnvironment,
        mobility: Mobility,
        power: PowerManager,
    ) -> None:
        self.deployment, self.driver, self.images = deployment, driver, images
        self.env, self.mobility, self.power = env, mobility, power
        self._pending_events: dict[tuple[str, int], simpy.Event] = {}
        self._mutable_frame: Transmission | None = None
        driver.bind_table("user_rules", allocate_rules(0))
        self.attack_by_process: WeakKeyDictionary[simpy.Process, int] = WeakKeyDictionary()
        self.rules_per_arrival = 0  # maximum applied by the scenario's attacks

    def get_node(self, node_id: str) -> NodeHandle:
        return NodeHandle(self, node_id, self.deployment.node_table.get_address(node_id, "node"))

    def watch_node(self, flag: str, address: int) -> simpy.Event:
        self.driver.tables["nodes"][flag][address] = True
        if (flag, address) not in self._pending_events:
            self._pending_events[flag, address] = self.env.event()
        return self._pending_events[flag, address]

    def discard_events(self) -> None:
        for event in self._pending_events.values():
            event.callbacks = []
        self._mutable_frame = None

    def notify_watchers(self, stop_reasons: int) -> None:
        """Pass the frame at which the kernel stopped to the processes waiting for it."""
        state, node_specs = self.driver.state, self.deployment.node_specs
        frame_index = self.driver.control.frame_index
        data = self.driver.get_frame_bytes(frame_index)
        sender = int(self.driver.tables["frames"]["sender"][frame_index])
        ids = [
            node_specs[address].id if address < len(node_specs) else None
            for address in (sender, get_uint16(bytearray(data), DESTINATION_OFFSET))
        ]
        frame_fields = (data, ids[0], ids[1], state.now_ps)
        frame: Frame
        if stop_reasons & StopReason.RECEIVED:
            flag, address = "watch_receptions", self.driver.control.operand
            io = self.images.blocks[address].args[0]
            frame = Reception(*frame_fields, io.rx_stamp, io.rx_offset_ppt * 1e-6)
        else:
            flag, address = "watch_transmissions", sender
            frame = self._mutable_frame = Transmission(*frame_fields, self)
            self._mutable_frame_index: int = frame_index
        self.driver.tables["nodes"][flag][address] = False
        self._pending_events.pop((flag, address)).succeed(frame)

    def tamper_frame(
        self, frame: Transmission, receiver: str | None, effect: EffectKind, magnitude: float = 0.0
    ) -> None:
        if frame is not self._mutable_frame or frame.time_ps != self.env.now:
            raise InputError(
                "this frame has already been sent; modify a transmission before the next yield"
            )
        address = (
            NO_INDEX
            if receiver is None
            else self.deployment.node_table.get_address(receiver, "receiver")
        )
        existing_rules = self.driver.tables["user_rules"][
            : self.driver.state.attacks.user_rule_count
        ]
        rules = allocate_rules(len(existing_rules) + 1)
        rules[:-1] = existing_rules
        self._set_user_rules(self._fill_last_rule(rules, effect, address, magnitude))

    def _fill_last_rule(
        self, rules: np.ndarray, effect: EffectKind, receiver: int, magnitude: float
    ) -> np.ndarray:
        rule, process = rules[-1], self.env.active_process
        rule["attack"] = (
            self.attack_by_process.get(process, USER_ATTACK_INDEX) if process else USER_ATTACK_INDEX
        )
        rule["effect"], rule["peer"], rule["magnitude"] = effect, receiver, magnitude
        rule["frame_types"], rule["probability"], rule["end_ps"] = ALL_FRAME_TYPES, 1.0, NEVER_PS
        return rules

    def _set_user_rules(self, rules: np.ndarray) -> None:
        driver = self.driver
        driver.state.attacks.user_rule_count = len(driver.bind_table("user_rules", rules))
        max_rows = (len(rules) + self.rules_per_arrival) * len(driver.tables["nodes"])
        driver.reserve_rows(max_rows * len(TABLES["tampering"]))

    def rewrite_frame(self, frame: Transmission, data: bytes) -> None:
        self._check_length(data, "rewrite")
        self.tamper_frame(frame, None, EffectKind.LABEL)
        object.__setattr__(frame, "data", bytes(data))  # other processes share this object
        frame_buffer = self.driver.tables["frames"][self._mutable_frame_index]
        frame_buffer["length"], frame_buffer["destination"] = (
            len(data),
            get_uint16(bytearray(data), DESTINATION_OFFSET),
        )
        start = self._mutable_frame_index * self.deployment.radio.max_length
        self.driver.tables["frame_bytes"][start : start + len(data)] = bytearray(data)

    def _check_length(self, data: bytes, action: str) -> None:
        if not TYPE_AT <= len(data) <= self.deployment.radio.max_length:
            raise InputError(
                f"{action}: the frame length must be from {TYPE_AT} to "
                f"{self.deployment.radio.max_length} bytes, got {len(data)}"
            )

    def inject_frame(
        self,
        data: bytes,
        position_m: Sequence[float],
        clock_ppm: float,
        max_range_m: float = math.inf,
    ) -> None:
        self._check_length(data, "inject")
        self.mobility.set_injector_position(
            self.parse_position(position_m), int(self.env.now), max_range_m
        )
        self.driver.tables["nodes"]["oscillator"]["frequency_error"][-1] = _to_frequency_error(
            clock_ppm
        )
        self.driver.bind_table("injected", np.frombuffer(bytes(data), np.uint8))
        saved_rules = self.driver.tables["user_rules"][: self.driver.state.attacks.user_rule_count]
        self._set_user_rules(
            self._fill_last_rule(allocate_rules(1), EffectKind.LABEL, NO_INDEX, 0.0)
        )
        self.env.execute_command(Command.INJECT)
        self._set_user_rules(saved_rules)

    def parse_position(self, position_m: Sequence[float]) -> np.ndarray:
        point_m = self.deployment.space.parse_vector(tuple(position_m), "position_m")
        if not np.isfinite(point_m).all():
            raise InputError(f"position_m={position_m} must have finite coordinates")
        return point_m


@dataclass(frozen=True)
class NodeHandle:
    _controller: Controller = field(repr=False)
    id: str
    address: int

    def reception(self) -> simpy.Event:
        """Return an event whose value is this node's next `Reception`."""
        return self._controller.watch_node("watch_receptions", self.address)

    def transmission(self) -> simpy.Event:
        """Return an event whose value is this node's next `Transmission`."""
        return self._controller.watch_node("watch_transmissions", self.address)

    @property
    def state(self) -> Any:
        """A live view of the firmware's state, which can be read and written."""
        return self._controller.images.blocks[self.address].args[1]

    @property
    def position_m(self) -> tuple[float, ...]:
        controller = self._controller
        point_m = controller.mobility.get_position_m(self.address, int(controller.env.now))
        return tuple(point_m[: controller.deployment.space.dimensions].tolist())

    def move_to(self, position_m: Sequence[float], speed_mps: float = math.inf) -> None:
        """Move in a straight line to `position_m` at `speed_mps` (default: instantly), then
        stop.
        """
        if not speed_mps > 0:
            raise InputError(f"move_to: speed_mps={speed_mps} must be positive")
        controller = self._controller
        target_m = controller.parse_position(position_m)
        controller.mobility.redirect_node(
            self.address, int(controller.env.now), target_m, speed_mps
        )

    def set_clock_ppm(self, clock_ppm: float) -> None:
        control = self._controller.driver.control
        control.operand, control.argument = self.address, _to_frequency_error(clock_ppm)
        self._controller.env.execute_command(Command.SET_CLOCK_ERROR)

    def set_flop_budget(self, flops: int | None) -> None:
        """Set the FLOP budget per period to `flops`. None means unlimited."""
        if flops is not None and not 0 <= flops < UNLIMITED_FLOPS:
            raise InputError(
                f"set_flop_budget: flops={flops} must be None or from 0 to {UNLIMITED_FLOPS - 1}"
            )
        driver = self._controller.driver
        costs, index = driver.tables["costs"], driver.tables["nodes"]["cost_index"]
        if (index == index[self.address]).sum() > 1:
            costs = driver.bind_table("costs", costs[[*range(len(costs)), index[self.address]]])
            index[self.address] = len(costs) - 1
        budget = UNLIMITED_FLOPS if flops is None else int(flops)
        costs["flop_budget"][index[self.address]] = budget
        self._controller.images.blocks[self.address].args[0].flop_budget = budget

    def power_off(self) -> None:
        self._controller.power.set_power(self.address, is_on=False)

    def power_on(self) -> None:
        """Boot the node from its initial state, if it is off."""
        self._controller.power.set_power(self.address, is_on=True)


class TableSubscription:
    """Incremental access to one of the tables that nodes publish."""

    def __init__(self, controller: Controller, table: str) -> None:
        if table not in PUBLISHED_TABLES.values():
            raise InputError(
                f"follow: {table} is not one of {', '.join(PUBLISHED_TABLES.values())}"
            )
        self._controller, self._columns = controller, TABLES[table]
        self._chunks = [np.zeros((0, len(self._columns)), np.int64)]
        controller.driver.flush_rows()
        controller.driver.subscribers[table].append(self._chunks.append)

    def read(self) -> dict[str, np.ndarray]:
        """Return the rows that took effect since the last call, by column. Nodes are addresses."""
        self._controller.driver.flush_rows()
        rows = np.concatenate(self._chunks)
        is_ready = rows[:, self._columns.index("ready_ps")] <= self._controller.env.now
        self._chunks[:] = [rows[~is_ready]]
        return dict(zip(self._columns, rows[is_ready].T, strict=True))


def _to_frequency_error(clock_ppm: float) -> float:
    if not abs(clock_ppm) <= MAX_CLOCK_PPM:
        raise InputError(
            f"clock_ppm={clock_ppm} must be from -{MAX_CLOCK_PPM} to {MAX_CLOCK_PPM} ppm"
        )
    return clock_ppm * 1e-6
