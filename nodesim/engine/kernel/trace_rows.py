"""Writes trace rows, in the column order of `nodesim.trace.tables`."""

from firmware_model.lang import Long
from firmware_model.lang.host import floor_to_long
from firmware_model.outputs import ROW_PREFIX_WORDS
from firmware_model.stack.frames import get
from firmware_model.units import PS_PER_US
from nodesim.engine.kernel.pools import get_frame_offset, get_frame_type
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import StopReason
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel.state.trace import RowBuffer, TableId
from nodesim.trace.tables import TransmitError

PUBLISHED_TABLE_COUNT = int(TableId.TAMPERING)
MAX_AGE_US = 10**12


def get_row_buffer(state: KernelState, index: int) -> RowBuffer:
    """Return row buffer `index`. It has capacity for this step, but possibly not for the next."""
    rows = state.trace.row_buffers[index]
    if rows.used_words > rows.limit:
        state.control.stop_reasons |= StopReason.CAPACITY
    return rows


def publish_log(
    state: KernelState, node: Node, start_index: int, end_index: int, start_ps: Long, ready_ps: Long
) -> None:
    """Copy the log words of `node` from `start_index` to `end_index` into the trace."""
    log = node.io.log
    while start_index < end_index:
        if not _is_valid_row(state, node, start_index, end_index):
            state.control.stop_reasons |= StopReason.BAD_ROW
            state.control.operand = node.address
            return
        rows = get_row_buffer(state, int(log[start_index]))
        age_ps = floor_to_long(
            float(log[start_index + 1]) * PS_PER_US / (1.0 + node.oscillator.frequency_error)
        )
        rows.append_three_words(node.address, start_ps - age_ps, ready_ps)
        for column in range(start_index + ROW_PREFIX_WORDS, start_index + rows.log_words):
            rows.append_word(log[column])
        start_index += rows.log_words


def _is_valid_row(state: KernelState, node: Node, start_index: int, end_index: int) -> bool:
    log = node.io.log
    if end_index > len(log) or not 0 <= log[start_index] < PUBLISHED_TABLE_COUNT:
        return False
    rows = state.trace.row_buffers[int(log[start_index])]
    if (
        start_index + rows.log_words > end_index
        or not -MAX_AGE_US < log[start_index + 1] < MAX_AGE_US
    ):
        return False
    for column in range(rows.address_columns):
        if not 0 <= log[start_index + ROW_PREFIX_WORDS + column] < state.node_count:
            return False
    return True


def to_trace_address(state: KernelState, address: int) -> int:
    return address if address < state.node_count else NO_INDEX


def record_refusal(
    state: KernelState, index: int, time_ps: Long, refusal: TransmitError, shortfall_ps: Long
) -> None:
    rows = get_row_buffer(state, TableId.REFUSALS)
    rows.append_word(state.transit.frames[index].sender)
    rows.append_word(time_ps)
    rows.append_three_words(refusal, get_frame_type(state, index), shortfall_ps)


def record_frame(state: KernelState, index: int, tx_timestamp: Long) -> None:
    frame = state.transit.frames[index]
    rows = get_row_buffer(state, TableId.FRAMES)
    rows.append_three_words(
        frame.sequence_number, to_trace_address(state, frame.sender), state.now_ps
    )
    rows.append_three_words(frame.rmarker_ps, frame.end_ps, tx_timestamp)
    rows.append_three_words(frame.destination, get_frame_type(state, index), frame.length)
    rows = get_row_buffer(state, TableId.FRAME_WORDS)
    start = get_frame_offset(state, index)
    for offset in range(0, frame.length, 8):
        rows.append_word(
            get(state.transit.frame_bytes, start + offset, min(8, frame.length - offset))
        )


def record_step(
    state: KernelState, node: Node, event: int, start_ps: Long, end_ps: Long, flops: Long
) -> None:
    rows = get_row_buffer(state, TableId.STEPS)
    rows.append_word(node.address)
    rows.append_word(event)
    rows.append_three_words(start_ps, end_ps, flops)
