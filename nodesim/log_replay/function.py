"""Replay of a log through a Python function as the estimator."""

from collections.abc import Iterator

import numpy as np

from firmware_model.outputs import COLUMNS, Output
from firmware_model.units import PS_PER_US
from nodesim.log_replay.firmware import ROWS_PER_BATCH, OutputBatch
from nodesim.log_replay.plan import ReplayPlan
from nodesim.log_replay.recording import US_PER_S
from nodesim.planning.estimators import PythonEstimator
from nodesim.runtime.python_estimator.caller import AnchorState, FunctionCaller, RangeColumns
from nodesim.runtime.python_estimator.epoch import AnchorMotion


class FunctionReplay:
    dropped_ranges = 0

    def __init__(self, plan: ReplayPlan, estimator: PythonEstimator) -> None:
        self._plan, recording = plan, plan.recording
        self._caller = FunctionCaller(
            estimator, recording.ids, plan.site, plan.origin_m, plan.period_s, recording.start_s
        )
        self._velocities_mps = {
            address: recording.compute_anchor_velocities_mps(address)
            for address, track in recording.anchors.items()
            if len(track) > 1
        }

    def iter_outputs(self) -> Iterator[OutputBatch]:
        recording, epoch_ends = self._plan.recording, self._plan.epoch_ends.tolist()
        rows: dict[Output, list[list[int]]] = {Output.ESTIMATE: [], Output.SUSPECT: []}
        first_index = 0
        for last_index in epoch_ends:
            end_us = int(recording.time_us[last_index])
            span = slice(first_index, last_index + 1)
            ranges = RangeColumns(
                recording.time_us[span],
                recording.initiator[span],
                recording.responder[span],
                recording.range_m[span],
            )
            for fix in self._caller.solve_epoch(end_us, ranges, self._find_anchor_states(end_us)):
                prefix = [fix.time_us * PS_PER_US, max(end_us, fix.time_us) * PS_PER_US]
                rows[Output.ESTIMATE].append(prefix + fix.estimate)
                rows[Output.SUSPECT] += (prefix + suspect for suspect in fix.suspects)
            first_index = last_index + 1
            if sum(map(len, rows.values())) >= ROWS_PER_BATCH or last_index == epoch_ends[-1]:
                for kind, batch in rows.items():
                    yield kind, np.array(batch, np.int64).reshape(-1, 2 + len(COLUMNS[kind]))
                    batch.clear()

    def get_totals(self) -> dict[str, int]:
        """Return no counters: a Python function's operations are not counted."""
        return {}

    def _find_anchor_states(self, time_us: int) -> dict[int, AnchorState]:
        """Return each anchor's latest report at `time_us`."""
        recording, states = self._plan.recording, {}
        for address, track in recording.anchors.items():
            index = max(int(np.searchsorted(track[:, 0], time_us / US_PER_S, "right")) - 1, 0)
            elapsed_s, *position_m = track[index].tolist()
            motion = None
            if address in self._velocities_mps:
                velocity_mps = tuple(self._velocities_mps[address][index].tolist())
                motion = AnchorMotion(recording.start_s + elapsed_s, velocity_mps)
            states[address] = AnchorState(tuple(position_m), motion)
        return states
