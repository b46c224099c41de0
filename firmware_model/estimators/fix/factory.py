"""Builds the initial state of a solver and its estimator. Runs at setup, not in firmware."""

import math
from collections.abc import Sequence

from firmware_model.estimators.common.addresses import (
    find_subjects,
    index_by_address,
    require_anchors,
)
from firmware_model.estimators.common.constants import MILLION
from firmware_model.estimators.common.links import Anchor, Link, LinkTable, Tag
from firmware_model.estimators.fix.flop_bounds import declare_slice_bounds
from firmware_model.estimators.fix.hypothesis_selection import SelectionPrior
from firmware_model.estimators.fix.nlos import create_nlos_classifier
from firmware_model.estimators.fix.noise import NoiseEstimator
from firmware_model.estimators.fix.problem import (
    MAX_HYPOTHESES,
    AnchorMeasurement,
    FixProblem,
    Hypothesis,
)
from firmware_model.estimators.fix.range_age import MAX_AGE_ROUNDS, RangeSelector
from firmware_model.estimators.fix.scheduler import FixScheduler
from firmware_model.estimators.fix.settings import (
    ATTACK_SIGMAS,
    MIN_SIGMA_M,
    SPEED_SIGMA_MPS,
    FixSettings,
)
from firmware_model.estimators.fix.solver import Refiner, Solver
from firmware_model.estimators.fix.tracker import FixTracker
from firmware_model.outputs import ESTIMATE_WORDS, SUSPECT_WORDS, UNKNOWN, Estimate
from firmware_model.site import EstimatorInstance

BURST_ROUNDS = 0.25
RECENTRE_THRESHOLD_SIDES = 0.6
AUDIT_INTERVAL_FIXES = 10
DOPPLER_AUDIT_INTERVAL_FIXES = 60  # a full search costs several times as much with Doppler


def create_solver(settings: FixSettings, refiner: Refiner) -> Solver:
    capacity = settings.capacity
    attack_rate = settings.attack_rate
    problem = FixProblem(
        measurements=[
            AnchorMeasurement(inlier_log_odds=math.log((1 - attack_rate) / attack_rate))
            for _ in range(capacity)
        ],
        axis_count=settings.axis_count,
        is_3d=settings.is_3d,
        noise_m=math.hypot(settings.range_sigma_m, settings.anchor_sigma_m),
        anchor_sigma_m=settings.anchor_sigma_m,
        has_uncertain_anchors=settings.has_uncertain_anchors,
        rate_noise_mps=settings.rate_noise_mps,
        attack_mean_m=settings.attack_mean_m,
        attack_sigma_m=settings.attack_sigma_m,
        prior_m=settings.centre_m,
        prior_sigma_m=max(settings.side_m / 2, 5 * settings.range_sigma_m),
        speed_sigma_mps=SPEED_SIGMA_MPS,
        cfo_sigma_mps=settings.cfo_sigma_mps,
        limit_m=settings.limit_m,
    )
    hypotheses = [Hypothesis(attack_probabilities=[0.0] * capacity) for _ in range(MAX_HYPOTHESES)]
    bounds = declare_slice_bounds(settings, refiner)
    return Solver(problem, refiner, hypotheses, bounds, _create_selection_prior(settings))


def _create_selection_prior(settings: FixSettings) -> SelectionPrior:
    margin_m = 3 * settings.range_sigma_m
    selection_prior = SelectionPrior(
        lower_m=[bound_m - margin_m for bound_m in settings.site.lower_m],
        upper_m=[bound_m + margin_m for bound_m in settings.site.upper_m],
    )
    if side := settings.get_option("side"):
        selection_prior.side_sign = 1.0 if side[0] == "+" else -1.0
        selection_prior.side_axis = "xyz".index(side[1])
        if selection_prior.side_axis >= settings.axis_count:
            raise ValueError(f'side = "{side}" requires a 3-D site with height_m unset; use x or y')
    return selection_prior


def create_estimator(
    settings: FixSettings, subject: int | None, solver: Solver
) -> EstimatorInstance:
    round_us = round(settings.site.round_s * MILLION)
    selector = RangeSelector(
        settings.axis_count, int(MAX_AGE_ROUNDS * round_us), round_us, settings.has_slow_rounds
    )
    selector.set_sigma(round(settings.range_sigma_m * 1000))
    tracker = FixTracker(
        solver=solver,
        noise=NoiseEstimator(
            sigma_m=settings.range_sigma_m,
            is_adaptive=settings.site.range_sigma_m is None,
            min_sigma_m=MIN_SIGMA_M,
            max_sigma_m=settings.max_range_sigma_m,
        ),
        selector=selector,
        nlos=create_nlos_classifier(settings),
        centre_m=settings.centre_m,
        anchor_indices=[0] * settings.capacity,
        track_timeout_us=max(2 * MILLION, 8 * round_us),
        limit_um=round(settings.limit_m * MILLION),
        centre_um=_to_micrometres(settings.centre_m),
        recentre_threshold_um=round(RECENTRE_THRESHOLD_SIDES * settings.side_m * MILLION),
        wavelength_um=round(settings.wavelength_m * MILLION) if settings.uses_doppler else 0,
        min_attack_sigma_m=settings.attack_sigma_m,
        attack_scale=ATTACK_SIGMAS,
        audit_interval_fixes=DOPPLER_AUDIT_INTERVAL_FIXES
        if settings.uses_doppler
        else AUDIT_INTERVAL_FIXES,
    )
    stale_timeout_us = max(300_000, round_us * 3 // 2)
    scheduler = FixScheduler(_create_link_table(settings, subject), tracker, stale_timeout_us)
    return EstimatorInstance(scheduler, ESTIMATE_WORDS + settings.capacity * SUSPECT_WORDS)


def _create_link_table(settings: FixSettings, subject: int | None) -> LinkTable:
    anchors = settings.anchor_addresses
    require_anchors(anchors)
    subjects = find_subjects(settings.site, subject)
    return LinkTable(
        tags=[_create_tag(settings, address) for address in subjects],
        anchors=[_create_anchor(settings, address) for address in anchors],
        tag_index=index_by_address(subjects),
        anchor_index=index_by_address(anchors),
        prior_attack_probability_ppm=round(settings.attack_rate * MILLION),
        burst_us=round(BURST_ROUNDS * settings.site.round_s * MILLION),
    )


def _create_tag(settings: FixSettings, address: int) -> Tag:
    position_um = _to_micrometres(settings.centre_m)
    if not settings.is_3d:
        position_um[2] = UNKNOWN
    estimate = Estimate(subject=address, position_um=position_um)
    return Tag(estimate, [Link() for _ in range(settings.capacity)])


def _create_anchor(settings: FixSettings, address: int) -> Anchor:
    position_m = settings.site.anchors_m.get(address)
    if position_m is None:
        return Anchor(address)
    return Anchor(address, has_position=True, position_um=_to_micrometres(position_m))


def _to_micrometres(position_m: Sequence[float]) -> list[int]:
    return [round(coordinate_m * MILLION) for coordinate_m in position_m]
