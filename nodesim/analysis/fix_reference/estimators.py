"""The baselines as Python estimators, for runs and replays. They use ranges only."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import batched

import numpy as np

from firmware_model.estimators.fix import settings as defaults
from nodesim.analysis.fix_reference import baselines
from nodesim.analysis.fix_reference.trials import (
    FixEstimates,
    FloatArray,
    Observations,
    TrialConfig,
    compute_lines_of_sight,
)
from nodesim.errors import InputError
from nodesim.runtime.python_estimator.epoch import Epoch, Fix, Measurement
from nodesim.schema_types import MAX_COORDINATE_M

MIN_ANCHORS = 3
MAX_ANCHORS = 32  # the nearest; the cost of LMedS is cubic in their number
MAX_BATCH_SIZE = 32
COLLINEAR_RATIO = 1e-3  # of the anchors' extent across their main axis to their extent along it
MEDIAN_TO_SIGMA = 1.4826
PRIOR_SIGMA_SIDES = 10  # there is no prior fix
GRID_LEVELS = 40
GRID_ZOOM = 4
FINAL_CELL_SIGMAS = 0.25


@dataclass(frozen=True)
class _Batch:
    """Tags with equally many anchors. Arrays are indexed by tag and anchor."""

    tag_ids: list[str]
    anchor_ids: list[list[str]]
    times_s: FloatArray  # by tag: the mean time of the ranges in use
    observations: Observations
    heights_m: FloatArray  # of the anchors above the tag


type _Solver = Callable[[TrialConfig, Observations, FloatArray], FixEstimates]


def locate_with_lmeds(epoch: Epoch) -> dict[str, Fix]:
    return _locate_tags(epoch, baselines.solve_lmeds)


def locate_with_wls1(epoch: Epoch) -> dict[str, Fix]:
    return _locate_tags(epoch, baselines.solve_wls1)


def locate_with_elsa(epoch: Epoch) -> dict[str, Fix]:
    return _locate_tags(epoch, _solve_elsa)


def _locate_tags(epoch: Epoch, solve: _Solver) -> dict[str, Fix]:
    _check_site(epoch)
    batches = list(_iter_batches(epoch))
    if not batches:
        return {}
    config, fixes = _create_config(epoch, batches), {}
    for batch in batches:
        estimates = solve(config, batch.observations, batch.heights_m)
        for index, tag_id in enumerate(batch.tag_ids):
            position_m, probabilities = estimates.position_m[index].tolist(), None
            if not all(abs(coordinate_m) <= MAX_COORDINATE_M for coordinate_m in position_m):
                continue  # the iteration has diverged
            if epoch.height_m is not None:
                position_m.append(epoch.height_m)
            if estimates.attack_probabilities is not None:
                values = estimates.attack_probabilities[index].tolist()
                probabilities = dict(zip(batch.anchor_ids[index], values, strict=True))
            fixes[tag_id] = Fix(position_m, batch.times_s[index], None, probabilities)
    return fixes


def _check_site(epoch: Epoch) -> None:
    if len(epoch.anchors_m) < MIN_ANCHORS:
        raise InputError(
            f"needs at least {MIN_ANCHORS} anchors, and the site has {len(epoch.anchors_m)}. "
            "Without anchors, use stress."
        )
    if epoch.dimensions == 3 and epoch.height_m is None:
        raise InputError(
            "solves for x and y only, and the site is 3-D. Set localization.height_m, or use "
            "robust."
        )
    if not epoch.anchor_motions and _is_collinear(np.array(list(epoch.anchors_m.values()))[:, :2]):
        raise InputError(
            "cannot tell a position from its mirror image, because the anchors are collinear. Use "
            "robust with localization.side."
        )


def _is_collinear(points_m: FloatArray) -> bool:
    length_m, width_m = np.linalg.svd(points_m - points_m.mean(axis=0), compute_uv=False)
    return bool(width_m <= COLLINEAR_RATIO * length_m)


def _iter_batches(epoch: Epoch) -> Iterator[_Batch]:
    """Yield the tags whose latest range to each anchor determines a position."""
    links_by_tag: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for measurement in epoch.ranges:
        tag_id, anchor_id = measurement.initiator, measurement.responder
        if tag_id in epoch.anchors_m:
            tag_id, anchor_id = anchor_id, tag_id
        if anchor_id in epoch.anchors_m and tag_id not in epoch.anchors_m:
            links_by_tag[tag_id][anchor_id] = measurement
    tags_by_count: dict[int, list[tuple[str, list[str], FloatArray]]] = defaultdict(list)
    for tag_id, links in links_by_tag.items():
        anchor_ids = sorted(links, key=lambda name: (links[name].range_m, name))[:MAX_ANCHORS]
        rows = np.array(
            [
                (time_s, range_m, *epoch.locate_anchor(name, time_s))
                for name in anchor_ids
                for time_s, _, _, range_m in [links[name]]
            ]
        )
        if len(rows) >= MIN_ANCHORS and not _is_collinear(rows[:, 2:4]):
            tags_by_count[len(rows)].append((tag_id, anchor_ids, rows))
    for tags in tags_by_count.values():
        for chunk in batched(tags, MAX_BATCH_SIZE, strict=False):
            tag_ids, anchor_id_lists, tables = map(list, zip(*chunk, strict=True))
            yield _create_batch(tag_ids, anchor_id_lists, np.array(tables), epoch.height_m)


def _create_batch(
    tag_ids: list[str], anchor_ids: list[list[str]], rows: FloatArray, height_m: float | None
) -> _Batch:
    """`rows` has the time, the range and the anchor's coordinates, by tag and anchor."""
    times_s, ranges_m, anchors_m = rows[..., 0], rows[..., 1], rows[..., 2:4]
    heights_m = np.zeros_like(ranges_m) if height_m is None else rows[..., 4] - height_m
    # The initial estimate is linear least squares on the differences of the squared ranges.
    centres_m = anchors_m.mean(axis=1)
    offsets_m = anchors_m - centres_m[:, None]
    values_m2 = (offsets_m**2).sum(axis=-1) + heights_m**2 - ranges_m**2
    initial_m = centres_m + (np.linalg.pinv(2 * offsets_m) @ values_m2[..., None])[..., 0]
    initial_m = np.clip(initial_m, *_compute_search_box_m(anchors_m, ranges_m))
    observations = Observations(
        anchors_m, np.zeros_like(anchors_m), ranges_m, np.zeros_like(ranges_m), initial_m
    )
    return _Batch(tag_ids, anchor_ids, times_s.mean(axis=1), observations, heights_m)


