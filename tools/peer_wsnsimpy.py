"""The traffic of scenarios/bench.py on wsnsimpy's collision model, which is not half duplex."""

import random
import time
from collections.abc import Iterator
from typing import Any

from wsnsimpy import wsnsimpy

AIRTIME_S = 200e-6
REPLY_AFTER_END_S = 500e-6 - AIRTIME_S
FRAME_BITS = 50 * 8
DISCOVERY_BEACON_COUNT = 2
BROADCAST = -1
BEACON, POLL, RESPONSE, FINAL = range(4)


class Device(wsnsimpy.LayeredNode):  # type: ignore[misc]
    tx_range = 30
    is_ranging = False

    def init(self) -> None:
        self.phy.bitrate = FRAME_BITS / AIRTIME_S
        self.mac = self  # ALOHA needs no separate MAC layer
        self.neighbours: list[int] = []
        self.busy_until_s = -1.0
        self.sent_count = self.received_count = 0

    def run(self) -> Iterator[Any]:
        yield self.timeout(random.uniform(0, 0.1))
        for count in range(1 << 62):
            if not self.is_ranging or count < DISCOVERY_BEACON_COUNT:
                self.send_frame(BROADCAST, BEACON, 0.0)
            elif self.neighbours:
                self.send_frame(self.neighbours[count % len(self.neighbours)], POLL, 0.0)
            yield self.timeout(random.uniform(0.09, 0.11))

    def send_frame(self, destination: int, kind: int, delay_s: float) -> None:
        if self.now <= self.busy_until_s:
            return
        self.busy_until_s = self.now + delay_s + AIRTIME_S
        self.sent_count += 1
        frame = wsnsimpy.PDU("mac", FRAME_BITS, source=self.id, to=destination, kind=kind)
        if delay_s:
            self.delayed_exec(delay_s, self.phy.send_pdu, frame)
        else:
            self.phy.send_pdu(frame)

    def on_receive_pdu(self, frame: Any) -> None:
        if frame.to not in (BROADCAST, self.id):
            return
        self.received_count += 1
        if frame.kind in (POLL, RESPONSE):
            self.send_frame(frame.source, frame.kind + 1, REPLY_AFTER_END_S)
        elif frame.kind == BEACON and self.is_ranging and frame.source not in self.neighbours:
            self.neighbours.append(frame.source)


def run_benchmark(
    positions_m: list[tuple[float, float]], is_ranging: bool, duration_s: float
) -> tuple[int, int, float]:
    """Return frames sent, frames received and CPU seconds, excluding set-up."""
    random.seed(1)
    Device.is_ranging = is_ranging
    simulator = wsnsimpy.Simulator(until=duration_s, timescale=0)
    devices = [simulator.add_node(Device, position_m) for position_m in positions_m]
    started_s = time.process_time()
    simulator.run()
    cpu_s = time.process_time() - started_s
    return (
        sum(device.sent_count for device in devices),
        sum(device.received_count for device in devices),
        cpu_s,
    )
