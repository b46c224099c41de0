"""One emulation run: builds the components and runs the SimPy environment to the end time."""

import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path

import simpy

from firmware_model.compiler import build_programs
from firmware_model.hal import TICK_MASK, TICKS_PER_SECOND
from firmware_model.units import PS_PER_S, ps_from_s
from nodesim.engine.attack_scheduler import schedule_attacks
from nodesim.engine.control import Controller, NodeHandle, TableSubscription
from nodesim.engine.environment import KernelEnvironment, PerEventEnvironment
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel_driver import KernelDriver, get_kernel_program
from nodesim.engine.kernel_setup import initialize_kernel
from nodesim.engine.mobility import Mobility
from nodesim.engine.node_images import NodeImages, convert_compile_errors
from nodesim.engine.power import PowerManager
from nodesim.engine.python_estimator import attach_function
from nodesim.engine.trace_metadata import build_trace_header, compute_totals
from nodesim.errors import InputError
from nodesim.planning import Plan
from nodesim.runtime.cpu_costs import create_overrun_error
from nodesim.scenario import Scenario
from nodesim.trace import TraceWriter

CompileCallback = Callable[[int, int, str], None]

PROGRESS_STEPS = 200
FRAME_ROW_WORDS = 256


def precompile_scenario(scenario: Scenario, on_compile: CompileCallback | None = None) -> None:
    """Compile every program that `scenario` runs into the cache."""
    _compile_programs(NodeImages(Plan(scenario)), on_compile)


def _compile_programs(images: NodeImages, on_compile: CompileCallback | None) -> None:
    with convert_compile_errors():
        build_programs([get_kernel_program(), *dict.fromkeys(images.programs)], on_compile)


