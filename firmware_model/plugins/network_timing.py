"""The durations of frames and of the stack's handlers, from the data sheets."""

from dataclasses import dataclass
from typing import Protocol

from firmware_model.units import ps_from_us

MAX_HANDLER_ENTRIES = 4  # its own, and those of the handlers that it waits for
# Upper bounds on ranging handlers, in units of work: see `HandlerCost`.
REPLY_UNITS = 420  # answers a frame
RANGE_UNITS = 950  # computes and submits a range


class RadioSpec(Protocol):
    """The resolved `[radio]` keys."""

    @property
    def profile(self) -> str: ...
    @property
    def loss(self) -> float: ...
    @property
    def cfo_noise_ppm(self) -> float: ...
    @property
    def stamp_bits(self) -> int: ...
    @property
    def senses_carrier(self) -> bool: ...
    @property
    def reports_doppler(self) -> bool: ...
    @property
    def turnaround_us(self) -> float: ...
    @property
    def wake_up_us(self) -> float: ...
    @property
    def preamble_ps(self) -> int: ...
    @property
    def max_length(self) -> int: ...
    def compute_tail_ps(self, length: int) -> int: ...


@dataclass(frozen=True)
class HandlerCost:
    """Two upper bounds on handlers' duration on one processor.

    A unit of work is about 1.6 operations of the stack's typical mix.
    """

    unit_ps: float  # at the built-in cycle costs, whose slack covers entry, plus any increases
    peak_unit_ps: float  # tighter where `cpu.cycles` lowers costs, but without entry
    entry_ps: int

    def compute_duration_ps(self, units: float) -> float:
        return min(
            units * self.unit_ps, units * self.peak_unit_ps + MAX_HANDLER_ENTRIES * self.entry_ps
        )


@dataclass(frozen=True)
class Timing:
    """A `length` is in bytes, without the FCS and the defences' trailer, which are added here."""

    radio: RadioSpec
    handler_costs: tuple[HandlerCost, ...]  # one for each kind of processor in the network
    defence_units: float  # added to every handler
    trailer_bytes: int
    max_tof_ps: int

    @property
    def timestamp_bytes(self) -> int:
        return self.radio.stamp_bits // 8

    @property
    def max_length(self) -> int:
        return self.radio.max_length - self.trailer_bytes

    @property
    def turnaround_ps(self) -> int:
        return ps_from_us(self.radio.turnaround_us)

    def compute_cpu_time_ps(self, units: float) -> int:
        """Return an upper bound on the duration of a handler, on the slowest processor."""
        units += self.defence_units
        durations_ps = (cost.compute_duration_ps(units) for cost in self.handler_costs)
        return round(max(durations_ps, default=0))

    def compute_tail_ps(self, length: int) -> int:
        """Return the time from a frame's RMARKER to its end."""
        return self.radio.compute_tail_ps(length + self.trailer_bytes)

    def compute_airtime_ps(self, length: int) -> int:
        return self.radio.preamble_ps + self.compute_tail_ps(length)

    def compute_reply_delay_ps(self, length: int, units: float) -> int:
        """Return the minimum time from a frame's RMARKER to that of its reply."""
        latency_ps = self.max_tof_ps + self.compute_cpu_time_ps(units) + self.turnaround_ps
        return self.compute_tail_ps(length) + latency_ps + self.radio.preamble_ps
