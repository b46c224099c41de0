"""The commands from Python to the kernel, and its replies."""

from dataclasses import dataclass
from enum import IntEnum

from firmware_model.lang import Long


class Command(IntEnum):
    DRAIN_QUEUE = 0  # handle the events before `horizon_ps`
    HANDLE_EVENT = 1  # handle the event whose key is `operand`
    START = 2  # boot every node that is on
    POWER_ON = 3
    POWER_OFF = 4
    SET_CLOCK_ERROR = 5  # set an oscillator's frequency error to `argument`
    INJECT = 6  # transmit `injected` from the injector radio


class StopReason(IntEnum):
    """Bit flags for the reasons why the kernel returned early."""

    CAPACITY = 1
    RECEIVED = 2  # the watched node `operand` has handled `frame_index`
    SENDING = 4  # a watched node is about to send `frame_index`
    PAUSE = 8  # lets Python handle Ctrl-C
    FAULT = 16
    OVERRUN = 32
    BAD_FRAME = 64
    BAD_ROW = 128
    BAD_TIMER = 256  # the deadline is `argument` ticks in the past
    RUNAWAY = 512  # `max_steps_per_s` steps took only `argument` picoseconds
    PYTHON_CALL = 1024  # a slice of node `operand` has returned `Work.CALL_PYTHON`


@dataclass
class ControlState:
    command: Command
    stop_reasons: int
    horizon_ps: Long
    operand: Long
    argument: float
    frame_index: int
    work_done: Long
