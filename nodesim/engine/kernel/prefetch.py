"""Prefetches node state into the CPU cache before it is used.

A large network does not fit in the cache, so each frame reaches nodes that have been evicted.
"""

from firmware_model.compiler import get_dtype
from firmware_model.lang.host import prefetch_memory
from nodesim.engine.kernel.state import KernelState
from nodesim.engine.kernel.state.nodes import Node

CACHE_LINE_BYTES = 64
NODE_BYTES = get_dtype(Node).itemsize
# Through the first count.
RECEPTION_BYTES = dict(get_dtype(Node).fields or ())["status_counts"][1] + 8


def prefetch_neighbours(state: KernelState, sender: Node) -> None:
    for index in range(sender.first_link, sender.end_link):
        link = state.channel.links[index]
        prefetch_memory(state.channel.radios[link.receiver], 0)
        if not link.is_up_to_date:
            prefetch_memory(state.motion.segments[link.receiver], 0)
            prefetch_memory(state.motion.segments[link.receiver], CACHE_LINE_BYTES - 1)


def prefetch_node(node: Node, size_bytes: int) -> None:
    for offset_bytes in range(0, size_bytes, CACHE_LINE_BYTES):
        prefetch_memory(node, offset_bytes)
    prefetch_memory(node, size_bytes - 1)


def prefetch_firmware(node: Node) -> None:
    for offset_bytes in range(0, node.prefetch_bytes, CACHE_LINE_BYTES):
        prefetch_memory(node.op_counters, offset_bytes)
    prefetch_memory(node.op_counters, node.rx_offset)
    prefetch_memory(node.op_counters, node.rx_offset + CACHE_LINE_BYTES)
