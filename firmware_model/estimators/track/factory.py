"""Builds the tracker's initial state. Runs at setup, not in firmware."""

from dataclasses import replace

from firmware_model.estimators.fix import robust
from firmware_model.estimators.fix.scheduler import FixScheduler
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.track.adaptive_noise import (
    MIN_NOISE_M,
    ProcessNoiseEstimator,
    RangeNoiseEstimator,
)
from firmware_model.estimators.track.biases import LinkBias
from firmware_model.estimators.track.filter import RangeFilter
from firmware_model.estimators.track.flop_bounds import declare_track_bounds
from firmware_model.estimators.track.gaussian import create_gaussian
from firmware_model.estimators.track.scheduler import TrackScheduler
from firmware_model.estimators.track.track_manager import TrackManager
from firmware_model.estimators.track.tuning import Tuning
from firmware_model.plugins.estimator import EstimatorPlugin, NoOptions
from firmware_model.port import create_port
from firmware_model.site import EstimatorInstance, Site

MAX_LINKS = 24  # the cost of a range is quadratic in the number of links
TRACK_TIMEOUT_US = 30_000_000  # until then, a lost tag's last position is the prior
ACQUISITION_TIMEOUT_US = 600_000
MAX_FILTER_ROUND_S = 2.5  # a prediction over a longer round is less accurate than a single fix
INITIAL_NOISE_M = 0.08
MAX_SCALE_ERROR = 6.0  # the scale error's prior across a wide site, in noise sigmas


def create_estimator(site: Site, subject: int | None, options: NoOptions) -> EstimatorInstance:
    settings = FixSettings(site)
    fix_instance = robust.create_estimator(site, subject, options)
    fix_scheduler = fix_instance.estimator
    assert isinstance(fix_scheduler, FixScheduler)
    tuning = Tuning()
    scale_per_m = min(tuning.scale_per_m, MAX_SCALE_ERROR / settings.side_m)
    tuning = replace(tuning, scale_per_m=scale_per_m)
    link_count = min(settings.capacity, MAX_LINKS)
    shared_state_count = 2 * settings.axis_count + 2
    state_count = shared_state_count + 2 * link_count
    # One redundant range rules out the mirror solution. Without one, the `side` option does.
    relies_on_side = (
        settings.capacity == settings.axis_count and settings.get_option("side") is not None
    )
    min_ranges = settings.axis_count + int(not relies_on_side)
    fix_scheduler.tracker.track_timeout_us = max(
        fix_scheduler.tracker.track_timeout_us, TRACK_TIMEOUT_US
    )

    def create_track_manager() -> TrackManager:
        configured_sigma_m = site.range_sigma_m or 0.0
        noise = RangeNoiseEstimator(
            max(configured_sigma_m, INITIAL_NOISE_M),
            min_sigma_m=max(configured_sigma_m, MIN_NOISE_M),
            max_sigma_m=settings.max_range_sigma_m,
        )
        links = [LinkBias(index) for index in range(shared_state_count, state_count, 2)]
        process_noise = ProcessNoiseEstimator(tuning.process_noise_m2ps3)
        range_filter = RangeFilter(
            create_gaussian(state_count), links, noise, process_noise, settings.axis_count
        )
        return TrackManager(range_filter, min_ranges)

    scheduler = TrackScheduler(
        fix_scheduler=fix_scheduler,
        fix_port=create_port(range_capacity=0),
        track_managers=[create_track_manager() for _ in fix_scheduler.links.tags],
        tuning=tuning,
        bounds=declare_track_bounds(settings, link_count, state_count),
        is_filter_enabled=site.round_s <= MAX_FILTER_ROUND_S,
        acquisition_timeout_us=ACQUISITION_TIMEOUT_US if site.round_s < 1 else 0,
    )
    return EstimatorInstance(scheduler, fix_instance.log_words)


PLUGIN = EstimatorPlugin(create_estimator, is_recursive=True)
