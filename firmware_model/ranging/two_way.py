"""The common part of two-way ranging with one peer at a time: polls, exchange IDs and results.

Every frame carries the exchange ID, so a lost or duplicated frame is never attributed to another
exchange.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field

from firmware_model.hal import SEND_NOW, Io
from firmware_model.lang import Long, unit
from firmware_model.ranging import formulas
from firmware_model.site import Role
from firmware_model.stack.context import StackContext
from firmware_model.stack.frame_specs import describe_frame
from firmware_model.stack.frames import (
    BODY_AT,
    FrameType,
    get,
    get_signed,
    get_uint16,
    put,
    put_uint16,
    received_source,
    received_type,
)
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.neighbours import NO_ADDRESS
from firmware_model.stack.partners import PartnerSelector

EXCHANGE_ID_OFFSET = BODY_AT
POLL_LENGTH = EXCHANGE_ID_OFFSET + 2
# The last timed frame: the previous frame's CFO, then timestamps.
CFO_OFFSET = POLL_LENGTH
TIMESTAMPS_OFFSET = CFO_OFFSET + 4
# Results.
RANGE_OFFSET = POLL_LENGTH
DOPPLER_OFFSET = RANGE_OFFSET + 4
RESULT_LENGTH = DOPPLER_OFFSET + 4
MAX_RESPONDER_EXCHANGES = 4  # concurrent exchanges per responder

POLL_SPEC = describe_frame(FrameType.POLL, POLL_LENGTH)
RESULT_SPEC = describe_frame(FrameType.RESULT, RESULT_LENGTH)


@dataclass
class Exchange:
    """One node's state of an exchange. Times are in local ticks."""

    peer_address: int = NO_ADDRESS
    poll_id: int = 0
    exchange_id: int = 0
    expected_type: int = 0  # a frame type
    poll_cfo_ppt: int = 0
    poll_ticks: Long = 0
    response_ticks: Long = 0

    def matches_frame(self, io: Io) -> bool:
        return (
            self.peer_address == received_source(io)
            and self.exchange_id == get_uint16(io.rx, EXCHANGE_ID_OFFSET)
            and self.expected_type == received_type(io)
        )

    def is_expired(self, io: Io, context: StackContext) -> bool:
        """Return whether the exchange has lasted so long that its timestamps may have wrapped."""
        start_ticks = self.response_ticks
        if self.expected_type == FrameType.RESPONSE:
            start_ticks = self.poll_ticks
        return not context.check_timestamp_span(
            io, self.peer_address, context.get_rx_ticks(io) - start_ticks
        )

    def send_frame(
        self, io: Io, context: StackContext, frame_type: int, length: int, send_ticks: Long
    ) -> None:
        put_uint16(io.tx, EXCHANGE_ID_OFFSET, self.exchange_id)
        context.send_frame(io, self.peer_address, frame_type, length, send_ticks)

    def put_timestamps(self, io: Io, timestamp_bytes: int) -> int:
        """Write the received CFO and the first two timestamps, and return the length so far."""
        put(io.tx, CFO_OFFSET, io.rx_offset_ppt, 4)
        put(io.tx, TIMESTAMPS_OFFSET, self.poll_ticks, timestamp_bytes)
        put(io.tx, TIMESTAMPS_OFFSET + timestamp_bytes, self.response_ticks, timestamp_bytes)
        return TIMESTAMPS_OFFSET + 2 * timestamp_bytes


