"""Estimates and ranges paired with the ground truth at the time that they describe."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from firmware_model.outputs import UNKNOWN, Status
from firmware_model.units import PS_PER_S
from nodesim.analysis.alignment import align_steps, assign_step_indices
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray, Mask, compute_lengths_m, get_positions_m
from nodesim.trace import Columns
from nodesim.trace.encoding import concatenate_chunks, select_rows

# These statuses mean insufficient data, so the fix counts as missing, not as an error.
UNUSABLE_STATUSES = (Status.UNDERDETERMINED, Status.STALE, Status.DISCONNECTED)


@dataclass(frozen=True)
class ScoredFixes:
    """A chunk of fixes. Positions are rows of x, y and z in world coordinates, with NaN for unknown
    values.
    """

    rows: Columns
    usable: Mask
    estimate_m: FloatArray
    truth_m: FloatArray
    aligned_m: FloatArray  # equals `estimate_m` unless the run is anchorless

    @property
    def error_m(self) -> FloatArray:
        return compute_lengths_m(self.aligned_m - self.truth_m)

    @property
    def horizontal_error_m(self) -> FloatArray:
        error_m: FloatArray = np.hypot(*(self.aligned_m - self.truth_m)[:, :2].T)
        return error_m


def iter_scored_fixes(run: Run) -> Iterator[ScoredFixes]:
    round_ps = round(run.header.round_s * PS_PER_S)
    chunks = run.iter_published("estimates")
    if run.header.anchorless:
        chunks = _rechunk_by_step(chunks, round_ps)
    for rows in chunks:
        estimate_m = get_positions_m(rows) + run.header.origin_m
        if run.header.dimensions == 2 or run.header.height_m is not None or run.header.mirrored:
            estimate_m[:, 2] = np.nan
        truth_m = run.truth.get_positions_m(rows["subject"], rows["time_ps"])
        usable = is_usable(rows)
        aligned_m = estimate_m.copy()
        if run.header.anchorless:
            is_known = ~np.isnan(estimate_m + truth_m)
            dimensions = 3 if is_known[:, 2].any() else 2
            steps = assign_step_indices(rows["subject"], rows["time_ps"], round_ps)
            fit_mask = usable & is_known[:, :dimensions].all(axis=1)
            # A protection level refers to the frame of the verified nodes.
            is_verified = fit_mask & (rows["status"] == Status.OK)
            is_verified &= np.isfinite(get_protection_levels_m(rows))
            has_frame = np.bincount(steps, is_verified)[steps] > dimensions
            aligned_m[:, :dimensions] = align_steps(
                estimate_m[:, :dimensions],
                truth_m[:, :dimensions],
                steps,
                np.where(has_frame, is_verified, fit_mask),
            )
        yield ScoredFixes(rows, usable, estimate_m, truth_m, aligned_m)


def is_usable(estimates: Columns) -> Mask:
    has_position = (estimates["x_um"] != UNKNOWN) & (estimates["y_um"] != UNKNOWN)
    usable: Mask = has_position & ~np.isin(estimates["status"], UNUSABLE_STATUSES)
    return usable


def get_protection_levels_m(estimates: Columns) -> FloatArray:
    """Return each estimate's protection level, or infinity where it has none."""
    level_um = estimates.get("protection_level_um", np.full(len(estimates["status"]), UNKNOWN))
    return np.where(level_um < 0, np.inf, level_um / 1e6)


def compute_range_errors_m(run: Run, ranges: Columns) -> FloatArray:
    true_m = run.truth.compute_distances_m(
        ranges["initiator"], ranges["responder"], ranges["time_ps"]
    )
    return ranges["range_mm"] / 1e3 - true_m


def get_status_name(code: int) -> str:
    return Status(code).name.lower() if 0 <= code <= max(Status) else "other"


def _rechunk_by_step(chunks: Iterator[Columns], round_ps: int) -> Iterator[Columns]:
    """Yield the rows of `chunks`, split only at map boundaries."""
    pending: list[Columns] = []
    for chunk in chunks:
        rows = concatenate_chunks([*pending, chunk], chunk)
        steps = assign_step_indices(rows["subject"], rows["time_ps"], round_ps)
        pending = [select_rows(rows, steps == steps[-1])]
        if steps[-1]:
            yield select_rows(rows, steps < steps[-1])
    yield from pending
