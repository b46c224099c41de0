"""The tables of a trace. Every column is a 64-bit integer, and nodes are identified by address."""

from enum import IntEnum

from firmware_model.lang.op_counters import Op
from firmware_model.outputs import COLUMNS, Output


class ReceptionStatus(IntEnum):
    """The outcome of a frame at a radio that it was addressed to."""

    RECEIVED = 0
    COLLISION = 1
    HALF_DUPLEX = 2  # the radio was transmitting
    RANDOM_LOSS = 3
    OUT_OF_RANGE = 4  # beyond r0, or below the sensitivity
    ASLEEP = 5
    POWERED_OFF = 6
    JAMMED = 7
    SUPPRESSED = 8  # dropped by an attacker or a user's process


class TransmitError(IntEnum):
    """The reason why a requested frame was not transmitted."""

    LATE = 0
    RADIO_BUSY = 1
    OVER_BUDGET = 2


# The `frame_type` in `tampering` of a range record that a relay tampered with. The row has the
# range's time.
RECORD_FRAME_TYPE = -1

# The published columns that hold a node's address. They come first in their rows.
ADDRESS_COLUMNS = ("initiator", "responder", "reporter", "subject", "suspect")
# `time_ps` is the time that a row describes, and `ready_ps` the time when its computation
# completed.
PUBLISHED_PREFIX_COLUMNS = ("node", "time_ps", "ready_ps")
PUBLISHED_TABLES = {
    Output.RANGE: "ranges",
    Output.DELIVERY: "deliveries",
    Output.ESTIMATE: "estimates",
    Output.SUSPECT: "suspects",
    Output.ROUTE: "routes",
    Output.NOTE: "notes",
    Output.CHECK: "checks",
}
# Only timelines, packet captures and `explain` read these tables; no metric does.
FRAME_TABLES = frozenset({"frames", "frame_words", "receptions", "steps"})

TABLES: dict[str, tuple[str, ...]] = {
    **{name: PUBLISHED_PREFIX_COLUMNS + COLUMNS[kind] for kind, name in PUBLISHED_TABLES.items()},
    # A node moves linearly between its rows, and is stationary after the last.
    "truth": ("node", "time_ps", "x_um", "y_um", "z_um"),
    # Ground-truth labels: attack intervals, and each reception that an attack affected. An outsider
    # is attacker -1, and its frames are listed under their claimed sender. `delay_ps` is the shift
    # of the receive timestamp.
    "attackers": ("node", "attack", "start_ps", "end_ps"),
    "tampering": ("attack", "sender", "receiver", "time_ps", "frame_type", "delay_ps"),
    "power": ("node", "time_ps", "on"),  # transitions only: nodes start on
    "refusals": ("node", "time_ps", "refusal", "frame_type", "shortfall_ps"),
    # The following tables need trace level "frames". `frame` is the transmission's sequence number.
    "frames": (
        *("frame", "node", "start_ps", "rmarker_ps", "end_ps"),
        *("tx_stamp", "destination", "frame_type", "length"),
    ),
    # Each frame's `length` bytes (no FCS), in the order of `frames`, padded to whole words.
    "frame_words": ("word",),
    "receptions": ("frame", "node", "end_ps", "fate", "overlapped", "rx_stamp", "offset_ppt"),
    "steps": ("node", "event", "start_ps", "end_ps", "flops"),
    # One row per node, written at the end of the run.
    "totals": (
        *("node", "frames_sent", "stamp_checksum", "steps", "busy_ps", "ram_bytes"),
        *("transmit_ps", "listen_ps", "sleep_ps", "channel_busy_ps"),
        *("flops", "flop_budget", "max_flops_per_period", "overruns", "saturations"),
        *(f"fate_{status.name.lower()}" for status in ReceptionStatus),
        *(f"op_{op.name.lower()}" for op in Op),
    ),
}
