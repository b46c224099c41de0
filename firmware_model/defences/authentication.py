"""Replay counters and authentication tags, in a trailer on each of the stack's frames.

The tag is a MIC: see `mic.py`. Every node can check every key, and signs with its own only.
"""

from dataclasses import dataclass

from firmware_model.defences.mic import Authenticator, compute_mic
from firmware_model.hal import BROADCAST, Io
from firmware_model.lang import Bytes, Long, Longs, unit
from firmware_model.outputs import Note, publish_note
from firmware_model.stack import records
from firmware_model.stack.context import StackContext
from firmware_model.stack.frames import (
    BODY_AT,
    FRAME_CONTROL,
    TYPE_AT,
    FrameType,
    get,
    get_uint16,
    put,
    put_uint16,
    received_source,
    received_type,
)
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.reports import FIRST_RECORD_OFFSET

TAG_BYTES = 4
RECORD_TAG_BYTES = 1 + TAG_BYTES  # prefixed with the low byte of the root's beacon sequence
COUNTER_BYTES = 5
# The frame counter is `io.boots << BOOTS_SHIFT | tx_count`: 2^20 boots of 2^20 frames each.
BOOTS_SHIFT = 20
SENT_MASK = (1 << BOOTS_SHIFT) - 1
BOOTS_LIMIT = 1 << (8 * COUNTER_BYTES - BOOTS_SHIFT)


def compute_frame_tag(signer: int, data: Bytes, length: int) -> Long:
    return compute_mic(signer, data, 0, length)


@dataclass
class TrailerAuthenticator:
    counter_bytes: int  # either may be 0
    tag_bytes: int
    last_counters: Longs  # by address: the counter of the last frame accepted
    max_lag_rounds: int  # the maximum lag of an honest node's beacon sequence behind the host's
    authenticator: Authenticator
    tx_count: Long = 0  # frames since `io.boots` last increased

    @unit
    def verify_frame(self, io: Io, link: LinkLayer) -> bool:
        """Verify a received frame and strip its trailer. Return False if it must be dropped."""
        context, source = link.context, received_source(io)
        if not context.is_stack_frame(received_type(io)):
            return True
        tag_offset = io.rx_length - self.tag_bytes
        length = tag_offset - self.counter_bytes
        if length < BODY_AT or source >= context.node.node_count:
            return False
        if self.tag_bytes > 0 and not self._is_authentic(io, source, tag_offset):
            publish_note(io, Note.FORGED_FRAME, source)
            return False
        if self.counter_bytes > 0:
            counter = get(io.rx, length, COUNTER_BYTES)
            if counter <= self.last_counters[source]:
                publish_note(io, Note.REPLAYED_FRAME, source)
                return False
            self.last_counters[source] = counter
        io.rx_length = length
        is_host = len(link.reports.duplicate_filters) > 0
        if (
            is_host
            and context.record_format.record_tag_bytes > 0
            and received_type(io) == FrameType.REPORT
        ):
            _verify_records(
                io, self.authenticator, context, link.time_sync.sequence, self.max_lag_rounds
            )
        return True

    def _is_authentic(self, io: Io, source: int, tag_offset: int) -> bool:
        """No record starts with FRAME_CONTROL, so a record's MIC is never valid for a frame."""
        mic = self.authenticator.compute_mic(source, io.rx, 0, tag_offset)
        return get_uint16(io.rx, 0) == FRAME_CONTROL and get(io.rx, tag_offset, TAG_BYTES) == mic

    @unit
    def sign_frame(self, io: Io, link: LinkLayer) -> None:
        """Append the trailer to the frame that this step sends, if any."""
        if io.tx_length < BODY_AT or not link.context.is_stack_frame(io.tx[TYPE_AT]):
            return
        if io.tx[TYPE_AT] == FrameType.REPORT and link.context.record_format.record_tag_bytes > 0:
            _sign_records(io, self.authenticator, link.context, link.time_sync.sequence)
        if self.counter_bytes > 0:
            put(io.tx, io.tx_length, self._increment_counter(io), COUNTER_BYTES)
            io.tx_length += COUNTER_BYTES
        if self.tag_bytes > 0:
            mic = self.authenticator.compute_mic(io.address, io.tx, 0, io.tx_length)
            put(io.tx, io.tx_length, mic, TAG_BYTES)
            io.tx_length += TAG_BYTES

    def _increment_counter(self, io: Io) -> Long:
        """An overflow of `tx_count` carries into `io.boots`, which is non-volatile."""
        self.tx_count += 1
        if self.tx_count > SENT_MASK:
            io.boots += int(self.tx_count >> BOOTS_SHIFT)
            self.tx_count &= SENT_MASK
        assert io.boots < BOOTS_LIMIT, "the 40-bit frame counter is exhausted: io.boots >= 2^20"
        return (Long(io.boots) << BOOTS_SHIFT) + self.tx_count


