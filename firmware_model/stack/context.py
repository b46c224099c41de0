"""State shared by all layers of the stack: settings, clock, RNG and neighbour table."""

from dataclasses import dataclass

from firmware_model.hal import SEND_NOW, TICK_MASK, TICKS_PER_10_US, Io
from firmware_model.lang import Long
from firmware_model.outputs import Note, publish_note
from firmware_model.port import Port
from firmware_model.stack.frames import FrameType, is_in_type_mask, write_header
from firmware_model.stack.neighbours import Neighbour
from firmware_model.stack.settings import (
    NodeSettings,
    RadioSettings,
    RecordFormat,
    ReportSettings,
    TimingSettings,
)

WRAP_MARGIN_SHIFT = 10  # the peer's oscillator may be 1000 ppm faster
US_PER_64_TICKS_Q24 = round(640 * (1 << 24) / TICKS_PER_10_US)


@dataclass
class StackContext:
    node: NodeSettings
    radio: RadioSettings
    timing: TimingSettings
    reporting: ReportSettings
    record_format: RecordFormat
    neighbours: list[Neighbour]
    port: Port
    now_ticks: Long = 0  # the tick counter, extended so that it never wraps
    busy_until_ticks: Long = 0  # a reply is pending until then
    random_state: int = 1
    round_index: int = 0
    frame_sequence: int = 0

    def read_clock(self, io: Io) -> None:
        self.now_ticks += (io.now - self.now_ticks) & TICK_MASK

    def get_rx_ticks(self, io: Io) -> Long:
        # The RX timestamp is in the past, except for antenna delay error or noise.
        return self.now_ticks + (1 << 32) - ((self.now_ticks + (1 << 32) - io.rx_stamp) & TICK_MASK)

    def compute_age_us(self, time_ticks: Long) -> Long:
        """Return the age of `time_ticks`, avoiding 64-bit division, which is slow on small
        cores.
        """
        return (((self.now_ticks - time_ticks) >> 6) * US_PER_64_TICKS_Q24) >> 24

    def draw_uint16(self) -> int:
        """Return 16 random bits from a linear congruential generator."""
        self.random_state = int((Long(self.random_state) * 1103515245 + 12345) & 0x7FFFFFFF)
        return self.random_state >> 15

    def draw_ticks(self, limit_ticks: Long) -> Long:
        return ((limit_ticks >> 4) * self.draw_uint16()) >> 12

    def predict_tx_timestamp(self, send_ticks: Long) -> Long:
        """Return the TX timestamp of a frame scheduled for `send_ticks`, to embed in that frame."""
        return (send_ticks & -self.radio.send_granularity_ticks) + self.radio.antenna_delay_ticks

    def check_timestamp_span(self, io: Io, peer_address: int, interval_ticks: Long) -> bool:
        """Return whether the peer's truncated timestamps can span `interval_ticks` of local time.

        Publishes a `STAMP_WRAPPED` note if they cannot.
        """
        wrap_ticks = Long(1) << (8 * self.radio.timestamp_bytes)
        if interval_ticks < wrap_ticks - (wrap_ticks >> WRAP_MARGIN_SHIFT):
            return True
        publish_note(io, Note.STAMP_WRAPPED, peer_address)
        return False

    def is_ranging_frame(self, frame_type: int) -> bool:
        return is_in_type_mask(self.radio.ranging_type_mask, frame_type)

    def is_stack_frame(self, frame_type: int) -> bool:
        """Return whether the stack handles `frame_type`. Other types belong to custom firmware."""
        is_standard = FrameType.POLL <= frame_type <= FrameType.MESSAGE
        return is_standard or self.is_ranging_frame(frame_type)

    def send_frame(
        self, io: Io, destination: int, frame_type: int, length: int, send_ticks: Long
    ) -> None:
        """Send the body in `io.tx`, with its RMARKER at `send_ticks`, which may be `SEND_NOW`."""
        self.frame_sequence = (self.frame_sequence + 1) & 0xFF
        write_header(io, destination, frame_type, self.frame_sequence)
        io.tx_length = length
        io.send_at = send_ticks if send_ticks == SEND_NOW else send_ticks & TICK_MASK
