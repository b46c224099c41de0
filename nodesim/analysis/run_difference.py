"""Differences between the outputs of two runs of the same deployment."""

from typing import Any

import numpy as np

from firmware_model.units import PS_PER_US
from nodesim.analysis.fixes import iter_scored_fixes
from nodesim.analysis.run import Run
from nodesim.analysis.truth import FloatArray, compute_lengths_m
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import concatenate_chunks, select_rows

MATCH_TOLERANCE_US = 500
_AXES = ("x_m", "y_m", "z_m")


def compute_run_difference(run: Run, reference: Run) -> dict[str, Any]:
    """Compare the estimates and ranges that `run` and `reference` produced for the same time."""
    run_rows, reference_rows = _match_rows(
        _read_usable_estimates(run), _read_usable_estimates(reference), ("subject",)
    )
    position_differences_m = compute_lengths_m(
        np.column_stack([run_rows[axis] - reference_rows[axis] for axis in _AXES])
    )
    run_rows, reference_rows = (source.read_published("ranges") for source in (run, reference))
    run_rows, reference_rows = _match_rows(
        run_rows, reference_rows, ("node", "initiator", "responder")
    )
    range_differences_m = np.abs(run_rows["range_mm"] - reference_rows["range_mm"]) / 1e3
    return {
        "position": _summarize_differences(position_differences_m),
        "range": _summarize_differences(range_differences_m),
    }


def _read_usable_estimates(run: Run) -> Columns:
    """Return the usable estimates.

    Anchorless maps are aligned, since each run has its own coordinate frame.
    """
    parts = (
        select_rows(
            {**fixes.rows, **dict(zip(_AXES, fixes.aligned_m.T, strict=True))}, fixes.usable
        )
        for fixes in iter_scored_fixes(run)
    )
    return concatenate_chunks(parts, ("subject", "time_ps", *_AXES))


def _match_rows(
    run_rows: Columns, reference_rows: Columns, keys: tuple[str, ...]
) -> tuple[Columns, Columns]:
    """Return the rows that match in `keys` and time, which are adjacent after a joint sort."""
    run_row_count = len(run_rows["time_ps"])
    combined = {
        name: np.concatenate([run_rows[name], reference_rows[name]]) for name in ("time_ps", *keys)
    }
    order: IntArray = np.lexsort(list(combined.values()))
    first, second = order[:-1], order[1:]
    is_pair = (first < run_row_count) != (second < run_row_count)
    is_pair &= (
        combined["time_ps"][second] - combined["time_ps"][first] < MATCH_TOLERANCE_US * PS_PER_US
    )
    for key in keys:
        is_pair &= combined[key][first] == combined[key][second]
    first, second = first[is_pair], second[is_pair]
    return select_rows(run_rows, np.minimum(first, second)), select_rows(
        reference_rows, np.maximum(first, second) - run_row_count
    )


def _summarize_differences(differences_m: FloatArray) -> dict[str, Any]:
    differences_m = differences_m[~np.isnan(differences_m)]
    if not len(differences_m):
        return {"compared": 0, "rms_m": None, "max_m": None}
    rms_m = float(np.sqrt(np.mean(differences_m**2)))
    return {"compared": len(differences_m), "rms_m": rms_m, "max_m": float(differences_m.max())}
