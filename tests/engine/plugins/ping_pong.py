"""Single-sided ranging with its own frame types."""

from dataclasses import dataclass, field

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.plugins.ranging import RangingPlugin, plan_exchange
from firmware_model.ranging.formulas import compute_single_sided_mm
from firmware_model.stack.frame_specs import FrameSpec
from firmware_model.stack.frames import BODY_AT, FrameType, get, put, received_source, received_type
from firmware_model.stack.link import LinkLayer
from firmware_model.stack.neighbours import NO_ADDRESS
from firmware_model.stack.partners import PartnerSelector
from firmware_model.units import ticks_from_ps

PING, PONG = FrameType.USER, FrameType.USER + 1
TX_OFFSET, PONG_LENGTH = BODY_AT + 5, BODY_AT + 10


@dataclass
class Options:
    bias_mm: int = 0


@dataclass
class PingPong:
    reply_ticks: Long
    bias_mm: int
    partners: PartnerSelector = field(default_factory=PartnerSelector)
    peer: int = NO_ADDRESS
    ping_ticks: Long = 0

    def start_exchange(self, io: Io, link: LinkLayer) -> bool:
        self.peer = self.partners.select_partner(io, link.context)
        if self.peer != NO_ADDRESS:
            self.ping_ticks = link.context.predict_tx_timestamp(link.send_ticks)
            link.context.send_frame(io, self.peer, PING, BODY_AT, link.send_ticks)
        return self.peer != NO_ADDRESS

    def handle_frame(self, io: Io, link: LinkLayer) -> None:
        context, rx_ticks = link.context, link.context.get_rx_ticks(io)
        if received_type(io) == PING:
            send_ticks = rx_ticks + self.reply_ticks
            put(io.tx, BODY_AT, context.predict_tx_timestamp(send_ticks) - rx_ticks, 5)
            put(io.tx, TX_OFFSET, context.predict_tx_timestamp(send_ticks), 5)
            context.send_frame(io, received_source(io), PONG, PONG_LENGTH, send_ticks)
        elif received_source(io) == self.peer:
            round_ticks, reply_ticks = rx_ticks - self.ping_ticks, get(io.rx, BODY_AT, 5)
            range_mm = compute_single_sided_mm(round_ticks, reply_ticks, io.rx_offset_ppt)
            link.submit_range(io, io.address, self.peer, range_mm + self.bias_mm, self.ping_ticks)


def plan_ranging(network, options):
    pong = FrameSpec(PONG, "pong", PONG_LENGTH, tx_timestamp_offset=TX_OFFSET)
    return plan_exchange(network, FrameSpec(PING, "ping", BODY_AT), pong)


def create_protocol(network, plan, options):
    return PingPong(ticks_from_ps(plan.reply_ps), options.bias_mm)


PLUGIN = RangingPlugin(plan_ranging, create_protocol, Options)
