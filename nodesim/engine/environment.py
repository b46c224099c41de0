"""SimPy environments in integer picoseconds, which run the kernel between SimPy events."""

from collections.abc import Callable
from typing import Any

import simpy
from simpy.events import NORMAL, EventPriority

from firmware_model.units import PS_PER_MS, PS_PER_S
from nodesim.engine.kernel.state.control import Command
from nodesim.engine.kernel_driver import KernelDriver

MIN_FRACTIONAL_DELAY_PS = 1000
MAX_PROCESS_EVENTS_PER_MS = 1_000_000


class KernelEnvironment(simpy.Environment):
    """Before each SimPy event, the kernel handles all kernel events that are strictly earlier."""

    def __init__(self, driver: KernelDriver, end_ps: int, on_stop: Callable[[int], None]) -> None:
        super().__init__()
        self._driver = driver
        self._end_ps = end_ps
        self._on_stop = on_stop
        self._window_end_ps: float = 0
        self._window_event_count = 0

    def schedule(
        self, event: simpy.Event, priority: EventPriority = NORMAL, delay: float = 0
    ) -> None:
        # A single float delay would make `now` a float permanently, losing picosecond precision
        # within hours.
        if not isinstance(delay, int):
            if isinstance(delay, float) and 0 < delay < MIN_FRACTIONAL_DELAY_PS:
                raise ValueError(
                    f"delay={delay} ps looks like seconds; use simulation.wait({delay}), or pass "
                    "integer picoseconds"
                )
            delay = round(float(delay))
        if self._active_proc is not None:
            self._count_process_event()
        super().schedule(event, priority, delay)

    def _count_process_event(self) -> None:
        """Raise inside a process that loops without advancing time, so its line is reported."""
        if self._now >= self._window_end_ps:
            self._window_end_ps, self._window_event_count = self._now + PS_PER_MS, 0
        self._window_event_count += 1
        if self._window_event_count > MAX_PROCESS_EVENTS_PER_MS:
            self._window_event_count = 0
            raise RuntimeError(
                f"runaway process: more than {MAX_PROCESS_EVENTS_PER_MS:,} events in 1 ms at "
                f"{self._now / PS_PER_S:.6f} s; give simulation.wait a longer duration"
            )

    def discard_events(self) -> None:
        """Break the reference cycles through pending events, after the run has ended."""
        for *_, event in self._queue:
            event.callbacks = []
        self._queue.clear()
        self._on_stop = lambda stop_reasons: None

    def execute_command(self, command: Command) -> None:
        """Execute the kernel `command` at the current time."""
        self._driver.state.now_ps = self.now
        if stop_reasons := self._driver.execute_command(command):
            self._on_stop(stop_reasons)

    def step(self) -> None:
        driver, state = self._driver, self._driver.state
        driver.control.horizon_ps = horizon_ps = min(self.peek(), self._end_ps)
        queue = driver.tables["queue"]
        while driver.events.queue_length and queue["time_ps"][0] < horizon_ps:
            if stop_reasons := driver.execute_command(Command.DRAIN_QUEUE):
                self._now = state.now_ps
                self._on_stop(stop_reasons)
                driver.control.horizon_ps = horizon_ps = min(self.peek(), self._end_ps)
            queue = driver.tables["queue"]
        super().step()


class PerEventEnvironment(KernelEnvironment):
    """Schedules every frame and timer as a SimPy event.

    The kernel's queue only buffers new ones.
    """

    def execute_command(self, command: Command) -> None:
        super().execute_command(command)
        events = self._driver.events
        for time_ps, key in self._driver.tables["queue"][: events.queue_length].tolist():
            if time_ps < self._end_ps:
                event: Any = simpy.Event(self)
                event._ok, event._value = True, key
                event.callbacks.append(self._dispatch_event)
                # Order it after simultaneous SimPy events, and then by the kernel's event key.
                self.schedule(event, EventPriority(NORMAL + 1 + key), time_ps - self.now)
        events.queue_length = 0

    def _dispatch_event(self, event: simpy.Event) -> None:
        self._driver.control.operand = event.value
        self.execute_command(Command.HANDLE_EVENT)
