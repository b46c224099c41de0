"""Computes one fix in slices: finds initial points, refines each, and merges the results.

Usage:

    # Set solver.problem.measurements and .measurement_count, then:
    solver.start_fix()
    while solver.stage != SolverStage.DONE:
        solver.run_stage()
    solution, status = solver.get_solution(), solver.status

`run_stage` costs at most `get_next_slice_flops()`. The alternative, `skip_stage`, costs no FLOPs.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated, Protocol

from firmware_model.estimators.common.constants import NO_INDEX
from firmware_model.estimators.common.vectors import Vector, create_zero_vector
from firmware_model.estimators.fix.hypothesis_selection import (
    SelectionPrior,
    determine_status,
    merge_hypotheses,
    record_labels,
)
from firmware_model.estimators.fix.initial_points import InitialPointSearch
from firmware_model.estimators.fix.problem import MAX_HYPOTHESES, FixProblem, Hypothesis
from firmware_model.lang import FlopBound, Size, Vec, copy, unit
from firmware_model.outputs import Status

FAST_COOLING = 0.25
SLOW_COOLING = 0.5
INITIAL_INFLATION = 0.8  # as a fraction of the search's sigma
DUPLICATE_THRESHOLD = 0.5  # in noise sigmas


class SolverStage(IntEnum):
    WARM_START = 0  # start from the track's prediction
    PREPARE = 1
    SEARCH = 2
    SELECT = 3
    REFINE = 4
    EVALUATE = 5
    MIRROR = 6
    FINALIZE = 7
    DONE = 8


@dataclass
class SliceBounds:
    """The FLOP bounds of a fix's slices, as functions of its anchor count."""

    setup: FlopBound
    stages: Annotated[list[FlopBound], Size(SolverStage.FINALIZE.value)]  # those before FINALIZE
    finalize: Annotated[list[FlopBound], Size(MAX_HYPOTHESES + 1)]  # by hypothesis count
    publish: FlopBound


class Refiner(Protocol):
    def start_refinement(
        self, problem: FixProblem, inflation_m: float, inflation_mps: float, cooling_factor: float
    ) -> None: ...

    def run_iteration(self, problem: FixProblem, hypothesis: Hypothesis) -> bool: ...

    def evaluate_hypothesis(self, problem: FixProblem, hypothesis: Hypothesis) -> None: ...

    def finalize_solution(self, problem: FixProblem, solution: Hypothesis) -> None: ...


