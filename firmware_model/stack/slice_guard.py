"""Keeps background slices from delaying transmissions on a node without pre-emption."""

from dataclasses import dataclass

from firmware_model.hal import TICK_MASK, Io, Work
from firmware_model.lang import Long
from firmware_model.stack.context import StackContext
from firmware_model.stack.schedule import SlotSchedule, SlotType

NO_DEADLINE = (1 << 63) - 1
SAFETY_FACTOR = 2  # a slice may be longer than every slice measured so far
INITIAL_GUARD_SHIFT = 3  # the guard interval starts at 1/8 of a round
DECAY_ROUNDS_SHIFT = 3  # and that lower bound halves every 8 rounds
MAX_DECAY_SHIFT = 40


@dataclass
class SliceGuard:
    """Defers a slice that could still be running at the next timer, or during an exchange."""

    is_enabled: bool = False
    is_deferred: bool = False  # the next timer requests the slice again
    start_ticks: Long = 0  # of the previous slice; 0 if the node may have been idle since
    max_slice_ticks: Long = 0

    def defer_slice(
        self, io: Io, context: StackContext, schedule: SlotSchedule, deadline_ticks: Long
    ) -> bool:
        """Return whether the slice is deferred. If it is not, call `record_slice` after it."""
        if self.start_ticks != 0:
            self.max_slice_ticks = max(self.max_slice_ticks, context.now_ticks - self.start_ticks)
            self.start_ticks = 0
        if schedule.get_slot_type() == SlotType.MESSAGE and schedule.is_estimator_notified:
            return False  # the slice writes the message for the next slot
        is_busy = context.now_ticks < context.busy_until_ticks
        is_slot_near = deadline_ticks - context.now_ticks <= self._get_guard_ticks(context)
        if not (is_busy or is_slot_near):
            return False
        if is_busy and context.busy_until_ticks < schedule.timer_ticks:
            schedule.timer_ticks = context.busy_until_ticks
            io.timer_at = context.busy_until_ticks & TICK_MASK
        self.is_deferred = True
        io.work = Work.NONE
        return True

    def record_slice(self, io: Io, context: StackContext) -> None:
        """With `Work.NOW` the next slice follows at once, which gives this one's duration."""
        if io.work == Work.NOW:
            self.start_ticks = context.now_ticks

    def resume_slice(self, io: Io) -> None:
        self.is_deferred = False
        io.work = Work.NOW

    def _get_guard_ticks(self, context: StackContext) -> Long:
        round_ticks = context.timing.round_ticks
        decay_shift = min(context.round_index >> DECAY_ROUNDS_SHIFT, MAX_DECAY_SHIFT)
        initial_ticks = round_ticks >> (INITIAL_GUARD_SHIFT + decay_shift)
        return min(max(SAFETY_FACTOR * self.max_slice_ticks, initial_ticks), round_ticks >> 1)
