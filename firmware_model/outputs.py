"""A node's outputs: rows of integers in `io.log`, which become the trace's tables.

A row consists of its kind, the age of its data in microseconds, and the kind's columns. Positions
are relative to the site's origin.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import Annotated

from firmware_model.hal import Io
from firmware_model.lang import Long, Longs, Size, copy

ROW_PREFIX_WORDS = 2
UNKNOWN = -(1 << 31)  # in any column: the value is not available


class Output(IntEnum):
    RANGE = 0
    DELIVERY = 1
    ESTIMATE = 2
    SUSPECT = 3
    ROUTE = 4
    NOTE = 5
    CHECK = 6


COLUMNS = {
    Output.RANGE: ("initiator", "responder", "sequence", "range_mm", "doppler_mhz", "alarms"),
    Output.DELIVERY: ("reporter", "sequence", "hops"),
    Output.ESTIMATE: (
        *("subject", "status", "x_um", "y_um", "z_um", "vx_umps", "vy_umps", "vz_umps"),
        *("sigma_x_um", "sigma_y_um", "sigma_z_um", "correlation_xy_ppm"),
        *("protection_level_um", "max_faulty_anchors"),
    ),
    Output.SUSPECT: ("subject", "suspect", "probability_ppm"),
    Output.ROUTE: ("parent", "hops"),
    Output.NOTE: ("code", "value"),
    Output.CHECK: ("subject", "check", "score_ppm"),
}
RANGE_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.RANGE])
DELIVERY_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.DELIVERY])
ESTIMATE_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.ESTIMATE])
SUSPECT_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.SUSPECT])
ROUTE_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.ROUTE])
NOTE_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.NOTE])
CHECK_WORDS = ROW_PREFIX_WORDS + len(COLUMNS[Output.CHECK])
ALARM_PPM = 1_000_000  # a check's score at its alarm threshold


class Status(IntEnum):
    """The validity of an estimate: `OK`, or the reason why it is unreliable."""

    OK = 0
    UNCONVERGED = 1  # stopped early by the FLOP budget or the deadline
    AMBIGUOUS = 2  # a mirror solution, or another position, fits equally well
    UNDERDETERMINED = 3  # too few ranges
    STALE = 4
    INCONSISTENT = 5  # the residuals are far larger than the noise explains
    DISCONNECTED = 6
    REJECTED = 7  # accepted by the estimator, but rejected by a defence
    UNVERIFIED = 8  # no fault was found, but the protection level exceeds the alert limit


class Check(IntEnum):
    """The defences that score each fix."""

    OFFSET = 0
    SPEED = 1
    CONSISTENCY = 2
    VERIFIABLE = 3
    OWN = 4  # reserved for user firmware


class Note(IntEnum):
    """The stack's diagnostic codes. User-defined codes start at `USER`."""

    QUEUE_FULL = 0  # value: records dropped
    REPORT_EXPIRED = 1  # value: records dropped
    DUPLICATE = 2  # value: records dropped
    STAMP_WRAPPED = 3  # an exchange outlasted its truncated timestamps; value: the peer
    TABLE_FULL = 4  # value: the neighbour that could not be inserted
    RESULT_RECEIVED = 5  # the node has received its own position; value: hop count
    FORGED_FRAME = 6  # this and the next two: dropped by a defence; value: the claimed sender
    REPLAYED_FRAME = 7
    FORGED_RECORD = 8
    FALLBACK = 9  # with each map of pist or pest; value: 1 if stress solved it, else 0
    INTEGRITY_FLOPS = 10  # value: FLOPs spent on protection levels since the previous such note
    USER = 100


def _create_unknown_vector() -> Longs:
    return [UNKNOWN] * 3


@dataclass
class Estimate:
    subject: int = 0
    status: Status = Status.OK
    age_us: Long = 0
    position_um: Annotated[Longs, Size(3)] = field(default_factory=_create_unknown_vector)
    velocity_umps: Annotated[Longs, Size(3)] = field(default_factory=_create_unknown_vector)
    sigma_um: Annotated[Longs, Size(3)] = field(default_factory=_create_unknown_vector)
    correlation_xy_ppm: Long = UNKNOWN


def open_row(io: Io, kind: Output, words: int, age_us: Long) -> int:
    """Reserve a row of `words` words in `io.log`, and return the index of its first column."""
    start = io.log_length
    io.log[start] = kind
    io.log[start + 1] = age_us
    io.log_length = start + words
    return start + ROW_PREFIX_WORDS


def publish_range(io: Io, initiator: int, responder: int, range_mm: int, age_us: Long) -> int:
    """Publish a range, and return the index of its first column, for setting optional columns."""
    column = open_row(io, Output.RANGE, RANGE_WORDS, age_us)
    io.log[column] = initiator
    io.log[column + 1] = responder
    io.log[column + 2] = 0
    io.log[column + 3] = range_mm
    io.log[column + 4] = UNKNOWN
    io.log[column + 5] = 0
    return column


