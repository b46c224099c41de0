"""The bundled firmware: the stack, a ranging protocol and, on some nodes, an estimator."""

from dataclasses import dataclass, field
from typing import Protocol

from firmware_model.hal import Event, Io, Work, ticks_from_us
from firmware_model.lang import copy, unit
from firmware_model.outputs import (
    UNKNOWN,
    Output,
    Status,
    get_estimate_position_um,
    get_estimate_status,
    get_estimate_subject,
    get_row_age_us,
    get_row_kind,
    row_words,
)
from firmware_model.plugins.ranging import RangingProtocol
from firmware_model.port import Estimator, Port
from firmware_model.stack import records
from firmware_model.stack.frames import put
from firmware_model.stack.link import LinkLayer, RangingAction
from firmware_model.stack.neighbours import NO_ADDRESS


class Authenticator(Protocol):
    def verify_frame(self, io: Io, link: LinkLayer) -> bool:
        """Return whether to pass the received frame to the stack."""
        ...

    def sign_frame(self, io: Io, link: LinkLayer) -> None: ...


@dataclass
class NullAuthenticator:
    unused: bool = False

    def verify_frame(self, io: Io, link: LinkLayer) -> bool:
        return True

    def sign_frame(self, io: Io, link: LinkLayer) -> None:
        """Leave the outgoing frame unchanged."""


@dataclass
class NullEstimator:
    unused: bool = False  # C has no empty structures

    def work(self, io: Io, port: Port) -> Work:
        return Work.NONE


@dataclass
class Node:
    link: LinkLayer
    ranging: RangingProtocol
    estimator: Estimator
    seal: Authenticator = field(default_factory=NullAuthenticator)


def step(io: Io, node: Node) -> None:
    link = node.link
    if io.event == Event.WORK:
        if not _prepare_slice(io, link):
            return
        first_row = io.log_length
        io.work = node.estimator.work(io, link.context.port)
        _process_slice_outputs(io, link, first_row)
        return
    if io.event == Event.RECEIVED and not node.seal.verify_frame(io, link):
        return
    action = link.handle_event(io)
    if action == RangingAction.RECEIVE:
        node.ranging.handle_frame(io, link)
    elif action == RangingAction.START:
        if node.ranging.start_exchange(io, link):
            link.await_replies()
        else:
            link.use_spare_slot(io)
    node.seal.sign_frame(io, link)


@unit
def _prepare_slice(io: Io, link: LinkLayer) -> bool:
    """Commit the outputs of the previous slice, and return whether the next may run now."""
    link.read_clock(io)
    port = link.context.port
    port.start_slice(io)
    link.reports.downstream.uncommitted_count = 0
    if port.tx_message.length > 0:
        link.tx_message.length = port.tx_message.length
        copy(link.tx_message.data, 0, port.tx_message.data, 0, port.tx_message.length)
        port.tx_message.length = 0
    if not link.slice_guard.is_enabled:
        return True
    deadline_ticks = link.mac.get_slice_deadline_ticks(link)
    return not link.slice_guard.defer_slice(io, link.context, link.schedule, deadline_ticks)


@unit
def _process_slice_outputs(io: Io, link: LinkLayer, row: int) -> None:
    end = io.log_length if len(link.reports.reverse_routes) > 0 else row
    while row < end:
        if get_row_kind(io, row) == Output.ESTIMATE:
            _enqueue_result(io, link, row)
        row += row_words(get_row_kind(io, row))
    if link.context.port.tx_message.length > 0 or link.reports.downstream.uncommitted_count > 0:
        io.work = Work.NOW  # the next slice marks the completion of this one
    if link.slice_guard.is_enabled:
        link.slice_guard.record_slice(io, link.context)


def _enqueue_result(io: Io, link: LinkLayer, row: int) -> None:
    subject, record_queue = get_estimate_subject(io, row), link.reports.downstream
    is_usable = get_estimate_status(io, row) == Status.OK
    if not is_usable or link.reports.reverse_routes[subject] == NO_ADDRESS:
        return
    time_ticks = link.context.now_ticks - ticks_from_us(get_row_age_us(io, row))
    offset = record_queue.create_record(io, records.RecordKind.RESULT, subject, time_ticks)
    record_queue.uncommitted_count += 1
    for axis in range(3):
        position_um = get_estimate_position_um(io, row, axis)
        position_mm = 0 if position_um == UNKNOWN else (position_um + 500) // 1000
        put(record_queue.data, offset + records.BODY_OFFSET + 4 * axis, position_mm, 4)
