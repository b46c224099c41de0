"""CFO consistency check: one oscillator drives both a node's carrier and its tick counter."""

from dataclasses import dataclass

from firmware_model.hal import Io
from firmware_model.lang import Long, unit
from firmware_model.plugins.ranging import RangingProtocol
from firmware_model.port import Alarm
from firmware_model.stack.frames import get, received_source, received_type
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.neighbours import NO_ADDRESS

NO_OFFSET = -1
# These three keep the products below within 63 bits.
SPAN_SHIFT = 8
MAX_SPAN_TICKS = 1 << 38
MAX_DRIFT_TICKS = 1 << 29
PPT_PER_SHIFTED_TICK = 10**12 >> SPAN_SHIFT


@dataclass
class FrameTimestamps:
    """A neighbour's frame: its TX time on the sender's clock, and its RX time on the local one."""

    address: int = NO_ADDRESS
    tx_ticks: Long = 0
    rx_ticks: Long = 0


@dataclass
class TimestampLayout:
    """The offsets of a `FrameSpec`, or NO_OFFSET. Without any, only the RX time is recorded."""

    frame_type: int
    tx_offset: int
    previous_tx_offset: int


@dataclass
class CfoCheck:
    """Compares a frame's CFO with the sender's clock rate since its previous frame.

    The previous frame is the poll in a double-sided exchange, and otherwise the frame of the
    previous round.
    """

    ranging: RangingProtocol
    layouts: list[TimestampLayout]
    last_frames: list[FrameTimestamps]  # parallel to the neighbour table
    tolerance_ppt: int
    max_cfo_ppt: int
    suppresses_alarms: bool  # the node is an insider attacker, and does not report itself

    def start_exchange(self, io: Io, link: LinkLayer) -> bool:
        return self.ranging.start_exchange(io, link)

    def handle_frame(self, io: Io, link: LinkLayer) -> None:
        has_mismatch = self._detect_cfo_mismatch(io, link)
        link.measurement.alarms = Alarm.OFFSET * int(has_mismatch and not self.suppresses_alarms)
        self.ranging.handle_frame(io, link)

    @unit
    def _detect_cfo_mismatch(self, io: Io, link: LinkLayer) -> bool:
        for layout in self.layouts:
            if layout.frame_type == received_type(io):
                return self._check_frame(io, link, layout)
        return False

    def _check_frame(self, io: Io, link: LinkLayer, layout: TimestampLayout) -> bool:
        context, last_frame = link.context, self.last_frames[link.sender_index]
        size, has_timestamp = context.radio.timestamp_bytes, layout.tx_offset != NO_OFFSET
        if max(layout.tx_offset, layout.previous_tx_offset) + size > io.rx_length:
            return False
        if layout.previous_tx_offset != NO_OFFSET:
            last_frame.tx_ticks = get(io.rx, layout.previous_tx_offset, size)
        tx_ticks = get(io.rx, max(layout.tx_offset, 0), size)  # arbitrary without a timestamp
        rx_ticks = context.get_rx_ticks(io)
        span_ticks = rx_ticks - last_frame.rx_ticks
        half_wrap = Long(1) << (8 * size - 1)
        drift_ticks = tx_ticks - last_frame.tx_ticks - span_ticks
        drift_ticks = ((drift_ticks + half_wrap) & (2 * half_wrap - 1)) - half_wrap
        is_known = last_frame.address == received_source(io) and span_ticks < MAX_SPAN_TICKS
        last_frame.address = received_source(io)
        last_frame.tx_ticks = tx_ticks
        last_frame.rx_ticks = rx_ticks
        if abs(io.rx_offset_ppt) > self.max_cfo_ppt:
            return True
        return (
            has_timestamp
            and is_known
            and self._exceeds_tolerance(drift_ticks, span_ticks, io.rx_offset_ppt)
        )

    def _exceeds_tolerance(self, drift_ticks: Long, span_ticks: Long, cfo_ppt: int) -> bool:
        if abs(drift_ticks) > MAX_DRIFT_TICKS:
            return True
        shifted_span = span_ticks >> SPAN_SHIFT
        return (
            abs(drift_ticks * PPT_PER_SHIFTED_TICK - shifted_span * cfo_ppt)
            > shifted_span * self.tolerance_ppt
        )
