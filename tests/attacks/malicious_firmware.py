"""Firmware that adds 10 ns to every RX timestamp."""

from firmware_model.hal import TICK_MASK, Event, Io
from firmware_model.nodes import standard
from firmware_model.site import Site


def setup(node: standard.Node, site: Site) -> standard.Node:
    return node


def step(io: Io, node: standard.Node) -> None:
    if io.event == Event.RECEIVED:
        io.rx_stamp = (io.rx_stamp + 639) & TICK_MASK
    standard.step(io, node)