def _compute_record_mic(
    authenticator: Authenticator,
    signer: int,
    beacon_sequence: int,
    data: Bytes,
    offset: int,
    tag_offset: int,
) -> Long:
    """The MIC of a record with 0 as its hop count and `beacon_sequence` as its age.

    Relays change both fields. They are replaced in `data` and restored, which avoids a copy.
    """
    first_byte, age = data[offset], get_uint16(data, offset + records.AGE_OFFSET)
    data[offset] = first_byte & ((1 << records.HOPS_SHIFT) - 1)
    put_uint16(data, offset + records.AGE_OFFSET, beacon_sequence)
    mic = authenticator.compute_mic(signer, data, offset, tag_offset)
    data[offset] = first_byte
    put_uint16(data, offset + records.AGE_OFFSET, age)
    return mic


def _sign_records(
    io: Io, authenticator: Authenticator, context: StackContext, beacon_sequence: int
) -> None:
    offset = FIRST_RECORD_OFFSET
    while offset < io.tx_length:
        kind = io.tx[offset] & records.KIND_MASK
        end = offset + records.get_record_size(context.record_format, kind)
        is_local = io.tx[offset] >> records.HOPS_SHIFT == 0
        if is_local and kind <= records.RecordKind.POSE:
            tag_offset = end - TAG_BYTES
            io.tx[tag_offset - 1] = beacon_sequence & 0xFF
            mic = _compute_record_mic(
                authenticator, io.address, beacon_sequence, io.tx, offset, tag_offset
            )
            put(io.tx, tag_offset, mic, TAG_BYTES)
        offset = end


def _verify_records(
    io: Io,
    authenticator: Authenticator,
    context: StackContext,
    beacon_sequence: int,
    max_lag_rounds: int,
) -> None:
    """Verify record tags. A forged record's origin is set to BROADCAST, so the stack skips it."""
    offset = FIRST_RECORD_OFFSET
    while offset < io.rx_length:
        kind = io.rx[offset] & records.KIND_MASK
        end = offset + records.get_record_size(context.record_format, kind)
        if end <= io.rx_length and kind <= records.RecordKind.POSE:
            origin, tag_offset = get_uint16(io.rx, offset + records.ORIGIN_OFFSET), end - TAG_BYTES
            age_rounds = (beacon_sequence - io.rx[tag_offset - 1]) & 0xFF
            tag = _compute_record_mic(
                authenticator, origin, beacon_sequence - age_rounds, io.rx, offset, tag_offset
            )
            age_ticks = (
                Long(get_uint16(io.rx, offset + records.AGE_OFFSET)) << context.reporting.age_shift
            )
            is_age_understated = (
                age_rounds - max_lag_rounds
            ) * context.timing.round_ticks > age_ticks
            if is_age_understated or get(io.rx, tag_offset, TAG_BYTES) != tag:
                publish_note(io, Note.FORGED_RECORD, origin)
                put_uint16(io.rx, offset + records.ORIGIN_OFFSET, BROADCAST)
        offset = end
