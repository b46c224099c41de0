"""Replay planning: the estimator, its site description and the epoch boundaries."""

import math
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from firmware_model.site import Role, Site
from nodesim.datafiles.cells import FloatArray
from nodesim.errors import InputError, SettingError
from nodesim.log_replay.diagnostics import check_anchor_positions
from nodesim.log_replay.node_ids import format_ids
from nodesim.log_replay.recording import Recording
from nodesim.log_replay.round_detection import RoundDetector
from nodesim.planning.estimators import FirmwareEstimator, ResolvedEstimator, get_plugin
from nodesim.planning.nlos_prior import get_nlos_prior
from nodesim.scenario.schema.cpu import Cpu
from nodesim.scenario.schema.localization import Localization
from nodesim.schema_types import MAX_EXTENT_M, SchemaModel
from nodesim.trace import IntArray
from nodesim.world.processors import FLOP_WEIGHTS

MAX_ESTIMATES = 50_000_000  # subject count times epoch count
COPLANAR_TOLERANCE_M = 0.1
DEFAULT_CEILING_HEIGHT_M = 3.0
FILTER_PERIOD_S = 0.2  # a filter can publish estimates before a slow round completes
MAX_PERIOD_S = 0.5  # for a continuous log; gives at least 1 Hz, even after a gap


class Doppler(SchemaModel):
    carrier_mhz: Annotated[float, Field(ge=100, le=20_000)] | None = None
    """Carrier frequency. If unset, the log's Doppler shifts are ignored."""
    sigma_hz: Annotated[float, Field(gt=0, le=1e5)] = 10.0


class Settings(SchemaModel):
    localization: Localization = Localization()
    cpu: Cpu = Cpu()
    doppler: Doppler = Doppler()


@dataclass(frozen=True)
class ReplayPlan:
    recording: Recording
    resolved_estimator: ResolvedEstimator
    anchorless: bool
    site: Site  # contains no ground truth
    origin_m: FloatArray
    period_s: float  # epoch interval, and period of the FLOP budget
    mean_round_s: float  # over the whole log, so only for scoring
    epoch_ends: IntArray  # index of each epoch's last range
    mirrored: bool  # a reflection in the anchor plane fits equally well, with the same x and y
    notes: tuple[str, ...]

    @property
    def estimator(self) -> str:
        return self.resolved_estimator.name

    @property
    def subjects(self) -> tuple[int, ...]:
        roles = self.site.roles
        return tuple(i for i, role in enumerate(roles) if self.anchorless or role != Role.ANCHOR)


def pad_to_3d(coordinates: FloatArray) -> FloatArray:
    """Pad rows of `coordinates` to x, y and z, with z = 0 where it is missing."""
    return np.pad(coordinates, ((0, 0), (0, 3 - coordinates.shape[1])))