@dataclass
class Solver:
    problem: FixProblem
    refiner: Refiner
    hypotheses: list[Hypothesis]
    bounds: SliceBounds
    selection_prior: SelectionPrior
    is_search_enabled: bool = True  # False: refine once, from the prior
    is_auditing: bool = False  # continue the search even if the first solution is conclusive
    search: InitialPointSearch = field(default_factory=InitialPointSearch)

    # For `start_fix(warm=True)`: the initial velocity, and the uncertainty of the prior.
    warm_velocity_mps: Vector = field(default_factory=create_zero_vector)
    warm_inflation_m: float = 0.0
    warm_inflation_mps: float = 0.0

    stage: SolverStage = SolverStage.DONE
    status: Status = Status.OK
    hypothesis_count: int = 0  # hypotheses evaluated, and the index of the current one
    best_index: int = 0
    iteration_count: int = 0  # of the current hypothesis
    has_current_hypothesis: bool = False
    is_search_prepared: bool = False
    has_tried_prior: bool = False
    has_tried_mirror: bool = False
    is_truncated: bool = False

    def start_fix(self, warm: bool = False) -> None:
        """Start a fix, at no FLOP cost. If `warm`, search only when the prior is inconclusive."""
        self.hypothesis_count = 0
        self.best_index = 0
        self.has_current_hypothesis = False
        self.is_search_prepared = False
        self.has_tried_prior = False
        self.has_tried_mirror = False
        self.is_truncated = False
        self.search.start_search(self.problem)
        self.stage = SolverStage.WARM_START if warm else SolverStage.PREPARE
        if not self.is_search_enabled:
            self.search.max_attempts = 0
            self.has_tried_prior = warm
            self.has_tried_mirror = True

    def get_solution(self) -> Hypothesis:
        return self.hypotheses[self.best_index]

    def get_next_slice_flops(self) -> int:
        """Return an upper bound on the cost of the next `run_stage`."""
        if self.stage >= SolverStage.FINALIZE:
            return self.get_finalize_flops()
        return self.bounds.stages[self.stage].compute_flops(self.problem.measurement_count)

    def get_finalize_flops(self) -> int:
        bound = self.bounds.finalize[self.hypothesis_count]
        return bound.compute_flops(self.problem.measurement_count)

    def get_reserve_flops(self) -> int:
        """Return the FLOPs that must remain after the next `run_stage` to use its result."""
        anchor_count = self.problem.measurement_count
        if self.stage == SolverStage.FINALIZE:
            return 0
        if self.stage == SolverStage.EVALUATE:
            return self.bounds.finalize[self.hypothesis_count + 1].compute_flops(anchor_count)
        if self.stage == SolverStage.SEARCH and 2 * self.search.attempt_count >= anchor_count:
            iteration_flops = self.bounds.stages[SolverStage.REFINE].compute_flops(anchor_count)
            return self.get_finalize_flops() + 2 * iteration_flops
        return self.get_finalize_flops()

    def skip_stage(self) -> None:
        """Abandon the search if one is running; otherwise skip to finalization."""
        if self.is_auditing and self.is_conclusive():
            self.stage = SolverStage.FINALIZE  # only the audit is skipped; the fix is complete
            return
        self.is_truncated = True
        if self.stage == SolverStage.SEARCH:
            self.search.max_attempts = self.search.attempt_count
            self.search.rotation = (self.search.rotation + 1) % len(self.problem.measurements)
            self.stage = SolverStage.SELECT
        else:
            self.stage = SolverStage.FINALIZE

    @unit
    def run_stage(self) -> None:
        if self.stage == SolverStage.REFINE:
            self.refine_hypothesis()
        elif self.stage == SolverStage.SEARCH:
            self.search.try_next_subset(self.problem)
            self.select_next_stage()
        elif self.stage == SolverStage.EVALUATE:
            self.evaluate_hypothesis()
            self.stage = SolverStage.SELECT
        elif self.stage == SolverStage.SELECT:
            self.select_next_stage()
        elif self.stage == SolverStage.MIRROR:
            self.try_mirror()
        elif self.stage == SolverStage.WARM_START:
            self.start_hypothesis(
                self.problem.prior_m, self.warm_inflation_m, self.warm_inflation_mps, FAST_COOLING
            )
            copy(self.hypotheses[0].velocity_mps, 0, self.warm_velocity_mps, 0, 3)
        elif self.stage == SolverStage.PREPARE:
            self.search.set_gates(self.problem)
            self.is_search_prepared = True
            self.stage = SolverStage.SELECT
        else:
            self.finalize_fix()

    def is_conclusive(self) -> bool:
        best = self.get_solution()
        return self.hypothesis_count > 0 and self.problem.is_conclusive(
            best.inlier_count, best.new_outlier_count
        )

    def select_next_stage(self) -> None:
        """Select the most useful stage to run next."""
        problem = self.problem
        search = self.search
        if (
            self.is_auditing or not self.is_conclusive()
        ) and self.hypothesis_count < MAX_HYPOTHESES - 1:
            if not self.is_search_prepared:
                self.stage = SolverStage.PREPARE
                return
            is_searching = search.attempt_count < search.max_attempts
            index = search.find_best_untried()
            if index != NO_INDEX and (search.candidates[index].is_conclusive or not is_searching):
                search.candidates[index].is_tried = True
                inflation_m = INITIAL_INFLATION * search.sigma_m
                position_m = search.candidates[index].position_m
                self.start_hypothesis(
                    position_m, inflation_m, problem.speed_sigma_mps, FAST_COOLING
                )
                return
            if is_searching:
                self.stage = SolverStage.SEARCH
                return
            if not self.has_tried_prior:
                self.has_tried_prior = True
                inflation_m = problem.prior_sigma_m
                self.start_hypothesis(
                    problem.prior_m, inflation_m, problem.speed_sigma_mps, SLOW_COOLING
                )
                return
        can_reflect = (
            not self.has_tried_mirror and self.get_solution().inlier_count >= problem.axis_count
        )
        self.stage = SolverStage.MIRROR if can_reflect else SolverStage.FINALIZE

    def start_hypothesis(
        self, position_m: Vec, inflation_m: float, inflation_mps: float, cooling_factor: float
    ) -> None:
        hypothesis = self.hypotheses[self.hypothesis_count]
        copy(hypothesis.position_m, 0, position_m, 0, 3)
        for axis in range(3):
            hypothesis.velocity_mps[axis] = 0.0
        hypothesis.cfo_mps = 0.0
        hypothesis.has_converged = False
        self.refiner.start_refinement(self.problem, inflation_m, inflation_mps, cooling_factor)
        self.has_current_hypothesis = True
        self.iteration_count = 0
        self.stage = SolverStage.REFINE

    def refine_hypothesis(self) -> None:
        hypothesis = self.hypotheses[self.hypothesis_count]
        self.iteration_count += 1
        if self.refiner.run_iteration(self.problem, hypothesis):
            self.stage = SolverStage.EVALUATE
        duplicate_threshold_m = DUPLICATE_THRESHOLD * self.problem.noise_m
        for index in range(self.hypothesis_count):
            if (
                self.problem.compute_distance_m(
                    hypothesis.position_m, self.hypotheses[index].position_m
                )
                < duplicate_threshold_m
            ):
                self.stage = SolverStage.SELECT

    def evaluate_hypothesis(self) -> None:
        hypothesis = self.hypotheses[self.hypothesis_count]
        self.refiner.evaluate_hypothesis(self.problem, hypothesis)
        record_labels(self.problem, hypothesis)
        hypothesis.log_weight += self.selection_prior.compute_log_weight(
            self.problem, hypothesis.position_m
        )
        if hypothesis.log_weight > self.get_solution().log_weight:
            self.best_index = self.hypothesis_count
        self.hypothesis_count += 1

    def try_mirror(self) -> None:
        self.has_tried_mirror = True
        self.stage = SolverStage.FINALIZE
        residual_m = self.search.reflect_hypothesis(self.problem, self.get_solution())
        if residual_m >= 0.0:
            inflation_m = self.problem.noise_m + residual_m
            self.start_hypothesis(
                self.search.point_m, inflation_m, self.problem.speed_sigma_mps, FAST_COOLING
            )

    def finalize_fix(self) -> None:
        self.stage = SolverStage.DONE
        self.status = Status.UNCONVERGED
        if self.hypothesis_count == 0:
            if not self.has_current_hypothesis or self.iteration_count == 0:
                self.use_initial_point()
                return
            self.evaluate_hypothesis()
        is_ambiguous = merge_hypotheses(
            self.problem, self.hypotheses, self.hypothesis_count, self.best_index
        )
        self.refiner.finalize_solution(self.problem, self.get_solution())
        if not self.is_truncated:
            self.status = determine_status(self.problem, self.get_solution(), is_ambiguous)

    def use_initial_point(self) -> None:
        """Use the best initial point as the solution, when no iteration has run.

        There are no labels and no covariance, and `hypothesis_count` stays 0.
        """
        solution = self.get_solution()
        solution.inlier_count = 0
        if not self.has_current_hypothesis:
            index = self.search.find_best_untried()
            position_m = self.problem.prior_m
            if index != NO_INDEX:
                position_m = self.search.candidates[index].position_m
            copy(solution.position_m, 0, position_m, 0, 3)
