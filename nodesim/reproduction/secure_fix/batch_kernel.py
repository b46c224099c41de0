"""A compiled loop that calls a solver directly, since a `Port` cannot carry a prior position."""

from dataclasses import dataclass

from firmware_model.estimators.common.constants import MILLION
from firmware_model.estimators.fix.solver import Solver, SolverStage
from firmware_model.lang import Long, ratio, scaled
from firmware_model.lang.host import Table

SOLUTION_WORDS = 7  # position, velocity, sigmas and correlation; attack probabilities follow


@dataclass
class Batch:
    """2-D trials and their solutions, as flat arrays in micro-units."""

    anchors_um: Table[Long]
    anchors_umps: Table[Long]
    ranges_um: Table[Long]
    rates_umps: Table[Long]
    prior_um: Table[Long]
    solutions: Table[Long]


def solve_batch(batch: Batch, solver: Solver) -> None:
    """Compute a cold-start fix for each trial in `batch`."""
    for trial in range(len(batch.prior_um) // 2):
        load_trial(batch, trial, solver)
        solver.start_fix(False)
        while solver.stage != SolverStage.DONE:
            solver.run_stage()
        store_solution(batch, trial, solver)


def load_trial(batch: Batch, trial: int, solver: Solver) -> None:
    problem = solver.problem
    for axis in range(2):
        problem.prior_m[axis] = ratio(batch.prior_um[2 * trial + axis], MILLION)
    for index, measurement in enumerate(problem.measurements):
        row = trial * problem.measurement_count + index
        measurement.range_m = ratio(batch.ranges_um[row], MILLION)
        for axis in range(2):
            measurement.anchor_m[axis] = ratio(batch.anchors_um[2 * row + axis], MILLION)
        measurement.has_rate = problem.has_rates
        if problem.has_rates:
            measurement.rate_mps = ratio(batch.rates_umps[row], MILLION)
            for axis in range(2):
                measurement.anchor_mps[axis] = ratio(batch.anchors_umps[2 * row + axis], MILLION)


def store_solution(batch: Batch, trial: int, solver: Solver) -> None:
    solution = solver.get_solution()
    start = trial * (SOLUTION_WORDS + solver.problem.measurement_count)
    for axis in range(2):
        batch.solutions[start + axis] = scaled(solution.position_m[axis], MILLION)
        batch.solutions[start + 2 + axis] = scaled(solution.velocity_mps[axis], MILLION)
        batch.solutions[start + 4 + axis] = scaled(solution.sigma_m[axis], MILLION)
    batch.solutions[start + 6] = scaled(solution.correlation_xy, MILLION)
    for index in range(solver.problem.measurement_count):
        batch.solutions[start + SOLUTION_WORDS + index] = scaled(
            solution.attack_probabilities[index], MILLION
        )