class Emulation:
    """One emulation run. `env` is a SimPy environment whose time is integer picoseconds."""

    def __init__(
        self, scenario: Scenario, trace_file: Path | None, on_compile: CompileCallback | None = None
    ) -> None:
        self.plan = plan = Plan(scenario)
        self.ids = [node_spec.id for node_spec in plan.deployment.node_specs]
        self.end_ps = ps_from_s(scenario.duration_s)
        self._images = images = NodeImages(plan)
        self.trace = TraceWriter(trace_file, build_trace_header(plan))
        try:
            self._build_components(scenario, on_compile)
        except BaseException:
            self.trace.abort_trace()
            raise
        self.programs, self.blocks = images.programs, images.blocks

    def _build_components(self, scenario: Scenario, on_compile: CompileCallback | None) -> None:
        deployment, images, trace = self.plan.deployment, self._images, self.trace
        images.allocate_blocks()
        self._hosted_function = attach_function(self.plan, images.blocks)
        self._driver = driver = KernelDriver(len(self.ids), deployment.radio.max_length, trace)
        initialize_kernel(driver, self.plan, images)
        log_words = max(len(block.args[0].log) for block in images.blocks)
        driver.reserve_rows(2 * log_words + FRAME_ROW_WORDS)
        environment_class = (
            KernelEnvironment if scenario.engine.mode == "kernel" else PerEventEnvironment
        )
        self.env = env = environment_class(driver, self.end_ps, self._handle_stop)
        mobility = Mobility(deployment, driver, trace)
        self._power = PowerManager(deployment, driver, images, env, trace)
        self._controller = Controller(deployment, driver, images, env, mobility, self._power)
        schedule_attacks(self, self.plan, self._controller, trace)
        # Compile last, so that scenario errors are reported without delay.
        _compile_programs(images, on_compile)
        driver.tables["nodes"]["entry"][:-1] = [program.entry for program in images.programs]
        env.process(mobility.run_updates(env, self.end_ps))
        env.process(self._power.run_schedule())

    @property
    def now_s(self) -> float:
        return self.env.now / PS_PER_S

    def wait(self, duration_s: float) -> simpy.Timeout:
        """Return a timeout event of `duration_s` for a process to yield."""
        return self.env.timeout(ps_from_s(duration_s))

    def node(self, node_id: str) -> NodeHandle:
        return self._controller.get_node(node_id)

    def inject(self, data: bytes, position_m: Sequence[float], clock_ppm: float = 0.0) -> None:
        """Transmit `data`, from the header up to the FCS, from an external radio at
        `position_m`.
        """
        self._controller.inject_frame(data, position_m, clock_ppm)

    def follow(self, table: str) -> TableSubscription:
        """Subscribe to the rows that nodes publish to `table`, such as `suspects` or `checks`."""
        return TableSubscription(self._controller, table)

    def set_entry(self, address: int, entry: int) -> None:
        """Replace the program of node `address` with `entry`, an `int64 entry(void *block)`."""
        self._driver.tables["nodes"]["entry"][address] = entry

    def run(self, on_progress: Callable[[float], None] | None = None) -> None:
        """Run to the end time. A failed or interrupted run leaves a truncated, closed trace."""
        if on_progress is not None:
            self.env.process(self._report_progress(on_progress))
        try:
            self._run_to_end()
        finally:
            self.trace.abort_trace()
            # The garbage collector counts objects, not bytes, so cycles would retain large buffers.
            self._controller.discard_events()
            self.env.discard_events()

    def _run_to_end(self) -> None:
        start_cpu_s = time.process_time()
        try:
            if self.env.now < self.end_ps:
                self.env.run(until=self.end_ps)
        finally:
            self._driver.flush_rows()
        cpu_time_s = time.process_time() - start_cpu_s
        on_ps = self._power.get_on_time_ps(self.end_ps)
        self.trace.append_rows(
            "totals", compute_totals(self._driver, self._images, on_ps, self.end_ps)
        )
        self.trace.close(sim_time_s=self.end_ps / PS_PER_S, cpu_time_s=cpu_time_s)

    def _report_progress(self, on_progress: Callable[[float], None]) -> Generator[simpy.Event]:
        while self.env.now < self.end_ps:
            on_progress(self.env.now / self.end_ps)
            yield self.env.timeout(self.end_ps // PROGRESS_STEPS + 1)

    def _handle_stop(self, stop_reasons: int) -> None:
        """Handle the `stop_reasons` for which the kernel returned early."""
        if stop_reasons & ~(StopReason.RECEIVED | StopReason.SENDING | StopReason.PYTHON_CALL):
            raise self._create_stop_error(stop_reasons)
        state = self._driver.state
        if not stop_reasons & StopReason.PYTHON_CALL:
            self._controller.notify_watchers(stop_reasons)
        elif self._hosted_function and state.control.operand == self.plan.assignment.host:
            self._hosted_function.handle_call(state.now_ps)

    def _create_stop_error(self, stop_reasons: int) -> Exception:
        state = self._driver.state
        address = state.control.operand
        location = f"node {self.ids[address]} at {state.now_ps / PS_PER_S:.6f} s"
        program, block = self._images.programs[address], self._images.blocks[address]
        if stop_reasons & StopReason.FAULT:
            fault = program.get_fault(block)
            return InputError(f"{fault.file}:{fault.line}: {location}: {fault.reason}")
        if stop_reasons & StopReason.OVERRUN:
            node = state.nodes[address]
            return create_overrun_error(location, node.account, state.cpu.costs[node.cost_index])
        source = f"{program.root.file}:{program.root.line}: {location}"
        if stop_reasons & StopReason.BAD_TIMER:
            lag_s = state.control.argument / TICKS_PER_SECOND
            return InputError(
                f"{source}: io.timer_at is {(TICK_MASK + 1) / TICKS_PER_SECOND - lag_s:.1f} s "
                f"ahead, or {lag_s:.1f} s in the past; the 40-bit counter allows at most 8.6 s "
                "ahead, so count several shorter timers instead"
            )
        if stop_reasons & StopReason.RUNAWAY:
            return InputError(
                f"{source}: runaway firmware: {state.cpu.max_steps_per_s:,} timer and background "
                f"steps in {state.control.argument / PS_PER_S:.3g} s. Set io.timer_at further "
                "ahead, set io.work to Work.NONE when the work is done, or raise "
                "engine.max_steps_per_s"
            )
        if stop_reasons & StopReason.BAD_FRAME:
            return InputError(
                f"{source}: io.tx_length is {state.control.argument:.0f}, but must be from 9 to "
                f"{len(block.args[0].tx)} bytes, including the header and excluding the FCS"
            )
        return InputError(
            f"{source}: io.log contains a row that is truncated, of unknown kind, or has an "
            "invalid node address; publish through firmware_model.outputs"
        )
