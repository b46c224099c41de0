"""Finds the ranges from which a published fix was computed."""

import numpy as np

from firmware_model.estimators.fix.range_age import MAX_AGE_ROUNDS
from firmware_model.outputs import Status
from firmware_model.units import PS_PER_S
from nodesim.analysis.exchanges import Row, read_node_ranges
from nodesim.analysis.run import Run
from nodesim.analysis.truth import Mask
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import select_rows

TOLERANCE_ROUNDS = 0.001  # published times are rounded, and measured by several clocks


def find_fix_suspects(run: Run, fix: Row) -> Columns:
    """Return the attack probabilities that were published with `fix`."""
    tolerance_ps = TOLERANCE_ROUNDS * run.header.round_s * PS_PER_S

    def is_in_fix(rows: Columns) -> Mask:
        mask: Mask = np.abs(rows["time_ps"] - fix["time_ps"]) <= tolerance_ps
        mask &= rows["subject"] == fix["subject"]
        return mask

    return run.filter_rows("suspects", is_in_fix)


def find_fix_ranges(run: Run, fix: Row, suspects: Columns) -> Columns:
    """Return one range per neighbour that `fix` used, from any round.

    An anchored fix assesses each anchor that it used, so `suspects` lists them.
    """
    rows = read_node_ranges(run, [fix["subject"]])
    round_ps = run.header.round_s * PS_PER_S
    tolerance_ps = TOLERANCE_ROUNDS * round_ps
    age_ps = fix["time_ps"] - rows["time_ps"]
    is_selected = np.abs(age_ps) <= MAX_AGE_ROUNDS * round_ps + tolerance_ps
    is_failed = fix["status"] in (Status.UNDERDETERMINED, Status.INCONSISTENT)
    if not run.header.anchorless and len(suspects["suspect"]):
        neighbours = rows["initiator"] + rows["responder"] - fix["subject"]
        is_selected &= np.isin(neighbours, suspects["suspect"])
        # A fix describes either the mean time of its ranges, or the time of the newest.
        nearest = _select_per_link(rows, is_selected, np.abs(age_ps))
        offsets_ps = nearest["time_ps"] - fix["time_ps"]
        if len(offsets_ps) and abs(offsets_ps.mean()) <= tolerance_ps:
            return nearest
    elif run.header.anchorless or not is_failed:
        is_selected &= age_ps < _measure_epoch_ps(run, fix, round_ps) - tolerance_ps
    return _select_per_link(rows, is_selected & (age_ps >= -tolerance_ps), age_ps)


def _measure_epoch_ps(run: Run, fix: Row, round_ps: float) -> float:
    """Return the time since the previous round's fix, or `round_ps` if that is less."""

    def is_previous_fix(fixes: Columns) -> Mask:
        age_ps = fix["time_ps"] - fixes["time_ps"]
        mask: Mask = (fixes["subject"] == fix["subject"]) & (age_ps > round_ps / 2)
        return mask & (age_ps < round_ps)

    ages_ps = fix["time_ps"] - run.filter_rows("estimates", is_previous_fix)["time_ps"]
    return float(ages_ps.min(initial=round(round_ps)))


def _select_per_link(rows: Columns, mask: Mask, sort_keys: IntArray) -> Columns:
    """Return each link's row with the lowest sort key, among those in `mask`."""
    rows = select_rows(select_rows(rows, mask), np.argsort(sort_keys[mask], kind="stable"))
    return select_rows(rows, np.unique(rows["initiator"] + rows["responder"], return_index=True)[1])
