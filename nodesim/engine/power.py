"""Powers nodes off and on, following the scenario's events or a user's process."""

from collections.abc import Generator

import numpy as np
import simpy

from firmware_model.units import ps_from_s
from nodesim.engine.environment import KernelEnvironment
from nodesim.engine.kernel.state.control import Command
from nodesim.engine.kernel_driver import KernelDriver
from nodesim.engine.node_images import NodeImages
from nodesim.trace import TraceWriter
from nodesim.world.deployment import Deployment
from nodesim.world.geometry import IndexArray


class PowerManager:
    def __init__(
        self,
        deployment: Deployment,
        driver: KernelDriver,
        images: NodeImages,
        env: KernelEnvironment,
        trace: TraceWriter,
    ) -> None:
        self._driver, self._images, self._env, self._trace = driver, images, env, trace
        self._is_on = driver.tables["nodes"]["is_on"][:-1]
        self._on_ps = np.zeros(len(self._is_on), np.int64)  # minus the current time while on
        events = [
            (ps_from_s(event.at_s), event.kind, address)
            for index, event in enumerate(deployment.scenario.events)
            for address in deployment.node_table.resolve_addresses(
                event.nodes, f"events.{index}.nodes"
            )
        ]
        self._events = sorted(events, key=lambda event: event[0])
        first_kinds = {address: kind for _, kind, address in reversed(self._events)}
        for address in sorted(node for node, kind in first_kinds.items() if kind == "join"):
            self._is_on[address] = False
            trace.append_rows("power", np.array([[address, 0, 0]]))

    def run_schedule(self) -> Generator[simpy.Event]:
        self._env.execute_command(Command.START)
        for time_ps, kind, address in self._events:
            yield self._env.timeout(time_ps - self._env.now)
            if kind != "join":
                self.set_power(address, is_on=False)
            if kind != "fail":
                self.set_power(address, is_on=True)

    def set_power(self, address: int, is_on: bool) -> None:
        if self._is_on[address] == is_on:
            return
        if is_on:
            self._images.reset_node(address)
        now_ps = int(self._env.now)
        self._on_ps[address] += -now_ps if is_on else now_ps
        self._trace.append_rows("power", np.array([[address, now_ps, is_on]]))
        self._driver.state.control.operand = address
        self._env.execute_command(Command.POWER_ON if is_on else Command.POWER_OFF)

    def get_on_time_ps(self, now_ps: int) -> IndexArray:
        """Return each node's total powered-on time at `now_ps`."""
        total_ps: IndexArray = self._on_ps + self._is_on * now_ps
        return total_ps
