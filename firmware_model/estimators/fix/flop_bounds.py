"""Declares the FLOP bound of each slice of a fix. The item count is the number of anchors."""

from functools import cache

from firmware_model.estimators.fix.gauss_newton import GaussNewtonRefiner
from firmware_model.estimators.fix.initial_points import MAX_INITIAL_POINTS, InitialPointSearch
from firmware_model.estimators.fix.nlos import NlosClassifier
from firmware_model.estimators.fix.noise import NoiseEstimator
from firmware_model.estimators.fix.normal_equations import NormalEquations
from firmware_model.estimators.fix.problem import MAX_HYPOTHESES, AnchorMeasurement, FixProblem
from firmware_model.estimators.fix.range_age import RangeSelector
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.fix.solver import Refiner, SliceBounds, Solver, SolverStage
from firmware_model.estimators.fix.tracker import FixTracker
from firmware_model.estimators.flop_budget import get_flop_weights
from firmware_model.lang import ITEM_COUNT, FlopBound, assume_fields, declare_flop_bound
from firmware_model.lang.flop_bounds import Assumptions, FieldKey, FieldValue


def assume_settings(settings: FixSettings) -> Assumptions:
    """Return the assumptions that hold in every slice."""
    assumptions = (
        assume_fields(
            FixProblem,
            measurement_count=ITEM_COUNT,
            axis_count=settings.axis_count,
            is_3d=settings.is_3d,
            has_uncertain_anchors=settings.has_uncertain_anchors,
        )
        | assume_fields(InitialPointSearch, candidates=MAX_INITIAL_POINTS)
        | assume_fields(NoiseEstimator, is_adaptive=settings.site.range_sigma_m is None)
        | assume_fields(NlosClassifier, is_enabled=settings.has_nlos)
        | assume_fields(RangeSelector, has_slow_rounds=settings.has_slow_rounds)
        | assume_fields(Solver, hypothesis_count=range(MAX_HYPOTHESES))
    )
    return assumptions if settings.uses_doppler else assumptions | _assume_no_rates()


def _assume_no_rates() -> Assumptions:
    return (
        assume_fields(FixProblem, has_rates=False)
        | assume_fields(AnchorMeasurement, has_rate=False)
        | assume_fields(FixTracker, rate_count=0)
    )


def declare_slice_bounds(settings: FixSettings, refiner: Refiner) -> SliceBounds:
    return _declare_slice_bounds(
        get_flop_weights(settings.site),
        frozenset(assume_settings(settings).items()),
        settings.axis_count,
        # The published VMP solves for the position and the velocity separately.
        settings.unknown_count if isinstance(refiner, GaussNewtonRefiner) else settings.axis_count,
    )


@cache  # thousands of tags may each have a solver
def _declare_slice_bounds(
    weights: tuple[int, ...],
    assumptions: frozenset[tuple[FieldKey, FieldValue]],
    axis_count: int,
    unknown_count: int,
) -> SliceBounds:
    common = dict(assumptions)
    position_only = common | assume_fields(NormalEquations, size=axis_count)
    refiner_cases = [position_only | assume_fields(GaussNewtonRefiner, position_index=0)]
    if unknown_count > axis_count:
        refiner_cases[0] |= _assume_no_rates()
        refiner_cases.append(
            common
            | assume_fields(NormalEquations, size=unknown_count)
            | assume_fields(GaussNewtonRefiner, position_index=unknown_count - axis_count)
        )

    def declare_stage(stage: SolverStage, *solver_states: Assumptions) -> FlopBound:
        cases = [
            case | assume_fields(Solver, stage=stage) | solver_state
            for case in ([position_only] if stage == SolverStage.MIRROR else refiner_cases)
            for solver_state in solver_states or [{}]
        ]
        return declare_flop_bound(Solver.run_stage, weights, *cases)

    def declare_finalize(hypothesis_count: int) -> FlopBound:
        # Without a hypothesis, finalization evaluates one, so it reads counts of both 0 and 1.
        solver_states = (
            assume_fields(Solver, hypothesis_count=hypothesis_count or range(2), best_index=index)
            for index in range(max(hypothesis_count, 1))
        )
        return declare_stage(SolverStage.FINALIZE, *solver_states)

    return SliceBounds(
        setup=declare_flop_bound(FixTracker.prepare_fix, weights, common),
        stages=[declare_stage(stage) for stage in SolverStage if stage < SolverStage.FINALIZE],
        finalize=[declare_finalize(count) for count in range(MAX_HYPOTHESES + 1)],
        publish=declare_flop_bound(FixTracker.complete_fix, weights, common),
    )
