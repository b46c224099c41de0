"""Emulation of one scenario."""

from collections.abc import Callable
from pathlib import Path
from weakref import WeakValueDictionary

from nodesim.api.progress import Progress
from nodesim.api.result import Result, StrPath, finish_run
from nodesim.engine.emulation import Emulation
from nodesim.errors import InputError
from nodesim.output import list_scenario_inputs
from nodesim.planning.estimators import ESTIMATOR_KEY, get_function_label
from nodesim.runtime.python_estimator.epoch import EstimatorFunction
from nodesim.scenario import Overrides, Scenario, ScenarioSource, load, locate_setting_errors
from nodesim.scenario.bundle import create_bundle
from nodesim.trace.staged_run import StagedRun

# By output directory. A notebook cell that is run again still references its earlier simulation.
_unstarted_simulations: WeakValueDictionary[Path, Simulation] = WeakValueDictionary()


class Simulation(Emulation):
    """A run that has not started. Add SimPy processes to `env`, then call `run`.

    Without `out`, the result is stored in a temporary directory while it is referenced.
    """

    def __init__(
        self,
        scenario: ScenarioSource,
        out: StrPath | None = None,
        *,
        estimator: str | EstimatorFunction | None = None,
        overrides: Overrides | None = None,
        seed: int | None = None,
        force: bool = False,
    ) -> None:
        self._loaded_scenario = _override_estimator(load(scenario, overrides, seed), estimator)
        self._result: Result | None = None
        self._directory = None if out is None else Path(out).resolve()
        if force and self._directory and (previous := _unstarted_simulations.get(self._directory)):
            previous._cancel_run()
        inputs = list_scenario_inputs(self._loaded_scenario) if out is not None else []
        self._staged_run = StagedRun(
            out, create_bundle(self._loaded_scenario), inputs=inputs, force=force
        )
        with (
            self._staged_run.close_on_error(keep_trace=False),
            locate_setting_errors(self._loaded_scenario),
            Progress() as progress,
        ):
            super().__init__(
                self._loaded_scenario, self._staged_run.trace_file, progress.report_compilation
            )
        self._can_run = True
        if self._directory:
            _unstarted_simulations[self._directory] = self

    def run(self, on_progress: Callable[[float], None] | None = None) -> Result:  # type: ignore[override]
        """Emulate to the end, and score the trace."""
        if self._result is None:
            if not self._can_run:
                raise InputError(
                    "This simulation has failed, or a later one with force=True has taken its "
                    "`out`. Create a new Simulation."
                )
            self._mark_started()
            with (
                self._staged_run.close_on_error(keep_trace=True),
                locate_setting_errors(self._loaded_scenario),
            ):
                try:
                    self._staged_run.mark_started()
                    super().run(on_progress)
                finally:
                    self.trace.abort_trace()
                self._result = finish_run(self._staged_run)
        return self._result

    def _mark_started(self) -> None:
        self._can_run = False
        if self._directory:
            _unstarted_simulations.pop(self._directory, None)

    def _cancel_run(self) -> None:
        self._mark_started()
        self.trace.abort_trace()
        self._staged_run.close()


def _override_estimator(scenario: Scenario, estimator: str | EstimatorFunction | None) -> Scenario:
    if not callable(estimator):
        return load(scenario, None if estimator is None else {ESTIMATOR_KEY: estimator})
    # The label fails validation, so the stored scenario cannot be rerun with another estimator.
    label = get_function_label(estimator)
    localization = scenario.localization.model_copy(update={"estimator": label})
    scenario = scenario.model_copy(update={"localization": localization})
    scenario._estimator_function = estimator
    return scenario


def run(
    scenario: ScenarioSource,
    out: StrPath | None = None,
    *,
    estimator: str | EstimatorFunction | None = None,
    overrides: Overrides | None = None,
    seed: int | None = None,
    force: bool = False,
) -> Result:
    """Emulate `scenario`: a loaded one, a file or a built-in name. `out` is the run directory.

    `estimator` overrides `localization.estimator`, and may also be a function, as in `replay`.
    """
    loaded_scenario = load(scenario, overrides, seed)
    simulation = Simulation(loaded_scenario, out, estimator=estimator, force=force)
    # A progress bar would interfere with an interactive debugger.
    is_interpreted = any(
        cpu and cpu.interpreted
        for cpu in (loaded_scenario.cpu, *(group.cpu for group in loaded_scenario.nodes))
    )
    with Progress(enabled=not is_interpreted) as progress:
        return simulation.run(lambda fraction: progress.update_bar("Emulating", fraction, 1))
