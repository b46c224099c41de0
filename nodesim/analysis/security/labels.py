"""Attribution of ranges to attacks, from the labels on their frames."""

import numpy as np

from firmware_model.units import PS_PER_S
from nodesim.analysis.run import Run
from nodesim.analysis.time_index import NOT_FOUND, TimeIndex
from nodesim.trace import Columns, IntArray
from nodesim.trace.encoding import select_rows
from nodesim.trace.tables import RECORD_FRAME_TYPE

NO_ATTACK = -2  # -1 is a user's process


def list_range_frame_types(run: Run) -> list[int]:
    """Return the `frame_type` codes in `tampering` that can falsify a range."""
    specs = run.header.get_frame_specs().values()
    return [RECORD_FRAME_TYPE, *(spec.code for spec in specs if spec.steps)]


def label_ranges(run: Run, ranges: Columns) -> IntArray:
    """For each range, the number of the last attack that touched it, or UNTOUCHED."""
    return RangeLabels(run, run.trace.read_table("tampering")).find_attacks(ranges)


class RangeLabels:
    """A link is ranged once a round, so an exchange's frames are those within a round of it."""

    def __init__(self, run: Run, tampering: Columns) -> None:
        self._node_count, self._round_ps = len(run.ids), round(run.header.round_s * PS_PER_S)
        # A frame that serves as several steps enters the ranges of consecutive rounds.
        specs = run.header.get_frame_specs().values()
        shared_types = [spec.code for spec in specs if len(spec.steps) > 1]
        pairwise_types = [code for code in list_range_frame_types(run) if code not in shared_types]
        self._pairwise = self._build_index(tampering, pairwise_types)
        self._shared = self._build_index(tampering, shared_types)

    def _build_index(
        self, tampering: Columns, frame_types: list[int]
    ) -> tuple[TimeIndex, IntArray]:
        rows = select_rows(tampering, np.isin(tampering["frame_type"], frame_types))
        links = rows["sender"] * self._node_count + rows["receiver"]
        return TimeIndex(links, rows["time_ps"]), rows["attack"]

    def find_attacks(self, ranges: Columns) -> IntArray:
        local_node, time_ps, ready_ps = ranges["node"], ranges["time_ps"], ranges["ready_ps"]
        remote_node = ranges["initiator"] + ranges["responder"] - local_node
        window_start_ps = time_ps - self._round_ps // 2
        attacks = np.full(len(local_node), NO_ATTACK)
        for (index, row_attacks), sender, receiver, from_ps, until_ps in (
            (self._pairwise, local_node, remote_node, window_start_ps, ready_ps),
            (self._pairwise, remote_node, local_node, window_start_ps, ready_ps),
            (self._shared, local_node, remote_node, window_start_ps, time_ps),
            (self._shared, remote_node, local_node, time_ps - self._round_ps, ready_ps),
        ):
            rows = index.find_between(sender * self._node_count + receiver, from_ps, until_ps)
            attacks[rows != NOT_FOUND] = row_attacks[rows[rows != NOT_FOUND]]
        return attacks
