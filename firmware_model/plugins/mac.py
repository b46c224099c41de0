"""The interface of a MAC, bundled or a user's. Its on-node half is `stack.link.MacProtocol`."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firmware_model.plugins.estimator import NoOptions
from firmware_model.plugins.network import CountArray, NetworkSpec
from firmware_model.stack.link import MacProtocol
from firmware_model.stack.schedule import SlotType
from firmware_model.units import PS_PER_MS, PS_PER_US

MESSAGE_LEAD_PS = 3 * PS_PER_MS  # maximum time for an estimator to write a message
MIN_GUARD_PS = 4 * PS_PER_US
FALSE_TIMEOUT_PROBABILITY = 5e-4


class SlotSpan(NamedTuple):
    """The duration of one slot. Times are relative to the start of its first preamble."""

    channel_ps: int  # until the last frame has ended
    responders_ps: int = 0  # until the other nodes have queued all their frames
    owner_ps: int = 0  # until the slot's owner has handled the last reply

    @property
    def duration_ps(self) -> int:
        return max(self.channel_ps, self.owner_ps)


@dataclass(frozen=True)
class SlotDemand:
    """The number of slots of one type and duration that each node needs per round."""

    slot_type: SlotType
    span: SlotSpan
    counts: CountArray
    wakes_sleeping_nodes: bool = False  # they must listen in other nodes' slots too
    is_for_sync_only: bool = False  # a MAC that needs no network time may omit these slots

    def iter_owners(self) -> Iterator[int]:
        """Yield each address once for each of its slots."""
        yield from np.repeat(np.arange(len(self.counts)), self.counts).tolist()


@dataclass(frozen=True)
class RoundDemand:
    beacons: tuple[SlotDemand, ...]  # together, one slot for each node
    ranging: SlotDemand
    messages: SlotDemand
    reports: SlotDemand  # enough for the expected traffic
    lead_ps: int  # a slot's timer fires this long before its preamble
    records_per_round: NDArray[np.float64]  # the expected number that each node produces

    def __iter__(self) -> Iterator[SlotDemand]:
        return iter((*self.beacons, self.ranging, self.messages, self.reports))

    def compute_report_pitch_ps(self, guard_ps: int) -> int:
        """Return the interval between the slots of a report window."""
        return self.reports.span.owner_ps + self.lead_ps + max(guard_ps, MIN_GUARD_PS)


class SlotAllocation(NamedTuple):
    slot_type: SlotType
    offset_ps: int  # from the start of the round to the start of the preamble
    random_window_ps: int = 0  # the slot is delayed by a uniform random time up to this
    slot_count: int = 1  # reports can use a window of several slots


type Timetable = Sequence[SlotAllocation]  # in time order


@dataclass(frozen=True)
class ReportPolicy:
    hold_rounds: float = 0.0  # how long a partial report waits for more records
    uses_spare_slots: bool = False  # an unused ranging slot carries a report
    retries_in_window: bool = False  # a window continues after a missing acknowledgement
    grants_slots: bool = False  # a node passes the rest of its window to its parent


@dataclass(frozen=True)
class NetworkSchedule:
    timetables: Mapping[int, Timetable]  # by address. Nodes that share one object share an image.
    round_ps: int  # a multiple of the period
    used_ps: int  # per round, on the busiest timeline
    end_ps: int  # the offset at which the round's estimates start, after every slot
    guard_ps: int | None = None
    message_lead_ps: int = MESSAGE_LEAD_PS
    collision_probability: float = 0.0  # per frame, on a busy channel; it lengthens the timeouts
    report_policy: ReportPolicy = ReportPolicy()


@dataclass(frozen=True)
class MacPlugin:
    """The object that `mac.kind` names.

    Both functions run at setup, as plain Python, and get the validated options last. They raise
    ValueError, with a user-facing message, if the MAC does not support the network.
    """

    build_schedule: Callable[[NetworkSpec, RoundDemand, Any], NetworkSchedule]
    create_mac: Callable[[NetworkSpec, NetworkSchedule, Any], MacProtocol]
    options_type: type = NoOptions  # a dataclass, whose fields are `mac.options`


def create_schedule(
    network: NetworkSpec, demand: RoundDemand, timetables: Mapping[int, Timetable], used_ps: int
) -> NetworkSchedule:
    """Return the schedule of the shortest round for `timetables`, which end by `used_ps`."""
    end_ps = used_ps + demand.lead_ps  # its timer fires `lead_ps` earlier
    period_count = math.ceil((end_ps + demand.lead_ps) / network.period_ps)
    return NetworkSchedule(timetables, period_count * network.period_ps, used_ps, end_ps)


def compute_timeout_rounds(loss_probability: float) -> float:
    """Return the neighbour timeout, in rounds."""
    return 0.5 + compute_max_consecutive_losses(loss_probability)


def compute_max_consecutive_losses(loss_probability: float) -> int:
    """Return the number of consecutive losses that is improbable at `loss_probability`."""
    if not 0 < loss_probability < 1:
        return 3
    loss_count = math.ceil(math.log(FALSE_TIMEOUT_PROBABILITY) / math.log(loss_probability))
    return min(max(loss_count, 3), 40)
