"""The kernel's state, by layer. Python shares its tables as NumPy arrays."""

from dataclasses import dataclass

from firmware_model.lang import Long
from firmware_model.lang.host import Table
from nodesim.engine.kernel.state.attacks import AttackState
from nodesim.engine.kernel.state.channel import ChannelState, PhysicsConfig
from nodesim.engine.kernel.state.control import ControlState
from nodesim.engine.kernel.state.events import EventState
from nodesim.engine.kernel.state.frames import TransitState
from nodesim.engine.kernel.state.motion import MotionState
from nodesim.engine.kernel.state.nodes import CpuState, Node
from nodesim.engine.kernel.state.trace import TraceState

NO_INDEX = -1


@dataclass
class KernelState:
    now_ps: Long
    control: ControlState
    events: EventState
    nodes: Table[Node]
    node_count: int  # the tables have one more entry, for the injector radio
    cpu: CpuState
    physics: PhysicsConfig
    motion: MotionState
    channel: ChannelState
    transit: TransitState
    attacks: AttackState
    trace: TraceState
    quantiles: Table[float]  # of the normal distribution
