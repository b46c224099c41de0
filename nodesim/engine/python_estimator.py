"""Runs a Python estimator at the host, through the `PythonBridge` in the host's memory."""

import ctypes
from collections import deque
from typing import Any

import numpy as np

from firmware_model.compiler import Block
from firmware_model.compiler.memory.views import StructView
from firmware_model.estimators.python_bridge import (
    NO_POSE_US,
    POSE_STRIDE,
    RANGE_STRIDE,
    PythonBridge,
)
from firmware_model.outputs import Output
from firmware_model.units import PS_PER_US
from nodesim.planning import Plan
from nodesim.planning.estimators import PythonEstimator
from nodesim.runtime.python_estimator.caller import AnchorState, FunctionCaller, RangeColumns
from nodesim.runtime.python_estimator.encoding import US_PER_S, EncodedFix
from nodesim.runtime.python_estimator.epoch import AnchorMotion
from nodesim.trace import IntArray


class HostedFunction:
    """Reads only the host's memory and the site, so the function cannot see the ground truth."""

    def __init__(self, plan: Plan, estimator: PythonEstimator, block: Block, bridge: Any) -> None:
        self._estimator, self._io, self._bridge = estimator, block.args[0], bridge
        self._site, self._origin_m = plan.site, plan.origin_m
        self._ids = [node_spec.id for node_spec in plan.deployment.node_specs]
        self._range_words = _view_words(bridge.range_words)
        self._poses = _view_words(bridge.pose_words).reshape(-1, POSE_STRIDE)
        self._output_words = _view_words(bridge.output_words)
        self._declared_anchors = {
            address: AnchorState(tuple(position_m[: plan.site.dimensions].tolist()))
            for address, position_m in sorted(plan.deployment.declared_m.items())
        }
        self._boot_count: int | None = None

    def handle_call(self, now_ps: int) -> None:
        """Solve the buffered epoch, or pass on the fixes that did not fit at the last call."""
        bridge = self._bridge
        if self._io.boots != self._boot_count:
            self._start_function()
        if not self._pending_rows:
            # Ages come from the host's clock. Only the time of the call is the run's.
            clock_offset_us = now_ps // PS_PER_US - bridge.call_time_us
            fixes = self._solve_epoch(now_ps // PS_PER_US, clock_offset_us)
            self._pending_rows.extend(_encode_rows(fix, clock_offset_us) for fix in fixes)
            bridge.range_length, bridge.is_call_pending = 0, False
        words: list[int] = []
        capacity = len(self._output_words)
        while self._pending_rows and len(words) + len(self._pending_rows[0]) <= capacity:
            words += self._pending_rows.popleft()
        self._output_words[: len(words)] = words
        bridge.output_offset, bridge.output_length = 0, len(words)
        bridge.has_more_outputs = bool(self._pending_rows)

    def _start_function(self) -> None:
        """A reboot of the host also resets the function's module-level state."""
        estimator = (
            self._estimator if self._boot_count is None else self._estimator.reload_function()
        )
        self._caller = FunctionCaller(
            estimator, self._ids, self._site, self._origin_m, self._site.round_s
        )
        self._pending_rows: deque[list[int]] = deque()
        self._boot_count = self._io.boots

    def _solve_epoch(self, now_us: int, clock_offset_us: int) -> list[EncodedFix]:
        rows = self._range_words[: self._bridge.range_length].reshape(-1, RANGE_STRIDE)
        rows = rows[np.argsort(rows[:, 0], kind="stable")]
        rows[:, 0] = np.maximum(rows[:, 0] + clock_offset_us, 0)
        is_flagged = rows[:, 4] != 0
        if is_flagged.all():
            return []
        ranges, flagged_ranges = (
            RangeColumns(part[:, 0], part[:, 1], part[:, 2], part[:, 3] / 1000)
            for part in (rows[~is_flagged], rows[is_flagged])
        )
        anchors = self._read_anchor_states(clock_offset_us)
        return self._caller.solve_epoch(now_us, ranges, anchors, flagged_ranges)

    def _read_anchor_states(self, clock_offset_us: int) -> dict[int, AnchorState]:
        states, dimensions = dict(self._declared_anchors), self._site.dimensions
        for address in np.flatnonzero(self._poses[:, 0] != NO_POSE_US).tolist():
            if address in states:
                pose = self._poses[address]
                position_m = (self._origin_m + pose[1:4] / 1000)[:dimensions]
                motion = AnchorMotion(
                    (int(pose[0]) + clock_offset_us) / US_PER_S,
                    tuple((pose[4 : 4 + dimensions] / 1000).tolist()),
                )
                states[address] = AnchorState(tuple(position_m.tolist()), motion)
        return states


def attach_function(plan: Plan, blocks: list[Block]) -> HostedFunction | None:
    """Return None if the estimator is firmware, or if the host's `setup` has replaced it."""
    estimator, host = plan.assignment.resolved_estimator, plan.assignment.host
    if not isinstance(estimator, PythonEstimator) or host is None:
        return None
    bridge = _find_bridge(blocks[host].args[1])
    return None if bridge is None else HostedFunction(plan, estimator, blocks[host], bridge)


def _find_bridge(view: StructView) -> StructView | None:
    """Search the fields of `view`, since defences and user firmware wrap the estimator."""
    if view._struct_.cls is PythonBridge:
        return view
    for name in view._struct_.fields:
        child = getattr(view, name)
        if isinstance(child, StructView) and (bridge := _find_bridge(child)) is not None:
            return bridge
    return None


def _view_words(array: Any) -> IntArray:
    return np.ctypeslib.as_array((ctypes.c_int64 * len(array)).from_address(array.address))


def _encode_rows(fix: EncodedFix, clock_offset_us: int) -> list[int]:
    local_time_us = fix.time_us - clock_offset_us
    words = [Output.ESTIMATE, local_time_us, *fix.estimate]
    for suspect in fix.suspects:
        words += (Output.SUSPECT, local_time_us, *suspect)
    return words
