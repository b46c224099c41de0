"""Double-sided two-way ranging: a poll, a response and a final. The responder computes the range.

The response assigns a new exchange ID, so that even a replayed poll and its matching final cannot
complete an exchange.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan, RangingPlugin, plan_exchange
from firmware_model.ranging import formulas
from firmware_model.ranging.two_way import (
    POLL_LENGTH,
    POLL_SPEC,
    RESULT_SPEC,
    TIMESTAMPS_OFFSET,
    Exchange,
    TwoWayRanging,
    read_interval,
)
from firmware_model.stack.context import StackContext
from firmware_model.stack.frame_specs import describe_frame
from firmware_model.stack.frames import FrameType, get_uint16, put, put_uint16, received_type
from firmware_model.stack.link import LinkLayer
from firmware_model.units import PS_PER_M, ticks_from_ps

NEW_ID_OFFSET = POLL_LENGTH
RESPONSE_LENGTH = NEW_ID_OFFSET + 2


@dataclass(kw_only=True)
class DoubleSidedRanging(TwoWayRanging):
    is_symmetric: bool  # the formula that assumes equal reply delays
    final_ticks: Long
    last_response_id: int = -1

    def send_response(
        self, io: Io, context: StackContext, exchange: Exchange, send_ticks: Long
    ) -> None:
        exchange.expected_type = FrameType.FINAL
        exchange.send_frame(io, context, FrameType.RESPONSE, RESPONSE_LENGTH, send_ticks)
        if self.last_response_id < 0:
            self.last_response_id = context.draw_uint16()
        self.last_response_id = (self.last_response_id + 1) & 0xFFFF
        exchange.exchange_id = self.last_response_id
        put_uint16(io.tx, NEW_ID_OFFSET, exchange.exchange_id)

    def continue_exchange(self, io: Io, link: LinkLayer, exchange: Exchange) -> None:
        if received_type(io) != FrameType.FINAL:
            if io.rx_length == RESPONSE_LENGTH:
                self._send_final(io, link.context, exchange)
        elif io.rx_length == TIMESTAMPS_OFFSET + 3 * link.context.radio.timestamp_bytes:
            self._handle_final(io, link, exchange)

    def _send_final(self, io: Io, context: StackContext, exchange: Exchange) -> None:
        timestamp_bytes = context.radio.timestamp_bytes
        exchange.expected_type = FrameType.RESULT
        exchange.exchange_id = get_uint16(io.rx, NEW_ID_OFFSET)
        exchange.response_ticks = context.get_rx_ticks(io)
        send_ticks = exchange.response_ticks + self.final_ticks - context.radio.antenna_delay_ticks
        length = exchange.put_timestamps(io, timestamp_bytes)
        put(io.tx, length, context.predict_tx_timestamp(send_ticks), timestamp_bytes)
        exchange.send_frame(io, context, FrameType.FINAL, length + timestamp_bytes, send_ticks)

    def _handle_final(self, io: Io, link: LinkLayer, exchange: Exchange) -> None:
        timestamp_bytes = link.context.radio.timestamp_bytes
        round_a = read_interval(io, timestamp_bytes, 0)
        reply_a = read_interval(io, timestamp_bytes, 1)
        round_b = link.context.get_rx_ticks(io) - exchange.response_ticks
        reply_b = exchange.response_ticks - exchange.poll_ticks
        if self.is_symmetric:
            range_mm = formulas.compute_symmetric_mm(round_a, reply_a, round_b, reply_b)
        else:
            range_mm = formulas.compute_asymmetric_mm(round_a, reply_a, round_b, reply_b)
        self.finish_exchange(io, link, exchange, range_mm, exchange.poll_cfo_ppt)

    def submit_range(
        self, io: Io, link: LinkLayer, exchange: Exchange, range_mm: int, is_computed_locally: bool
    ) -> None:
        initiator = exchange.peer_address if is_computed_locally else io.address
        responder = io.address if is_computed_locally else exchange.peer_address
        link.submit_range(
            io, initiator, responder, range_mm, exchange.response_ticks, is_computed_locally
        )


def plan_ranging(network: NetworkSpec, options: object, *, is_symmetric: bool) -> RangingPlan:
    timestamp_bytes = network.timing.timestamp_bytes
    final = replace(
        describe_frame(FrameType.FINAL, TIMESTAMPS_OFFSET + 3 * timestamp_bytes),
        tx_timestamp_offset=TIMESTAMPS_OFFSET + 2 * timestamp_bytes,
        previous_tx_timestamp_offset=TIMESTAMPS_OFFSET,
    )
    response = describe_frame(FrameType.RESPONSE, RESPONSE_LENGTH)
    has_local_estimators = bool(network.estimating_nodes) and network.host is None
    result = RESULT_SPEC if network.is_distributed or has_local_estimators else None
    plan = plan_exchange(network, POLL_SPEC, response, final, result)
    if is_symmetric:
        asymmetry_m = (plan.reply_ps - plan.final_ps) / PS_PER_M
        sigma_m = math.hypot(
            network.timestamp_sigma_m * math.sqrt(3 / 8),
            asymmetry_m * network.clock.rate_sigma / math.sqrt(8),
        )
    else:
        reply_fraction = plan.reply_ps / (plan.reply_ps + plan.final_ps)
        sigma_m = network.timestamp_sigma_m / 2 * math.hypot(1, reply_fraction, 1 - reply_fraction)
    return replace(plan, sigma_m=sigma_m, measures_doppler=True)


def create_protocol(
    network: NetworkSpec, plan: RangingPlan, options: object, *, is_symmetric: bool
) -> DoubleSidedRanging:
    return DoubleSidedRanging(
        shares_results=plan.shares_results,
        reply_ticks=ticks_from_ps(plan.reply_ps),
        is_symmetric=is_symmetric,
        final_ticks=ticks_from_ps(plan.final_ps),
    )


def evaluate_formulas_mm(round_a: int, reply_a: int, round_b: int, reply_b: int) -> dict[str, int]:
    """Return the range that each protocol of this module computes from the same intervals."""
    return {
        "sds-twr": formulas.compute_symmetric_mm(round_a, reply_a, round_b, reply_b),
        "ds-twr": formulas.compute_asymmetric_mm(round_a, reply_a, round_b, reply_b),
    }


DS_TWR = RangingPlugin(
    partial(plan_ranging, is_symmetric=False), partial(create_protocol, is_symmetric=False)
)
SDS_TWR = RangingPlugin(
    partial(plan_ranging, is_symmetric=True), partial(create_protocol, is_symmetric=True)
)
