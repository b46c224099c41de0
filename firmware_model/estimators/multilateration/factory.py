"""Builds the plugin of a fix function, and its initial state. Runs at setup, not in firmware."""

import dataclasses
import inspect
import math
import typing
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from firmware_model.estimators.common.addresses import (
    find_subjects,
    index_by_address,
    require_anchors,
)
from firmware_model.estimators.common.constants import MILLION, NEVER_US
from firmware_model.estimators.common.vectors import create_zero_vector
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.multilateration.anchors import AnchorPoses
from firmware_model.estimators.multilateration.cost_model import CostModel
from firmware_model.estimators.multilateration.interface import Fix, FixFunction, Ranges
from firmware_model.estimators.multilateration.rounds import RangingRound, RoundBuffer, StoredRange
from firmware_model.estimators.multilateration.scheduler import MultilaterationScheduler, TagState
from firmware_model.estimators.multilateration.solver import FixSolver
from firmware_model.outputs import (
    CHECK_WORDS,
    ESTIMATE_WORDS,
    SUSPECT_WORDS,
    UNKNOWN,
    Estimate,
    Status,
)
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.port import Pose
from firmware_model.site import EstimatorInstance, Site

MAX_SCRATCH_ROWS = 1000
MAX_RANGE_AGE_ROUNDS = 0.9  # below 1, so that the defences also ignore the previous round
MIN_STALE_TIMEOUT_US = 300_000


class AnyOptions(Protocol):
    """A field of this type takes the class of its initial value."""


def create_plugin(
    function: Callable[..., Status],
    *,
    axis_counts: Collection[int] = (2, 3),
    min_ranges: int = 0,
    scratch_rows: int = 1,
) -> EstimatorPlugin:
    """Return the plugin of `function(ranges: Ranges, fix: Fix[, options]) -> Status`.

    The annotation of `options` is the dataclass of `localization.options`. `axis_counts` lists
    the values of `ranges.axis_count` that `function` supports. It is called with at least
    `min_ranges` ranges, and with more ranges than axes.
    """
    if not 0 <= scratch_rows <= MAX_SCRATCH_ROWS:
        raise ValueError(f"scratch_rows must be from 0 to {MAX_SCRATCH_ROWS}, got {scratch_rows}")
    options_type = _get_options_type(function)

    @dataclass
    class FunctionWithOptions:
        options: AnyOptions

        def solve_fix(self, ranges: Ranges, fix: Fix) -> Status:
            return function(ranges, fix, self.options)

    @dataclass
    class FunctionWithoutOptions:
        def solve_fix(self, ranges: Ranges, fix: Fix) -> Status:
            return function(ranges, fix)

    def create_estimator(site: Site, subject: int | None, options: Any) -> EstimatorInstance:
        settings = FixSettings(site)
        if settings.axis_count not in axis_counts:
            hint = "set localization.height_m, or --height-m in a replay"
            if settings.axis_count == 2:
                hint = "use a 3-D site with localization.height_m unset"
            raise ValueError(f"it cannot solve for {settings.axis_count} axes; {hint}")
        bound_function = FunctionWithOptions(options) if options_type else FunctionWithoutOptions()
        solver = _create_solver(settings, bound_function, scratch_rows)
        scheduler = _create_scheduler(
            settings, subject, solver, max(min_ranges, settings.axis_count + 1)
        )
        log_words = ESTIMATE_WORDS + settings.capacity * SUSPECT_WORDS + CHECK_WORDS
        return EstimatorInstance(scheduler, log_words, max_range_age_rounds=MAX_RANGE_AGE_ROUNDS)

    return EstimatorPlugin(create_estimator, options_type or NoOptions)


def _get_options_type(function: Callable[..., Status]) -> type | None:
    """Validate the signature of `function`, and return the type of its options, if it has any."""
    hints = typing.get_type_hints(function)
    types: list[Any] = [hints.get(name) for name in inspect.signature(function).parameters]
    has_options = len(types) == 3 and dataclasses.is_dataclass(types[2])
    if types[: 2 if has_options else None] != [Ranges, Fix] or hints.get("return") is not Status:
        raise TypeError(
            f"write the function as `def {function.__name__}(ranges: Ranges, fix: Fix) -> Status`; "
            "an optional third parameter takes a dataclass of options"
        )
    return types[2] if has_options else None


def _create_solver(settings: FixSettings, function: FixFunction, scratch_rows: int) -> FixSolver:
    capacity, height_m = settings.capacity, settings.site.height_m
    ranges = Ranges(
        axis_count=settings.axis_count,
        sigma_m=math.hypot(settings.range_sigma_m, settings.anchor_sigma_m),
        ranges_m=[0.0] * capacity,
        anchors_m=[create_zero_vector() for _ in range(capacity)],
        anchor_addresses=[0] * capacity,
        alarms=[0] * capacity,
        scratch=[[0.0] * capacity for _ in range(scratch_rows)],
    )
    return FixSolver(
        function,
        ranges,
        Fix([0.0] * capacity),
        Estimate(),
        anchors_um=[[0] * 3 for _ in range(capacity)],
        measured_ranges_m=[0.0] * capacity,
        height_offsets_m=[0.0] * capacity,
        origin_um=[0, 0, UNKNOWN if height_m is None else round(height_m * MILLION)],
        centre_z_um=round(settings.centre_m[2] * MILLION),
    )


def _create_scheduler(
    settings: FixSettings, subject: int | None, solver: FixSolver, min_ranges: int
) -> MultilaterationScheduler:
    site, capacity = settings.site, settings.capacity
    anchors = sorted(site.anchors_m)
    require_anchors(anchors)
    subjects = find_subjects(site, subject)
    round_us = round(site.round_s * MILLION)

    def create_tag(address: int) -> TagState:
        rounds = [RangingRound([StoredRange() for _ in range(capacity)]) for _ in range(2)]
        return TagState(address, RoundBuffer(rounds), [UNKNOWN] * 3)

    def create_pose(address: int) -> Pose:
        return Pose(NEVER_US, address, [round(1000 * each_m) for each_m in site.anchors_m[address]])

    return MultilaterationScheduler(
        solver,
        CostModel([0] * (capacity + 1), min_ranges),
        tags=[create_tag(address) for address in subjects],
        anchors=[AnchorPoses(create_pose(address), create_pose(address)) for address in anchors],
        tag_indices=index_by_address(subjects),
        anchor_indices=index_by_address(anchors),
        round_us=round_us,
        stale_timeout_us=max(MIN_STALE_TIMEOUT_US, round_us * 3 // 2),
    )
