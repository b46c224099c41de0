"""Zero-latency routing of the distributed tracker's messages, without a radio model.

Written in the firmware subset and compiled for the host.
"""

from dataclasses import dataclass

from firmware_model.hal import Work
from firmware_model.lang import Long, copy
from firmware_model.lang.host import Table
from nodesim.runtime.driver import Driver, process_events, reserve_queue_entry


@dataclass
class MessageRouter:
    nodes: list[Driver]
    iteration_count: int
    concurrency: int  # number of nodes that update before their messages are delivered
    receiver_offsets: Table[Long]  # start of each node's neighbours in `receivers`, plus the end
    receivers: Table[Long]
    is_delivered: Table[Long]  # indexed by iteration, then like `receivers`


def run_mesh_round(router: MessageRouter) -> None:
    """Process each node's pending events, then run `router.iteration_count` iterations."""
    for node in router.nodes:
        process_events(node)
    for iteration in range(router.iteration_count):
        for start in range(0, len(router.nodes), router.concurrency):
            end = min(start + router.concurrency, len(router.nodes))
            for sender in range(start, end):
                node = router.nodes[sender]
                node.port.message_slot += 1
                node.io.work = Work.NOW
                process_events(node)
            for sender in range(start, end):
                _broadcast_message(router, sender, iteration)


def _broadcast_message(router: MessageRouter, sender: int, iteration: int) -> None:
    node = router.nodes[sender]
    for link in range(
        int(router.receiver_offsets[sender]), int(router.receiver_offsets[sender + 1])
    ):
        if (
            node.port.tx_message.length > 0
            and router.is_delivered[iteration * len(router.receivers) + link] != 0
        ):
            _deliver_message(node, router.nodes[int(router.receivers[link])])
    node.port.tx_message.length = 0


def _deliver_message(sender: Driver, receiver: Driver) -> None:
    port, outgoing = receiver.port, sender.port.tx_message
    message = port.messages[reserve_queue_entry(receiver.io, port.message_queue)]
    message.time_us, message.sender, message.length = (
        port.now_us,
        sender.io.address,
        outgoing.length,
    )
    copy(message.data, 0, outgoing.data, 0, outgoing.length)
    process_events(receiver)