def publish_estimate(io: Io, estimate: Estimate) -> None:
    column = open_row(io, Output.ESTIMATE, ESTIMATE_WORDS, estimate.age_us)
    io.log[column] = estimate.subject
    io.log[column + 1] = estimate.status
    for axis in range(3):
        io.log[column + 2 + axis] = estimate.position_um[axis]
        io.log[column + 5 + axis] = estimate.velocity_umps[axis]
        io.log[column + 8 + axis] = estimate.sigma_um[axis]
    io.log[column + 11] = estimate.correlation_xy_ppm
    io.log[column + 12] = UNKNOWN
    io.log[column + 13] = UNKNOWN


def publish_protection_level(
    io: Io, row: int, level_um: Long, alert_limit_um: Long, max_faulty_anchors: int
) -> None:
    """Set the bound on the horizontal error of the estimate that starts at `io.log[row]`.

    `level_um` is UNKNOWN if there is no bound. Unless it is within `alert_limit_um`, an `OK`
    estimate becomes `UNVERIFIED`.
    """
    column = row + ROW_PREFIX_WORDS
    io.log[column + 12] = level_um
    io.log[column + 13] = max_faulty_anchors
    if io.log[column + 1] == Status.OK and not 0 <= level_um <= alert_limit_um:
        io.log[column + 1] = Status.UNVERIFIED


def publish_suspect(io: Io, subject: int, suspect: int, probability_ppm: int, age_us: Long) -> None:
    """Publish the probability that `suspect` is an attacker, based on the fix of `subject`."""
    column = open_row(io, Output.SUSPECT, SUSPECT_WORDS, age_us)
    io.log[column] = subject
    io.log[column + 1] = suspect
    io.log[column + 2] = probability_ppm


def publish_check(io: Io, subject: int, check: Check, score_ppm: int, age_us: Long) -> None:
    """Publish a defence's score for the fix identified by `subject` and `age_us`.

    A `score_ppm` above `ALARM_PPM` is an alarm.
    """
    column = open_row(io, Output.CHECK, CHECK_WORDS, age_us)
    io.log[column] = subject
    io.log[column + 1] = check
    io.log[column + 2] = score_ppm


def row_words(kind: Long) -> int:
    """Return the length in words of a row of `kind`."""
    if kind == Output.ESTIMATE:
        return ESTIMATE_WORDS
    if kind == Output.SUSPECT:
        return SUSPECT_WORDS
    if kind == Output.CHECK:
        return CHECK_WORDS
    if kind == Output.NOTE:
        return NOTE_WORDS
    if kind == Output.RANGE:
        return RANGE_WORDS
    return DELIVERY_WORDS if kind == Output.DELIVERY else ROUTE_WORDS


def publish_row_copy(io: Io, words: Longs, offset: int, age_us: Long) -> int:
    """Publish the row at `words[offset]` with the age `age_us`, and return its length in words."""
    word_count = row_words(words[offset])
    copy(io.log, io.log_length, words, offset, word_count)
    io.log[io.log_length + 1] = age_us
    io.log_length += word_count
    return word_count


def publish_note(io: Io, code: int, value: Long) -> None:
    column = open_row(io, Output.NOTE, NOTE_WORDS, 0)
    io.log[column] = code
    io.log[column + 1] = value


def set_range_details(io: Io, column: int, sequence: int, doppler_mhz: int, alarms: int) -> None:
    """Set the optional columns of the range for which `publish_range` returned `column`."""
    io.log[column + 2] = sequence
    io.log[column + 4] = doppler_mhz
    io.log[column + 5] = alarms


def publish_delivery(io: Io, reporter: int, sequence: int, hops: int, age_us: Long) -> None:
    column = open_row(io, Output.DELIVERY, DELIVERY_WORDS, age_us)
    io.log[column] = reporter
    io.log[column + 1] = sequence
    io.log[column + 2] = hops


def publish_route(io: Io, parent: int, hops: int) -> None:
    column = open_row(io, Output.ROUTE, ROUTE_WORDS, 0)
    io.log[column] = parent
    io.log[column + 1] = hops


# Accessors of published rows. `row` is the index of a row's first word in `io.log`.


def get_row_kind(io: Io, row: int) -> Long:
    return io.log[row]


def get_row_age_us(io: Io, row: int) -> Long:
    return io.log[row + 1]


def get_estimate_subject(io: Io, row: int) -> int:
    return int(io.log[row + ROW_PREFIX_WORDS])


def get_estimate_status(io: Io, row: int) -> Long:
    return io.log[row + ROW_PREFIX_WORDS + 1]


def get_estimate_position_um(io: Io, row: int, axis: int) -> Long:
    return io.log[row + ROW_PREFIX_WORDS + 2 + axis]


def get_estimate_velocity_umps(io: Io, row: int, axis: int) -> Long:
    return io.log[row + ROW_PREFIX_WORDS + 5 + axis]


def set_estimate_status(io: Io, row: int, status: Status) -> None:
    io.log[row + ROW_PREFIX_WORDS + 1] = status
