"""The stack's configuration, by layer. Planning computes it. Times are in ticks."""

from dataclasses import dataclass

from firmware_model.lang import Long
from firmware_model.site import Role


@dataclass
class NodeSettings:
    role: Role
    is_mobile: bool
    node_count: int
    is_root: bool  # the network's time reference, and the host if there is one
    has_host: bool
    has_local_estimator: bool  # ranges are queued for an estimator on this node
    is_forwarder: bool
    reports_pose: bool
    requests_results: bool


@dataclass
class RadioSettings:
    preamble_ticks: Long
    send_granularity_ticks: Long
    antenna_delay_ticks: Long
    ranging_type_mask: int  # the frame types that the ranging protocol handles
    timestamp_bytes: int
    trailer_bytes: int  # reserved in each frame, for a replay counter and an authentication tag
    carrier_khz: int


@dataclass
class TimingSettings:
    round_ticks: Long
    lead_ticks: Long  # from a slot's timer to its preamble
    message_lead_ticks: Long  # time reserved for the estimator to write its message
    exchange_ticks: Long  # from a ranging slot's RMARKER until its last reply is handled
    neighbour_timeout_ticks: Long
    root_timeout_ticks: Long
    periods_per_round: int
    awaits_replies: bool  # a ranging slot has replies


@dataclass
class ReportSettings:
    report_ticks: Long  # from a report's preamble until its acknowledgement has been handled
    report_interval_ticks: Long  # between the slots of a window
    report_hold_ticks: Long  # how long a partial report waits for more records
    record_timeout_ticks: Long
    max_retries: int
    max_failures: int  # consecutive unacknowledged reports before a parent is avoided
    records_per_report: int
    records_per_round: int  # the expected load of this node
    age_shift: int  # a record's age is in ticks, shifted right by this
    # See `ReportPolicy`.
    uses_spare_slots: bool
    retries_in_window: bool
    grants_slots: bool


@dataclass
class RecordFormat:
    range_bytes: int
    doppler_bytes: int  # 0: ranges have no Doppler shift
    record_tag_bytes: int  # reserved for a tag in each range or pose record
