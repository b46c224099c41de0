"""Single-sided two-way ranging: a poll and a response. The initiator computes the range."""

import math
from dataclasses import dataclass, replace
from functools import partial

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan, RangingPlugin, plan_exchange
from firmware_model.ranging import formulas
from firmware_model.ranging.two_way import (
    POLL_SPEC,
    RESULT_SPEC,
    TIMESTAMPS_OFFSET,
    Exchange,
    TwoWayRanging,
    read_interval,
)
from firmware_model.stack.context import StackContext
from firmware_model.stack.frame_specs import describe_frame
from firmware_model.stack.frames import FrameType
from firmware_model.stack.link import LinkLayer
from firmware_model.units import PS_PER_M, ticks_from_ps


@dataclass(kw_only=True)
class SingleSidedRanging(TwoWayRanging):
    corrects_cfo: bool
    round_ticks: Long = 0  # of the last exchange that this node initiated

    def send_response(
        self, io: Io, context: StackContext, exchange: Exchange, send_ticks: Long
    ) -> None:
        exchange.expected_type = FrameType.RESULT
        length = exchange.put_timestamps(io, context.radio.timestamp_bytes)
        exchange.send_frame(io, context, FrameType.RESPONSE, length, send_ticks)

    def continue_exchange(self, io: Io, link: LinkLayer, exchange: Exchange) -> None:
        timestamp_bytes = link.context.radio.timestamp_bytes
        if io.rx_length != TIMESTAMPS_OFFSET + 2 * timestamp_bytes:
            return
        exchange.response_ticks = link.context.get_rx_ticks(io)
        self.round_ticks = exchange.response_ticks - exchange.poll_ticks
        reply_b = read_interval(io, timestamp_bytes, 0)
        cfo_ppt = io.rx_offset_ppt if self.corrects_cfo else 0
        range_mm = formulas.compute_single_sided_mm(self.round_ticks, reply_b, cfo_ppt)
        self.finish_exchange(io, link, exchange, range_mm, io.rx_offset_ppt)

    def submit_range(
        self, io: Io, link: LinkLayer, exchange: Exchange, range_mm: int, is_computed_locally: bool
    ) -> None:
        initiator = io.address if is_computed_locally else exchange.peer_address
        responder = exchange.peer_address if is_computed_locally else io.address
        # The sum of the two frames' times would overflow after 2.3 years of uptime.
        span_ticks = self.round_ticks if is_computed_locally else self.reply_ticks
        mean_ticks = exchange.poll_ticks + (span_ticks >> 1)
        link.submit_range(io, initiator, responder, range_mm, mean_ticks, is_computed_locally)


def plan_ranging(network: NetworkSpec, options: object, *, corrects_cfo: bool) -> RangingPlan:
    timestamp_bytes = network.timing.timestamp_bytes
    response = replace(
        describe_frame(FrameType.RESPONSE, TIMESTAMPS_OFFSET + 2 * timestamp_bytes),
        tx_timestamp_offset=TIMESTAMPS_OFFSET + timestamp_bytes,
    )
    result = RESULT_SPEC if network.is_distributed else None
    plan = plan_exchange(network, POLL_SPEC, response, result=result)
    rate_sigma = math.sqrt(2) * network.clock.rate_sigma  # of the two clocks' relative rate
    if corrects_cfo:
        rate_sigma = 1e-6 * network.radio.cfo_noise_ppm
    sigma_m = math.hypot(
        network.timestamp_sigma_m / math.sqrt(2), plan.reply_ps / PS_PER_M * rate_sigma / 2
    )
    return replace(plan, sigma_m=sigma_m, measures_doppler=True)


def create_protocol(
    network: NetworkSpec, plan: RangingPlan, options: object, *, corrects_cfo: bool
) -> SingleSidedRanging:
    return SingleSidedRanging(
        shares_results=plan.shares_results,
        reply_ticks=ticks_from_ps(plan.reply_ps),
        corrects_cfo=corrects_cfo,
    )


def evaluate_formulas_mm(round_a: int, reply_b: int, cfo_ppt: int) -> dict[str, int]:
    """Return the range that each protocol of this module computes from the same intervals."""
    return {
        "ss-twr": formulas.compute_single_sided_mm(round_a, reply_b, 0),
        "ss-twr-cfo": formulas.compute_single_sided_mm(round_a, reply_b, cfo_ppt),
    }


SS_TWR = RangingPlugin(
    partial(plan_ranging, corrects_cfo=False), partial(create_protocol, corrects_cfo=False)
)
SS_TWR_CFO = RangingPlugin(
    partial(plan_ranging, corrects_cfo=True), partial(create_protocol, corrects_cfo=True)
)
