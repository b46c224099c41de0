"""Declares the FLOP bounds of the filter's slices. None depends on an item count."""

from firmware_model.estimators.fix.flop_bounds import assume_settings
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.flop_budget import get_flop_weights
from firmware_model.estimators.track.filter import RangeFilter
from firmware_model.estimators.track.gaussian import NO_FROZEN_INDEX, Gaussian
from firmware_model.estimators.track.scheduler import TrackBounds, TrackScheduler
from firmware_model.estimators.track.track_manager import TrackManager
from firmware_model.lang import assume_fields, declare_flop_bound


def declare_track_bounds(settings: FixSettings, link_count: int, state_count: int) -> TrackBounds:
    weights, axis_count = get_flop_weights(settings.site), settings.axis_count
    common = (
        assume_settings(settings)
        | assume_fields(RangeFilter, axis_count=axis_count, link_biases=link_count)
        | assume_fields(
            Gaussian,
            size=range(state_count + 1),
            first_frozen_index=range(NO_FROZEN_INDEX, 2 * axis_count + 1),
        )
    )
    idle = common | assume_fields(TrackManager, is_tracking=False)
    return TrackBounds(
        tracked_range=declare_flop_bound(TrackScheduler.process_range, weights, common),
        idle_range=declare_flop_bound(TrackScheduler.process_range, weights, idle),
        publish=declare_flop_bound(TrackScheduler.publish_next_track, weights, common),
    )
