"""The site configuration, from which each node's initial state is built."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

from firmware_model.port import MAX_MESSAGE_BYTES, Estimator

DEFAULT_ALERT_LIMIT_M = 0.5
ALERT_LIMIT_SIGMAS = 15


class Role(IntEnum):
    ANCHOR = 0  # has a known position
    TAG = 1  # ranges to anchors
    PEER = 2  # ranges to anchors, tags and other peers
    RELAY = 3  # does not range


@dataclass(frozen=True)
class Site:
    """The site as firmware knows it: no ground truth except the anchors' declared positions.

    Positions are relative to the site's origin.
    """

    roles: tuple[Role, ...]  # by address
    anchors_m: Mapping[int, tuple[float, float, float]]  # by address; z is 0 in 2-D
    dimensions: int
    lower_m: tuple[float, float, float]  # the bounding box in which nodes are expected
    upper_m: tuple[float, float, float]
    round_s: float  # the interval between epochs
    max_neighbours: int  # the maximum number of links in one node's tables
    reach_m: float | None = None  # the maximum radio range, r0
    range_sigma_m: float | None = None  # None: estimate it from the data
    height_m: float | None = None  # of every tag, if known: solve for x and y in a 3-D site
    carrier_hz: float | None = None
    anchor_sigma_m: float = 0.0  # of the anchors' declared and reported positions, on each axis
    anchor_velocity_sigma_mps: float = 0.0
    doppler_sigma_hz: float | None = None  # None: ranges have no Doppler measurement
    nlos_probability: float = 0.0  # of a range being NLOS
    nlos_mean_m: float = 0.0  # the mean excess length of an NLOS range
    options: Mapping[str, Any] = field(default_factory=dict)  # the `localization` table

    @property
    def alert_limit_m(self) -> float:
        """The largest protection level of an `OK` estimate. A learned sigma never raises it."""
        default_m = max(DEFAULT_ALERT_LIMIT_M, ALERT_LIMIT_SIGMAS * (self.range_sigma_m or 0.0))
        return self.options.get("alert_limit_m") or default_m


@dataclass(frozen=True)
class EstimatorInstance:
    """An estimator's initial state, and the resources that it requires from the node."""

    estimator: Estimator
    log_words: int  # the maximum that one slice publishes
    message_slots_per_round: int = 0  # opportunities to broadcast a message
    max_message_bytes: int = MAX_MESSAGE_BYTES  # determines the message slots' length
    max_range_age_rounds: float = 2.5  # the defences check a fix against ranges this near its time
