"""The Python driver of the kernel: it owns and grows the tables, and flushes rows to the trace."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

import numpy as np

from firmware_model.compiler import (
    FAULT,
    Block,
    Options,
    Program,
    create_zeroed,
    get_dtype,
    translate_program,
)
from firmware_model.outputs import COLUMNS, ROW_PREFIX_WORDS, Output
from nodesim.engine.kernel.commands import execute_command
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.control import Command, StopReason
from nodesim.engine.kernel.state.events import QueueEntry
from nodesim.engine.kernel.state.frames import Arrival, FrameBuffer
from nodesim.engine.kernel.state.trace import RowBuffer, TableId
from nodesim.trace import TraceWriter
from nodesim.trace.tables import ADDRESS_COLUMNS, PUBLISHED_TABLES, TABLES

# The kernel validates what firmware passes to it, so its own indices need no bounds checks.
KERNEL_OPTIONS = Options(host=True, counted=False, checked=False)
TABLE_NAMES = [*PUBLISHED_TABLES.values(), *(table_id.name.lower() for table_id in TableId)]
FLUSH_THRESHOLD_WORDS = 1 << 16
INITIAL_POOL_CAPACITY = 256
_LAYER_BY_FIELD = {
    field.name: layer.name
    for layer in fields(KernelState)
    if is_dataclass(layer.type)
    for field in fields(layer.type)
}


@cache
def get_kernel_program() -> Program:
    return translate_program(execute_command, (create_zeroed(KernelState),), KERNEL_OPTIONS)


@cache
def _get_empty_state_block() -> Block:
    state = create_zeroed(KernelState)
    state.transit.frame_pool.first_free = state.transit.arrival_pool.first_free = NO_INDEX
    state.trace.row_buffers = [_create_published_buffer(kind) for kind in Output] + [
        create_zeroed(RowBuffer) for _ in TableId
    ]
    return get_kernel_program().create_block(state)


class KernelDriver:
    """Drives the kernel. `state` is a live view of its state; `tables` holds its NumPy arrays."""

    def __init__(self, node_count: int, frame_bytes: int, trace: TraceWriter) -> None:
        self._program = get_kernel_program()
        self._trace = trace
        self._block = _get_empty_state_block().copy()
        self.state: Any = self._block.args[0]
        # Creating a view is slow, so those that each SimPy event needs are kept.
        self.control, self.events = self.state.control, self.state.events
        self.state.node_count = node_count
        self.state.physics.frame_stride = frame_bytes
        self.tables: dict[str, np.ndarray] = {}
        self.subscribers: dict[str, list[Callable[[np.ndarray], None]]] = defaultdict(list)
        self._row_buffers = list(self.state.trace.row_buffers)
        self._words = [np.zeros(0, np.int64) for _ in TABLE_NAMES]
        # One event allocates at most one item per node, and the kernel stops only between events.
        self._reserve_items = 2 * node_count + 16
        self.bind_table("queue", np.zeros(0, get_dtype(QueueEntry)))
        self.bind_table("frames", np.zeros(0, get_dtype(FrameBuffer)))
        self.bind_table("arrivals", np.zeros(0, get_dtype(Arrival)))
        self.bind_table("frame_bytes", np.zeros(0, np.uint8))
        self._grow_tables()

    def bind_table(self, name: str, table: np.ndarray) -> np.ndarray:
        self.tables[name] = table
        layer = _LAYER_BY_FIELD.get(name)
        setattr(getattr(self.state, layer) if layer else self.state, name, table)
        return table

    def reserve_rows(self, words_per_event: int) -> None:
        """Ensure that one event can append `words_per_event` words to any trace table."""
        size = FLUSH_THRESHOLD_WORDS + 2 * words_per_event
        if size > len(self._words[0]):
            self.flush_rows()
            for index, row_buffer in enumerate(self._row_buffers):
                row_buffer.words = self._words[index] = np.empty(size, np.int64)
                row_buffer.limit = FLUSH_THRESHOLD_WORDS

    def execute_command(self, command: Command) -> int:
        """Execute `command`, and return the `StopReason` bits that the caller must handle."""
        self.control.command = command
        stop_reasons = self._program.entry_function(self._block.address)
        if stop_reasons == FAULT:
            raise self._program.get_fault(self._block)
        if stop_reasons & StopReason.CAPACITY:
            self.flush_rows()
            self._grow_tables()
        return stop_reasons & ~(StopReason.CAPACITY | StopReason.PAUSE)

    def add_row(self, table_id: TableId, row: list[int]) -> None:
        row_buffer = self._row_buffers[table_id]
        if row_buffer.used_words > row_buffer.limit:
            self.flush_rows()
        self._words[table_id][row_buffer.used_words : row_buffer.used_words + len(row)] = row
        row_buffer.used_words += len(row)

    def flush_rows(self) -> None:
        for name, row_buffer, words in zip(
            TABLE_NAMES, self._row_buffers, self._words, strict=True
        ):
            if used_count := row_buffer.used_words:
                row_buffer.used_words = 0
                table = words[:used_count].reshape(-1, len(TABLES[name]))
                self._trace.append_rows(name, table)
                for subscriber in self.subscribers[name]:
                    subscriber(table.copy())

    def _grow_tables(self) -> None:
        state = self.state
        if state.events.queue_length >= state.events.queue_limit:
            state.events.queue_limit = self._enlarge_table("queue", state.events.queue_length)
        for name, pool in (
            ("frames", state.transit.frame_pool),
            ("arrivals", state.transit.arrival_pool),
        ):
            if pool.high_water_mark >= pool.limit:
                pool.limit = self._enlarge_table(name, pool.high_water_mark)
        self._resize_table("frame_bytes", len(self.tables["frames"]) * state.physics.frame_stride)

    def _enlarge_table(self, name: str, used_count: int) -> int:
        limit = max(2 * used_count, INITIAL_POOL_CAPACITY)
        self._resize_table(name, limit + self._reserve_items)
        return limit

    def _resize_table(self, name: str, length: int) -> None:
        old_table = self.tables[name]
        if len(old_table) != length:
            self.bind_table(name, np.zeros(length, old_table.dtype))[: len(old_table)] = old_table

    def get_frame_bytes(self, frame_index: int) -> bytes:
        start = frame_index * self.state.physics.frame_stride
        length = self.tables["frames"]["length"][frame_index]
        return self.tables["frame_bytes"][start : start + length].tobytes()


def _create_published_buffer(kind: Output) -> RowBuffer:
    row_buffer = create_zeroed(RowBuffer)
    row_buffer.log_words = ROW_PREFIX_WORDS + len(COLUMNS[kind])
    row_buffer.address_columns = sum(column in ADDRESS_COLUMNS for column in COLUMNS[kind])
    return row_buffer
