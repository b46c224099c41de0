"""The interface of a ranging protocol, bundled or a user's."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Protocol

from firmware_model.hal import Io
from firmware_model.plugins.estimator import NoOptions
from firmware_model.plugins.mac import SlotSpan
from firmware_model.plugins.network import CountArray, NetworkSpec
from firmware_model.plugins.network_timing import RANGE_UNITS, REPLY_UNITS
from firmware_model.site import Role
from firmware_model.stack.frame_specs import FrameSpec
from firmware_model.stack.link import LinkLayer
from firmware_model.units import PS_PER_US

DEFAULT_REPLY_PS = 1000 * PS_PER_US


class RangingProtocol(Protocol):
    """The on-node half: a dataclass in the firmware subset."""

    def start_exchange(self, io: Io, link: LinkLayer) -> bool:
        """Transmit at `link.send_ticks`, or return False to release the slot for a report."""
        ...

    def handle_frame(self, io: Io, link: LinkLayer) -> None:
        """Handle a ranging frame from the neighbour at `link.sender_index`."""
        ...


@dataclass(frozen=True, kw_only=True)
class RangingPlan:
    frames: tuple[FrameSpec, ...]  # those of one slot, in order
    span: SlotSpan
    slot_counts: CountArray  # per round
    sigma_m: float  # the predicted range error from timestamp noise and clock rates

    ranges_per_slot: int | None = 1  # None: as many as the owner has partners
    neighbours_per_frame: int | None = None  # the capacity of a frame that lists neighbours
    responder_computes: bool = False  # otherwise the initiator computes and reports the range
    shares_results: bool = False  # the other end gets the range too
    measures_doppler: bool = False  # it sets `link.measurement.doppler_mhz`
    wakes_sleeping_nodes: bool = False  # they must listen in other nodes' slots too
    # The roles whose frames carry their identity, so that neighbour discovery needs no beacon.
    announced_roles: tuple[Role, ...] = ()
    start_units: int = 0  # the work of `start_exchange` beyond that of sending a poll

    # The measured intervals, which must be shorter than the timestamps' wrap. 0 if absent.
    reply_ps: int = 0
    final_ps: int = 0
    intervals_span_round: bool = False
    min_reply_ps: int = 0  # the shortest reply that is never late


@dataclass(frozen=True)
class RangingPlugin:
    """The object that `ranging.protocol` names.

    Both functions run at setup, as plain Python, and get the validated options last. They raise
    ValueError, with a user-facing message, if the protocol does not support the network.
    """

    plan_ranging: Callable[[NetworkSpec, Any], RangingPlan]
    create_protocol: Callable[[NetworkSpec, RangingPlan, Any], RangingProtocol]
    options_type: type = NoOptions  # a dataclass, whose fields are `ranging.options`


def plan_exchange(
    network: NetworkSpec,
    poll: FrameSpec,
    response: FrameSpec,
    final: FrameSpec | None = None,
    result: FrameSpec | None = None,
) -> RangingPlan:
    """Plan one exchange with each partner per round. The receiver of the last timed frame computes
    the range, and sends it to the other end at once if there is a `result` frame.

    The plan's `sigma_m` is that of one timestamp.
    """
    timing, preamble_ps = network.timing, network.radio.preamble_ps
    range_ps = timing.compute_cpu_time_ps(RANGE_UNITS)
    min_reply_ps = timing.compute_reply_delay_ps(max(poll.length, response.length), REPLY_UNITS)
    reply_ps = network.reply_delay_ps or max(DEFAULT_REPLY_PS, min_reply_ps)
    final_ps = 0
    frames = [replace(poll, steps=("poll",)), replace(response, steps=("response",))]
    rmarker_ps = preamble_ps + reply_ps  # of the last frame so far
    responders_ps = timing.compute_airtime_ps(poll.length) + timing.compute_cpu_time_ps(REPLY_UNITS)
    owner_ps = rmarker_ps + timing.compute_tail_ps(response.length) + range_ps
    if final is not None:
        final_ps = network.final_delay_ps or reply_ps
        rmarker_ps += final_ps
        frames.append(replace(final, steps=("final",)))
    if result is not None:
        rmarker_ps += timing.compute_reply_delay_ps(frames[-1].length, RANGE_UNITS)
        responders_ps = rmarker_ps - preamble_ps
        owner_ps = rmarker_ps + timing.compute_tail_ps(result.length) + range_ps
        frames.append(result)
    channel_ps = rmarker_ps + timing.compute_tail_ps(frames[-1].length) + 2 * timing.max_tof_ps
    return RangingPlan(
        frames=tuple(frames),
        span=SlotSpan(channel_ps, responders_ps, owner_ps),
        slot_counts=network.topology.partner_counts,
        sigma_m=network.timestamp_sigma_m,
        responder_computes=final is not None,
        shares_results=result is not None,
        wakes_sleeping_nodes=network.has_role(Role.PEER),  # peers poll tags
        reply_ps=reply_ps,
        final_ps=final_ps,
        min_reply_ps=min_reply_ps,
    )
