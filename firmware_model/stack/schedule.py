"""A node's timetable: iterates over the slots that the MAC planned, and arms their timers."""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.hal import TICK_MASK, Io
from firmware_model.lang import Long
from firmware_model.stack.context import StackContext

SKEW_BITS = 30
MAX_SLEEP_TICKS = 1 << 38  # the counter must be read well within each wrap


class SlotType(IntEnum):
    """The purpose of a slot."""

    BEACON = 0
    MESSAGE = 1  # from the estimator to its neighbours
    RANGING = 2  # or a report, if no ranging peer remains in this round
    REPORT = 3
    WAKE = 4
    SLEEP = 5
    END_OF_ROUND = 6


@dataclass
class Slot:
    slot_type: SlotType
    offset_ticks: Long  # from the start of the round to the start of the preamble
    jitter_ticks: Long = 0  # the maximum random delay of the slot
    count: int = 1  # reports use windows of several slots


@dataclass
class SlotSchedule:
    slots: list[Slot]  # sorted by time; the last one ends the round
    next_index: int = 0
    round_start_ticks: Long = 0
    skew: int = 0  # (local clock rate / root clock rate - 1), with SKEW_BITS fraction bits
    slot_start_ticks: Long = 0  # the start of the next slot's preamble
    is_estimator_notified: bool = False
    backoff_count: int = 0  # of the current slot
    timer_ticks: Long = 0
    # The rest of a report window, this node's or a child's. It takes priority over other slots.
    window_slots: int = 0
    window_start_ticks: Long = 0

    def get_slot_type(self) -> SlotType:
        return SlotType.REPORT if self.window_slots > 0 else self.slots[self.next_index].slot_type

    def get_start_ticks(self) -> Long:
        return self.window_start_ticks if self.window_slots > 0 else self.slot_start_ticks

    def count_remaining_slots(self) -> int:
        return (
            self.window_slots if self.window_slots > 0 else self.slots[self.next_index].count
        ) - 1

    def extend_report_window(
        self, context: StackContext, slot_count: int, last_rmarker_ticks: Long
    ) -> None:
        self.window_slots = slot_count
        self.window_start_ticks = (
            last_rmarker_ticks
            - context.radio.preamble_ticks
            + context.reporting.report_interval_ticks
        )

    def to_local_ticks(self, root_ticks: Long) -> Long:
        return root_ticks + self._compute_drift_ticks(root_ticks)

    def to_root_ticks(self, local_ticks: Long) -> Long:
        return local_ticks - self._compute_drift_ticks(
            local_ticks - self._compute_drift_ticks(local_ticks)
        )

    def _compute_drift_ticks(self, duration_ticks: Long) -> Long:
        return ((duration_ticks >> 10) * self.skew) >> (SKEW_BITS - 10)

    def get_wake_ticks(self, context: StackContext) -> Long:
        lead_ticks = context.timing.lead_ticks
        if self.get_slot_type() == SlotType.MESSAGE and not self.is_estimator_notified:
            lead_ticks += context.timing.message_lead_ticks
        return self.get_start_ticks() - lead_ticks

    def arm_timer(self, io: Io, context: StackContext, force: bool) -> None:
        wake_ticks = min(self.get_wake_ticks(context), context.now_ticks + MAX_SLEEP_TICKS)
        if force or wake_ticks < self.timer_ticks:
            self.timer_ticks = wake_ticks
            io.timer_at = wake_ticks & TICK_MASK

    def schedule_slot(self, context: StackContext) -> None:
        slot = self.slots[self.next_index]
        self.slot_start_ticks = self.round_start_ticks + self.to_local_ticks(slot.offset_ticks)
        if slot.jitter_ticks > 0:
            self.slot_start_ticks += context.draw_ticks(slot.jitter_ticks)
        self.is_estimator_notified = False
        self.backoff_count = 0

    def advance_slot(self, context: StackContext) -> None:
        if self.window_slots > 0:
            self.window_slots = 0
            return
        self.next_index += 1
        if self.next_index == len(self.slots):
            self.next_index = 0
            self.round_start_ticks += self.to_local_ticks(context.timing.round_ticks)
            if self.round_start_ticks + context.timing.round_ticks < context.now_ticks:
                # An overloaded node skips missed rounds.
                self.restart_round(context, context.now_ticks)
                return
        self.schedule_slot(context)

    def restart_round(self, context: StackContext, round_start_ticks: Long) -> None:
        """Start a round at `round_start_ticks`, and resume at its first slot not yet missed."""
        self.round_start_ticks = round_start_ticks
        min_offset_ticks = context.now_ticks + context.timing.lead_ticks - round_start_ticks
        self.next_index = 0
        while self.next_index + 1 < len(self.slots):
            if self.slots[self.next_index].offset_ticks >= min_offset_ticks:
                break
            self.next_index += 1
        self.schedule_slot(context)

    def randomize_phase(self, context: StackContext) -> None:
        self.restart_round(
            context, context.now_ticks - context.draw_ticks(context.timing.round_ticks)
        )

    def align_round(self, context: StackContext, round_start_ticks: Long) -> None:
        """Synchronize to a neighbour whose current round started at `round_start_ticks`."""
        round_ticks = self.to_local_ticks(context.timing.round_ticks)
        shift_ticks = round_start_ticks - self.round_start_ticks
        if shift_ticks > round_ticks >> 1:
            shift_ticks -= round_ticks  # this node is still in the previous round
        if abs(shift_ticks) < context.timing.lead_ticks:
            self.round_start_ticks += shift_ticks
            self.slot_start_ticks += shift_ticks
        else:
            self.restart_round(context, round_start_ticks)

    def defer_slot(self, context: StackContext, wait_ticks: Long) -> None:
        """Fire the current slot's timer again after `wait_ticks`. A report window ends instead."""
        if self.window_slots > 0:
            self.window_slots = 0
        else:
            self.slot_start_ticks = context.now_ticks + context.timing.lead_ticks + wait_ticks