def create_plan(
    recording: Recording,
    settings: Settings,
    estimator: ResolvedEstimator,
    dimensions: int | None = None,
) -> ReplayPlan:
    plugin = get_plugin(estimator)
    if plugin and plugin.is_distributed:
        raise SettingError(
            "localization.estimator",
            f"{estimator.name} needs peer messages, which a log does not contain. Use stress.",
        )
    anchorless = not (plugin.needs_anchors if plugin else recording.anchors)
    options: dict[str, Any] = settings.localization.model_dump()
    options["flop_weights"] = FLOP_WEIGHTS[settings.cpu.flop_convention]
    round_detector = RoundDetector(recording)
    median_range_m = float(np.median(np.abs(recording.range_m[: round_detector.prefix_row_count])))
    median_range_m = min(max(median_range_m, 1.0), MAX_EXTENT_M)
    height_m = None if anchorless else settings.localization.height_m
    notes = []
    mirrored = False

    if anchorless:
        dimensions = dimensions or 2
        origin_m, anchors_m = np.zeros(3), {}
        half_extent_m = median_range_m * max(2.0, math.sqrt(len(recording.ids)) / 2)
        lower_m, upper_m = np.full(3, -half_extent_m), np.full(3, half_extent_m)
    else:
        notes += _check_anchors(recording, estimator)
        positions_m = np.array([rows[0, 1:] for rows in recording.anchors.values()])
        dimensions = min(dimensions or 3, positions_m.shape[1])
        if dimensions == 2 and height_m:
            raise SettingError(
                "localization.height_m",
                "requires anchor heights. Add a z_m column to the anchors file.",
            )
        positions_m = pad_to_3d(positions_m[:, :dimensions])
        origin_m = np.round((positions_m.min(axis=0) + positions_m.max(axis=0)) / 2)
        positions_m -= origin_m
        anchors_m = dict(
            zip(recording.anchors, map(tuple, positions_m.round(6).tolist()), strict=True)
        )
        lower_m, upper_m = _estimate_site_bounds(recording, positions_m, median_range_m)
        height_m = None if dimensions == 2 or height_m is None else height_m - origin_m[2]
        is_coplanar = dimensions == 3 and np.ptp(positions_m[:, 2]) < COPLANAR_TOLERANCE_M
        if is_coplanar and height_m is None and options["side"] is None:
            mirrored = True
            options["side"] = "-z"
            notes.append(
                "all anchors have the same height, so the sign of z is ambiguous. z is assumed "
                "below the anchor plane and is not scored. Specify --height-m, or --set "
                "localization.side=-z or +z"
            )
    if dimensions == 2:
        lower_m[2] = upper_m[2] = 0.0

    carrier_mhz = None if recording.doppler_hz is None else settings.doppler.carrier_mhz
    if recording.doppler_hz is not None and not carrier_mhz and not anchorless:
        notes.append("Doppler shifts are not used without --set doppler.carrier_mhz=MHZ")
    if recording.doppler_hz is None and settings.doppler.carrier_mhz:
        notes.append("doppler.carrier_mhz is set, but the log has no doppler_hz column")
    subject_role = Role.PEER if anchorless else Role.TAG
    pairs = np.divmod(np.unique(recording.link_ids), len(recording.ids))
    nlos_probability, nlos_mean_m = get_nlos_prior(settings.localization, None)
    site = Site(
        roles=tuple(
            Role.ANCHOR if i in anchors_m else subject_role for i in range(len(recording.ids))
        ),
        anchors_m=anchors_m,
        dimensions=dimensions,
        lower_m=tuple(lower_m.tolist()),
        upper_m=tuple(upper_m.tolist()),
        round_s=round_detector.round_s,
        max_neighbours=int(np.bincount(np.concatenate(pairs)).max()),
        range_sigma_m=settings.localization.range_sigma_m,
        height_m=height_m,
        carrier_hz=1e6 * carrier_mhz if carrier_mhz else None,
        doppler_sigma_hz=settings.doppler.sigma_hz if carrier_mhz else None,
        nlos_probability=nlos_probability,
        nlos_mean_m=nlos_mean_m,
        options=options,
    )
    period_s = round_detector.round_s
    if round_detector.is_continuous():
        is_recursive = plugin is not None and plugin.is_recursive
        period_s = min(period_s, FILTER_PERIOD_S if is_recursive else MAX_PERIOD_S)
    epoch_ends = round_detector.find_epoch_ends(period_s)
    subject_count = len(recording.ids) - len(anchors_m)
    if subject_count * len(epoch_ends) > MAX_ESTIMATES:
        raise InputError(
            f"{recording.path}: {subject_count:,} nodes over {len(epoch_ends):,} epochs exceed "
            f"the limit of {MAX_ESTIMATES:,} estimates. Split the log."
        )
    return ReplayPlan(
        recording,
        estimator,
        anchorless,
        site,
        origin_m,
        period_s,
        round_detector.measure_mean_round_s(epoch_ends),
        epoch_ends,
        mirrored,
        tuple(notes),
    )


def _check_anchors(recording: Recording, estimator: ResolvedEstimator) -> list[str]:
    if not recording.anchors:
        raise InputError(
            f"{recording.path}: the estimator {estimator.name} needs anchors. Specify "
            "--anchors FILE or --estimator stress."
        )
    is_anchor = np.isin([recording.initiator, recording.responder], list(recording.anchors))
    unused_count = int((is_anchor[0] == is_anchor[1]).sum())
    if unused_count == len(recording.range_m):
        anchors = format_ids(recording.ids[address] for address in recording.anchors)
        logged = format_ids(recording.ids[address] for address in recording.ranged_addresses)
        raise InputError(
            f"{recording.path}: no range joins an anchor ({anchors}) to another node; the log "
            f"has {logged}. Use the same ids in both files, and leave the tags out of the "
            "anchors' file."
        )
    check_anchor_positions(recording)
    if unused_count and isinstance(estimator, FirmwareEstimator):
        links = np.unique(recording.link_ids[is_anchor[0] == is_anchor[1]])
        pairs = zip(*np.divmod(links, len(recording.ids)), strict=True)
        names = format_ids(f"{recording.ids[low]} to {recording.ids[high]}" for low, high in pairs)
        return [
            f"{unused_count:,} ranges do not join a tag to an anchor, and {estimator.name} ignores "
            f"them: {names}"
        ]
    return []


def _estimate_site_bounds(
    recording: Recording, positions_m: FloatArray, median_range_m: float
) -> tuple[FloatArray, FloatArray]:
    """Return the lower and upper corners of the bounding box expected to contain the tags."""
    extent_m = float(np.ptp(positions_m, axis=0).max())
    if extent_m > MAX_EXTENT_M:
        raise InputError(
            f"{recording.path}: its anchors span {extent_m:,.0f} m, and the limit is "
            f"{MAX_EXTENT_M:,.0f}. Check their coordinates and units."
        )
    # If the median range exceeds the anchors' extent, the tags are outside their bounding box.
    margin_m = 2 * median_range_m if median_range_m > extent_m else 0.1 * extent_m
    lower_m = positions_m.min(axis=0) - (margin_m, margin_m, DEFAULT_CEILING_HEIGHT_M)
    return lower_m, positions_m.max(axis=0) + np.array((margin_m, margin_m, 0.0))
