"""The beacon that each node sends once per round: its role, clock state and route."""

from firmware_model.hal import BROADCAST, Io
from firmware_model.lang import Long
from firmware_model.site import Role
from firmware_model.stack.context import StackContext
from firmware_model.stack.delivery import deliver_pose
from firmware_model.stack.frames import (
    BODY_AT,
    FrameType,
    get,
    get_signed,
    get_uint16,
    put,
    put_uint16,
)
from firmware_model.stack.neighbours import NO_ROUTE, Neighbour
from firmware_model.stack.records import POSE_BYTES, put_pose
from firmware_model.stack.routing import Route
from firmware_model.stack.schedule import SKEW_BITS, SlotSchedule
from firmware_model.stack.time_sync import PRIMARY_ROOT, TimeSync

IDENTITY_OFFSET = BODY_AT
ROOT_OFFSET = IDENTITY_OFFSET + 1
ROOT_SEQUENCE_OFFSET = ROOT_OFFSET + 2
HOPS_OFFSET = ROOT_SEQUENCE_OFFSET + 2
PARENT_OFFSET = HOPS_OFFSET + 1
BACKLOG_OFFSET = PARENT_OFFSET + 2
PHASE_OFFSET = BACKLOG_OFFSET + 1
PHASE_BYTES = 6
SKEW_OFFSET = PHASE_OFFSET + PHASE_BYTES
SKEW_BYTES = 3
BEACON_LENGTH = SKEW_OFFSET + SKEW_BYTES  # a mobile anchor appends its pose, if there is no host

MOBILE_FLAG = 0x80
SKEW_PER_PPT_Q32 = round((1 << (SKEW_BITS + 32)) / 1e12)


def encode_identity(context: StackContext) -> int:
    return context.node.role | (MOBILE_FLAG if context.node.is_mobile else 0)


def decode_identity(neighbour: Neighbour, identity_byte: int) -> None:
    neighbour.role = Role(identity_byte & 3)
    neighbour.is_mobile = identity_byte & MOBILE_FLAG != 0


def send_beacon(
    io: Io,
    context: StackContext,
    schedule: SlotSchedule,
    time_sync: TimeSync,
    route: Route,
    backlog: int,
    send_ticks: Long,
) -> None:
    io.tx[IDENTITY_OFFSET] = encode_identity(context)
    put_uint16(io.tx, ROOT_OFFSET, time_sync.root_rank)
    put_uint16(io.tx, ROOT_SEQUENCE_OFFSET, time_sync.sequence)
    io.tx[HOPS_OFFSET] = route.hops if context.node.is_forwarder else NO_ROUTE
    put_uint16(io.tx, PARENT_OFFSET, route.parent_address)
    io.tx[BACKLOG_OFFSET] = backlog
    local_ticks = context.predict_tx_timestamp(send_ticks) - schedule.round_start_ticks
    put(io.tx, PHASE_OFFSET, schedule.to_root_ticks(local_ticks), PHASE_BYTES)
    put(io.tx, SKEW_OFFSET, schedule.skew, SKEW_BYTES)
    length = BEACON_LENGTH
    if context.node.reports_pose and not context.node.has_host:
        put_pose(io.tx, length, io.position_mm, io.velocity_mmps)
        length += POSE_BYTES
    context.send_frame(io, BROADCAST, FrameType.BEACON, length, send_ticks)


def align_to_beacon(io: Io, context: StackContext, schedule: SlotSchedule) -> None:
    """Adopt the clock rate and round phase in the received beacon."""
    # The CFO gives the clock rate relative to the sender's from a single beacon.
    relative_skew = int((Long(io.rx_offset_ppt) * SKEW_PER_PPT_Q32) >> 32)
    schedule.skew = get_signed(io.rx, SKEW_OFFSET, SKEW_BYTES) - relative_skew
    phase_ticks = min(get(io.rx, PHASE_OFFSET, PHASE_BYTES), context.timing.round_ticks)
    schedule.align_round(context, context.get_rx_ticks(io) - schedule.to_local_ticks(phase_ticks))


def receive_beacon(io: Io, context: StackContext, time_sync: TimeSync, sender: Neighbour) -> bool:
    """Update `sender` and the root, and return whether the beacon has a newer network time."""
    decode_identity(sender, io.rx[IDENTITY_OFFSET])
    root_rank, sequence = get_uint16(io.rx, ROOT_OFFSET), get_uint16(io.rx, ROOT_SEQUENCE_OFFSET)
    sender.hops = io.rx[HOPS_OFFSET] if root_rank == PRIMARY_ROOT else NO_ROUTE
    sender.is_child = get_uint16(io.rx, PARENT_OFFSET) == io.address
    sender.backlog = io.rx[BACKLOG_OFFSET]
    sender.failure_count = 0
    if sequence != sender.root_sequence:
        sender.root_sequence = sequence
        sender.route_expiry_ticks = sender.expiry_ticks
    if io.rx_length == BEACON_LENGTH + POSE_BYTES:
        deliver_pose(io, context, sender.address, io.rx, BEACON_LENGTH, context.get_rx_ticks(io))
    return time_sync.update_root(context, root_rank, sequence)
