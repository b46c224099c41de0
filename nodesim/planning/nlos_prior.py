"""The NLOS statistics that a site declares to its estimators."""

from statistics import fmean

from nodesim.scenario.schema.fix_options import FixOptions
from nodesim.scenario.schema.physics import Channel

# For a log, whose channel is unknown.
DEFAULT_PROBABILITY = 0.2
DEFAULT_MEAN_M = 0.3
WALL_CROSSING_PROBABILITY = 0.5


def get_nlos_prior(options: FixOptions, channel: Channel | None) -> tuple[float, float]:
    """Return the probability that a range is NLOS, and its mean excess length if so."""
    causes = [(DEFAULT_PROBABILITY, DEFAULT_MEAN_M)] if channel is None else _list_causes(channel)
    probability = sum(weight for weight, _ in causes)
    mean_m = DEFAULT_MEAN_M
    if causes:
        mean_m = sum(weight * excess_m for weight, excess_m in causes) / probability
    if options.blocked_share is not None:
        probability = options.blocked_share
    return min(probability, 1.0), options.blocked_bias_m or mean_m


def _list_causes(channel: Channel) -> list[tuple[float, float]]:
    causes = [
        (channel.blocked_share, channel.blocked_bias_m),
        (channel.outlier_share, channel.outlier_m),
    ]
    if channel.walls:
        causes.append((WALL_CROSSING_PROBABILITY, fmean(wall.bias_m for wall in channel.walls)))
    return [cause for cause in causes if all(cause)]
