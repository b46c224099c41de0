"""Error against FLOP budget, and the search for the smallest budget and cheapest processor that
meet a goal.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

from nodesim.analysis.run import Run
from nodesim.analysis.statistics import COMPARISONS, Requirement
from nodesim.analysis.summary import Summary
from nodesim.api.progress import Progress
from nodesim.api.variants import list_cpu_settings, override_cpu
from nodesim.engine.emulation import Emulation
from nodesim.report.formatting import format_metric
from nodesim.scenario import Scenario
from nodesim.sweeps.batch import Batch, RunGroup
from nodesim.sweeps.worker import measure_summary
from nodesim.target.board import STACK_RESERVE_BYTES
from nodesim.world.processors import CORES, Processor

MIN_AVAILABILITY = 0.95  # otherwise any error target could be met by rejecting difficult fixes
CUTOFF_AVAILABILITY = 0.1  # below this, no smaller budget is tried
MAX_HALVINGS = 10
BISECTION_COUNT = 3  # finds the smallest budget to within 9%

CurvePoint = dict[str, Any]


@dataclass(frozen=True)
class SearchGoal:
    requirements: tuple[Requirement, ...]

    @classmethod
    def from_options(cls, target_rmse_m: float | None, require: Iterable[str]) -> Self:
        expressions = [require] if isinstance(require, str) else require
        target = [Requirement("position.rmse_m", "<=", target_rmse_m)] if target_rmse_m else []
        return cls((*target, *map(Requirement.from_text, expressions)))

    @property
    def is_set(self) -> bool:
        return bool(self.requirements)


@dataclass(frozen=True)
class _RunResult:
    """The result of one run."""

    metrics: Summary  # by dotted name
    free_ram_bytes: int  # minimum over the nodes


def search_budgets(
    base: Scenario,
    scenarios: Sequence[Scenario],
    goal: SearchGoal,
    seed_count: int,
    batch: Batch,
    progress: Progress,
) -> Summary:
    """`scenarios` are variants of `base`, to which the `settings` of the result apply."""
    searches = [_BudgetSearch(scenario, seed_count, batch) for scenario in scenarios]
    first_metrics = searches[0].get_results(None)[0].metrics
    for requirement in goal.requirements:
        requirement.check_metric(first_metrics)
    # A slow processor needs longer slots, which can stretch a round over several periods.
    rate_hz = max(
        search.get_results(None)[0].metrics["ranging.rate_hz"] or 0 for search in searches
    )
    requirements = (
        *goal.requirements,
        Requirement("position.availability", ">=", MIN_AVAILABILITY),
        Requirement("ranging.rate_hz", ">=", rate_hz),
        Requirement("frames.refused.late", "<=", 0),
        Requirement("budget.overruns", "<=", 0),
    )
    curves = []
    for search_index, search in enumerate(searches):
        progress.update_bar("Trying budgets", search_index, len(searches))
        curves.append(search.compute_curve(requirements, refine=goal.is_set))
    feasible_curves = [curve for curve in curves if curve["smallest"] and goal.is_set]
    cheapest = min(feasible_curves, key=_get_cost_key, default=None)
    if cheapest:
        search = searches[curves.index(cheapest)]
        variant = search.make_scenario(cheapest["smallest"]["flop_budget"])
        cheapest = cheapest | {"settings": list_cpu_settings(base, variant)}
    return {
        "seeds": seed_count,
        "requirements": list(map(str, requirements)) if goal.is_set else [],
        "bound_m": _compute_pooled_rms(
            [result.metrics["position.bound_m"] for result in searches[0].get_results(None)]
        ),
        "curves": curves,
        "cheapest": cheapest and {key: cheapest[key] for key in cheapest if key != "points"},
    }


def _get_cost_key(curve: Summary) -> tuple[int, float, float]:
    return list(CORES).index(curve["mcu"]), curve["clock_mhz"], curve["smallest"]["max_cpu_load"]


class _BudgetSearch:
    """Evaluates FLOP budgets for one processor and number format."""

    def __init__(self, scenario: Scenario, seed_count: int, batch: Batch) -> None:
        self._scenario, self._batch = scenario, batch
        self._seeds = range(scenario.seed, scenario.seed + seed_count)
        self._results_by_budget: dict[int | None, list[_RunResult]] = {}

    def get_results(self, budget: int | None) -> list[_RunResult]:
        """Return the cached result of each seed at `budget`. None means unlimited."""
        if budget not in self._results_by_budget:
            group = RunGroup(self.make_scenario(budget), self._seeds, _measure_run)
            (results,) = self._batch.run_groups([group])
            self._results_by_budget[budget] = [_RunResult(**fields) for fields in results]
        return self._results_by_budget[budget]

    def compute_curve(self, requirements: Sequence[Requirement], *, refine: bool) -> Summary:
        points = {None: self._evaluate_budget(None, requirements)}
        points_by_budget = {
            budget: self._evaluate_budget(budget, requirements)
            for budget in self._iter_halved_budgets()
        }
        min_budget = min(
            (budget for budget in points_by_budget if not points_by_budget[budget]["misses"]),
            default=None,
        )
        if refine and min_budget:
            failing_budget = min_budget // 2
            for _ in range(BISECTION_COUNT):
                middle_budget = max(round(math.sqrt(failing_budget * min_budget)), 1)
                points_by_budget[middle_budget] = self._evaluate_budget(middle_budget, requirements)
                failing_budget, min_budget = (
                    (middle_budget, min_budget)
                    if points_by_budget[middle_budget]["misses"]
                    else (failing_budget, middle_budget)
                )
        best_point = points_by_budget[min_budget] if min_budget else points[None]
        cpu = self._scenario.cpu
        return {
            "mcu": cpu.mcu,
            "clock_mhz": Processor.from_settings(cpu).clock_mhz,
            "number_format": cpu.number_format,
            "smallest": None if best_point["misses"] else best_point,
            "points": [
                *(points_by_budget[budget] for budget in sorted(points_by_budget)),
                points[None],
            ],
        }

    def _iter_halved_budgets(self) -> Iterator[int]:
        """Yield descending powers of two, starting above the peak FLOPs per period."""
        peaks = (result.metrics["budget.max_flops_per_period"] for result in self.get_results(None))
        budget = 1 << int(max(peaks)).bit_length()
        for _ in range(MAX_HALVINGS):
            if budget == 0:
                return
            yield budget
            availabilities = (
                result.metrics["position.availability"] for result in self.get_results(budget)
            )
            budget = 0 if max(availabilities) < CUTOFF_AVAILABILITY else budget // 2

    def make_scenario(self, budget: int | None) -> Scenario:
        cpu_overrides = {"flop_budget": budget or "unlimited", "overrun": "defer"}
        return override_cpu(self._scenario, cpu_overrides)

    def _evaluate_budget(
        self, budget: int | None, requirements: Sequence[Requirement]
    ) -> CurvePoint:
        """Return the curve point for `budget`. Every seed must satisfy all `requirements`."""
        results = self.get_results(budget)

        def get_values(metric: str) -> list[Any]:
            return [result.metrics.get(metric) for result in results]

        violations = [
            f"{requirement.metric} is "
            f"{format_metric(requirement.metric, _get_worst_value(failing_values, requirement))}"
            for requirement in requirements
            if (
                failing_values := [
                    value
                    for value in get_values(requirement.metric)
                    if not _is_satisfied(value, requirement)
                ]
            )
        ]
        if (deficit_bytes := -min(result.free_ram_bytes for result in results)) > 0:
            violations.append(f"RAM is {deficit_bytes:,} bytes short, with the stack reserve")
        errors_m = [value for value in get_values("position.rmse_m") if value is not None]
        return {
            "flop_budget": budget,
            "rmse_m": _compute_pooled_rms(errors_m),
            "best_rmse_m": min(errors_m, default=None),
            "worst_rmse_m": max(errors_m, default=None),
            "availability": min(get_values("position.availability")),
            "max_flops_per_period": max(get_values("budget.max_flops_per_period")),
            "max_cpu_load": max(get_values("budget.max_cpu_load")),
            "late_frames": max(get_values("frames.refused.late")),
            "misses": violations,
        }


def _measure_run(emulation: Emulation, run: Run) -> dict[str, Any]:
    limits_bytes = [processor.ram_bytes for processor in emulation.plan.deployment.processors]
    free_bytes = int((limits_bytes - run.totals["ram_bytes"]).min()) - STACK_RESERVE_BYTES
    return vars(_RunResult(measure_summary(emulation, run), free_bytes))


def _is_satisfied(value: Any, requirement: Requirement) -> bool:
    is_number = isinstance(value, int | float)
    return is_number and bool(COMPARISONS[requirement.comparison](value, requirement.limit))


def _get_worst_value(failing_values: list[Any], requirement: Requirement) -> Any:
    if not all(isinstance(value, int | float) for value in failing_values):
        return None
    return max(failing_values, key=lambda value: abs(value - requirement.limit))


def _compute_pooled_rms(errors_m: Sequence[float | None]) -> float | None:
    valid_errors_m = [error_m for error_m in errors_m if error_m is not None]
    return math.hypot(*valid_errors_m) / math.sqrt(len(valid_errors_m)) if valid_errors_m else None