@dataclass(kw_only=True)
class TwoWayRanging(ABC):
    shares_results: bool  # the peer has an estimator that also needs the range
    reply_ticks: Long
    partners: PartnerSelector = field(default_factory=PartnerSelector)
    initiator_exchange: Exchange = field(default_factory=Exchange)
    responder_exchanges: list[Exchange] = field(
        default_factory=lambda: [Exchange() for _ in range(MAX_RESPONDER_EXCHANGES)]
    )
    responder_index: int = 0

    @abstractmethod
    def send_response(
        self, io: Io, context: StackContext, exchange: Exchange, send_ticks: Long
    ) -> None: ...

    @abstractmethod
    def continue_exchange(self, io: Io, link: LinkLayer, exchange: Exchange) -> None:
        """Handle the response or final that `exchange` expects."""

    @abstractmethod
    def submit_range(
        self, io: Io, link: LinkLayer, exchange: Exchange, range_mm: int, is_computed_locally: bool
    ) -> None: ...

    @unit
    def start_exchange(self, io: Io, link: LinkLayer) -> bool:
        context, exchange = link.context, self.initiator_exchange
        peer_address = self.partners.select_partner(io, context)
        if peer_address == NO_ADDRESS:
            return False
        if exchange.peer_address == NO_ADDRESS:
            exchange.poll_id = context.draw_uint16()  # avoids the IDs used before a reboot
        exchange.peer_address = peer_address
        exchange.poll_id = (exchange.poll_id + 1) & 0xFFFF
        exchange.exchange_id = exchange.poll_id
        exchange.expected_type = FrameType.RESPONSE
        exchange.poll_ticks = context.predict_tx_timestamp(link.send_ticks)
        exchange.send_frame(io, context, FrameType.POLL, POLL_LENGTH, link.send_ticks)
        return True

    @unit
    def handle_frame(self, io: Io, link: LinkLayer) -> None:
        if io.rx_length < POLL_LENGTH or link.context.node.role == Role.RELAY:
            return
        frame_type = received_type(io)
        if frame_type == FrameType.POLL:
            self._handle_poll(io, link.context)
            return
        exchange = self._find_exchange(io)
        if not exchange.matches_frame(io) or exchange.is_expired(io, link.context):
            return
        exchange.expected_type = 0
        if frame_type != FrameType.RESULT:
            self.continue_exchange(io, link, exchange)
        elif io.rx_length == RESULT_LENGTH:
            link.measurement.doppler_mhz = get_signed(io.rx, DOPPLER_OFFSET, 4)
            range_mm = get_signed(io.rx, RANGE_OFFSET, 4)
            self.submit_range(io, link, exchange, range_mm, is_computed_locally=False)

    def _find_exchange(self, io: Io) -> Exchange:
        for exchange in self.responder_exchanges:
            if exchange.matches_frame(io):
                return exchange
        return self.initiator_exchange

    def _handle_poll(self, io: Io, context: StackContext) -> None:
        peer_address, exchange_id = received_source(io), get_uint16(io.rx, EXCHANGE_ID_OFFSET)
        for previous in self.responder_exchanges:
            if previous.peer_address == peer_address and previous.poll_id == exchange_id:
                return
        self.responder_index = (self.responder_index + 1) % MAX_RESPONDER_EXCHANGES
        exchange = self.responder_exchanges[self.responder_index]
        exchange.peer_address = peer_address
        exchange.poll_id = exchange_id
        exchange.exchange_id = exchange_id
        exchange.poll_cfo_ppt = io.rx_offset_ppt
        exchange.poll_ticks = context.get_rx_ticks(io)
        send_ticks = exchange.poll_ticks + self.reply_ticks - context.radio.antenna_delay_ticks
        exchange.response_ticks = context.predict_tx_timestamp(send_ticks)
        self.send_response(io, context, exchange, send_ticks)

    def finish_exchange(
        self, io: Io, link: LinkLayer, exchange: Exchange, range_mm: int, local_cfo_ppt: int
    ) -> None:
        doppler_mhz = formulas.compute_doppler_mhz(
            local_cfo_ppt, get_signed(io.rx, CFO_OFFSET, 4), link.context.radio.carrier_khz
        )
        link.measurement.doppler_mhz = doppler_mhz
        if self.shares_results:
            put(io.tx, RANGE_OFFSET, range_mm, 4)
            put(io.tx, DOPPLER_OFFSET, doppler_mhz, 4)
            exchange.send_frame(io, link.context, FrameType.RESULT, RESULT_LENGTH, SEND_NOW)
        self.submit_range(io, link, exchange, range_mm, is_computed_locally=True)


def read_interval(io: Io, timestamp_bytes: int, first_index: int) -> Long:
    """Return the ticks between the received timestamps `first_index` and `first_index + 1`."""
    offset = TIMESTAMPS_OFFSET + first_index * timestamp_bytes
    start_ticks = get(io.rx, offset, timestamp_bytes)
    end_ticks = get(io.rx, offset + timestamp_bytes, timestamp_bytes)
    return (end_ticks - start_ticks) & ((Long(1) << (8 * timestamp_bytes)) - 1)
