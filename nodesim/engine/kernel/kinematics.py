"""Interpolates node positions between the path vertices that Python supplies."""

from firmware_model.lang import Long
from firmware_model.lang.host import floor_to_long
from firmware_model.units import NEVER_PS, PS_PER_S
from nodesim.engine.kernel.rng import draw_bits, to_normal
from nodesim.engine.kernel.state import KernelState
from nodesim.engine.kernel.state.motion import MotionSegment
from nodesim.engine.kernel.state.nodes import Node


def get_current_segment(state: KernelState, address: int) -> MotionSegment:
    segment = state.motion.segments[address]
    while segment.end_ps <= state.now_ps:
        _advance_segment(state, segment)
    return segment


def get_coordinate_m(segment: MotionSegment, axis: int, time_ps: Long) -> float:
    elapsed_ps = min(time_ps, segment.end_ps) - segment.start_ps
    return segment.position_m[axis] + segment.velocity_m_per_ps[axis] * float(elapsed_ps)


def _advance_segment(state: KernelState, segment: MotionSegment) -> None:
    vertex = state.motion.vertices[segment.next_vertex]
    segment.next_vertex += 1
    is_last = segment.next_vertex == segment.end_vertex
    next_vertex = vertex if is_last else state.motion.vertices[segment.next_vertex]
    segment.start_ps = vertex.time_ps
    segment.end_ps = NEVER_PS if is_last else next_vertex.time_ps
    duration_ps = float(max(next_vertex.time_ps - vertex.time_ps, Long(1)))
    for axis in range(3):
        segment.position_m[axis] = vertex.position_m[axis]
        step_m = next_vertex.position_m[axis] - vertex.position_m[axis]
        segment.velocity_m_per_ps[axis] = step_m / duration_ps


def update_navigation(state: KernelState, node: Node) -> None:
    """Write the navigation position and velocity of anchor `node`, with errors, to its `io`."""
    segment = get_current_segment(state, node.address)
    key = draw_bits(node.key, state.now_ps >> 30)
    for axis in range(2 if state.physics.planar else 3):
        position_m = get_coordinate_m(segment, axis, state.now_ps) + node.navigation_offset_m[axis]
        velocity_mps = segment.velocity_m_per_ps[axis] * PS_PER_S
        velocity_mps += node.velocity_error_mps * to_normal(state, draw_bits(key, axis))
        node.io.position_mm[axis] = int(floor_to_long(1000.0 * position_m + 0.5))
        node.io.velocity_mmps[axis] = int(floor_to_long(1000.0 * velocity_mps + 0.5))