def _compute_search_box_m(
    anchors_m: FloatArray, ranges_m: FloatArray
) -> tuple[FloatArray, FloatArray]:
    """Return the corners of a box that contains the tag, unless half its ranges are too short."""
    margin_m = np.median(np.abs(ranges_m), axis=-1, keepdims=True)
    return anchors_m.min(axis=-2) - margin_m, anchors_m.max(axis=-2) + margin_m


def _create_config(epoch: Epoch, batches: list[_Batch]) -> TrialConfig:
    """Scale the noise and the attack prior to the site, with the defaults of `vmp`."""
    sigma_m = epoch.range_sigma_m or _estimate_sigma_m(batches)
    sigma_m = max(math.hypot(sigma_m, epoch.anchor_sigma_m), defaults.MIN_SIGMA_M)
    side_m = float(np.ptp(list(epoch.anchors_m.values()), axis=0).max())
    scale_m = max(defaults.ATTACK_FRACTION_OF_SIDE * side_m, defaults.ATTACK_SIGMAS * sigma_m)
    settings = {key: value for key, value in epoch.settings.items() if value is not None}
    return TrialConfig(
        range_sigma_m=sigma_m,
        anchor_sigma_m=0.0,  # included in `sigma_m`
        attack_rate=settings.get("attack_rate", defaults.DEFAULT_ATTACK_RATE),
        attack_mean_m=settings.get("attack_mean_m", scale_m),
        attack_variance_m2=settings.get("attack_sigma_m", scale_m) ** 2,
        prior_sigma_m=PRIOR_SIGMA_SIDES * max(side_m, scale_m),
    )


def _estimate_sigma_m(batches: list[_Batch]) -> float:
    """Return the standard LMedS scale estimate, with its small-sample correction, over all tags."""
    sigmas_m = [
        baselines.find_least_median(batch.observations, batch.heights_m)[2]
        * (1 + 5 / (batch.heights_m.shape[1] - 2))
        for batch in batches
    ]
    return MEDIAN_TO_SIGMA * float(np.median(np.concatenate(sigmas_m)))


def _solve_elsa(
    config: TrialConfig, observations: Observations, heights_m: FloatArray
) -> FixEstimates:
    trials = zip(observations.anchors_m, observations.ranges_m, heights_m, strict=True)
    position_m = np.array([_search_nested_grids(config, *trial) for trial in trials])
    distances_m = compute_lines_of_sight(observations.anchors_m, position_m, heights_m)[0]
    inlier, outlier = baselines.compute_label_likelihoods(
        config, observations.ranges_m - distances_m
    )
    return FixEstimates(position_m, attack_probabilities=outlier / (inlier + outlier))


def _search_nested_grids(
    config: TrialConfig, anchors_m: FloatArray, ranges_m: FloatArray, heights_m: FloatArray
) -> FloatArray:
    """Repeat ELSA's grid search around its best cell, until a cell is well below the noise.

    The paper's single grid resolves a fiftieth of the site. Here a cell's size counts as noise.
    """
    unit_grid = baselines.build_grid_m(TrialConfig(size_m=(1.0, 1.0))) - 0.5
    lower_m, upper_m = _compute_search_box_m(anchors_m, ranges_m)
    centre_m: FloatArray = (lower_m + upper_m) / 2
    side_m = float((upper_m - lower_m).max())
    for _ in range(GRID_LEVELS):
        cells_m, cell_m = centre_m + side_m * unit_grid, side_m / baselines.GRID_CELLS_PER_SIDE
        residuals_m = baselines.compute_grid_residuals_m(cells_m, anchors_m, ranges_m, heights_m)
        likelihoods = baselines.compute_label_likelihoods(config, residuals_m, cell_m**2 / 4)
        best_index = np.log(np.add(*likelihoods)).sum(axis=1).argmax()
        centre_m = cells_m[best_index]
        if np.abs(unit_grid[best_index]).max() < unit_grid.max() - 1e-9:  # else move the grid
            if cell_m <= FINAL_CELL_SIGMAS * config.range_sigma_m:
                break
            side_m /= GRID_ZOOM
    return centre_m
