"""Applies attack rules to frames in transit, and records each affected frame in the trace."""

from firmware_model.lang import Long, hypot
from firmware_model.lang.host import floor_to_long
from firmware_model.stack.frames import FIRST_MASKED_TYPE, SOURCE_OFFSET, get_uint16
from firmware_model.units import PS_PER_M
from nodesim.attacks.rules import Distribution, EffectKind
from nodesim.engine.kernel.kinematics import get_coordinate_m, get_current_segment
from nodesim.engine.kernel.pools import get_frame_offset, get_frame_type
from nodesim.engine.kernel.rng import draw_bits, to_exponential, to_normal, to_uniform
from nodesim.engine.kernel.state import NO_INDEX, KernelState
from nodesim.engine.kernel.state.attacks import Rule
from nodesim.engine.kernel.state.channel import Link
from nodesim.engine.kernel.state.frames import FrameBuffer
from nodesim.engine.kernel.state.motion import MotionSegment
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel.state.trace import TableId
from nodesim.engine.kernel.trace_rows import get_row_buffer, to_trace_address
from nodesim.trace.tables import ReceptionStatus

ALL_FRAME_TYPES = -1
OUT_OF_RANGE = -1.0


def is_attacked(state: KernelState, sender: Node) -> bool:
    return (
        sender.first_rule < sender.end_rule
        or state.attacks.user_rule_count + state.attacks.inbound_rule_count > 0
    )


def apply_attack_rules(state: KernelState, sender: Node, frame_index: int, link: Link) -> None:
    """Accumulate in `state.attacks.effect` the attacks' effects on one frame over `link`."""
    effect, receiver = state.attacks.effect, state.nodes[link.receiver]
    effect.delay_ps = 0.0
    effect.timestamp_shift_ps = 0.0
    effect.cfo_shift = 0.0
    effect.status = ReceptionStatus.RECEIVED
    for rule_index in range(sender.first_rule, sender.end_rule):
        if not state.attacks.rules[rule_index].inbound:
            _apply_rule(state, state.attacks.rules[rule_index], frame_index, link)
    for rule_index in range(receiver.first_rule, receiver.end_rule):
        if state.attacks.rules[rule_index].inbound:
            _apply_rule(state, state.attacks.rules[rule_index], frame_index, link)
    for rule_index in range(state.attacks.user_rule_count):
        _apply_rule(state, state.attacks.user_rules[rule_index], frame_index, link)


def _apply_rule(state: KernelState, rule: Rule, frame_index: int, link: Link) -> None:
    frame, effect = state.transit.frames[frame_index], state.attacks.effect
    peer = frame.sender if rule.inbound else link.receiver
    if rule.peer != NO_INDEX and rule.peer != peer:
        return
    if not _is_rule_active(state, rule, frame) or not _has_frame_type(
        rule, get_frame_type(state, frame_index)
    ):
        return
    key = draw_bits(rule.key ^ state.nodes[link.receiver].key, frame.key)
    min_delay_ps = (
        _compute_outsider_lag_ps(state, rule, frame, link) if rule.max_range_m > 0.0 else 0.0
    )
    if min_delay_ps == OUT_OF_RANGE or to_uniform(draw_bits(key, 0)) > rule.probability:
        return
    magnitude = _draw_magnitude(state, rule, frame, link, draw_bits(key, 1))
    shift_ps = 0.0
    if rule.effect == EffectKind.DELAY:
        if magnitude <= 0.0:
            return
        shift_ps = max(magnitude, min_delay_ps)
        effect.delay_ps += shift_ps
    elif rule.effect == EffectKind.TIMESTAMP:
        shift_ps = magnitude
        effect.timestamp_shift_ps += magnitude
    elif rule.effect == EffectKind.CFO:
        effect.cfo_shift += magnitude
    elif rule.effect != EffectKind.LABEL:
        effect.status = (
            ReceptionStatus.SUPPRESSED if rule.effect == EffectKind.DROP else ReceptionStatus.JAMMED
        )
    rows = get_row_buffer(state, TableId.TAMPERING)
    rows.append_three_words(rule.attack, _get_claimed_sender(state, frame_index), link.receiver)
    rows.append_three_words(
        state.now_ps, get_frame_type(state, frame_index), floor_to_long(shift_ps + 0.5)
    )


def _get_claimed_sender(state: KernelState, frame_index: int) -> int:
    sender = state.transit.frames[frame_index].sender
    if sender == state.node_count:  # the injector radio
        sender = get_uint16(
            state.transit.frame_bytes, get_frame_offset(state, frame_index) + SOURCE_OFFSET
        )
    return to_trace_address(state, sender)


def _is_rule_active(state: KernelState, rule: Rule, frame: FrameBuffer) -> bool:
    if not rule.start_ps <= state.now_ps < rule.end_ps:
        return False
    if rule.cycle_ps == 0:
        return True
    phase_ps = (state.now_ps - rule.start_ps) % rule.cycle_ps
    overlaps_next_burst = phase_ps + frame.end_ps - state.now_ps > rule.cycle_ps
    return phase_ps < rule.on_ps or (rule.effect == EffectKind.JAM and overlaps_next_burst)


def _has_frame_type(rule: Rule, type_byte: int) -> bool:
    bit = type_byte - FIRST_MASKED_TYPE
    return rule.frame_types == ALL_FRAME_TYPES or (
        0 <= bit < 63 and rule.frame_types & (Long(1) << bit) != 0
    )


def _compute_outsider_lag_ps(
    state: KernelState, rule: Rule, frame: FrameBuffer, link: Link
) -> float:
    """Return the delay at the receiver between `frame` and an outsider's reaction to it."""
    sender_distance_m = _compute_radio_distance_m(
        state, get_current_segment(state, frame.sender), rule
    )
    receiver_distance_m = _compute_radio_distance_m(
        state, get_current_segment(state, link.receiver), rule
    )
    if (
        receiver_distance_m > rule.max_range_m
        or receiver_distance_m * PS_PER_M > rule.max_distance_ratio * float(link.tof_ps)
    ):
        return OUT_OF_RANGE
    if rule.effect == EffectKind.JAM:
        return 0.0
    lag_ps = (
        max((sender_distance_m + receiver_distance_m) * PS_PER_M - float(link.tof_ps), 0.0)
        + rule.latency_ps
    )
    is_late = rule.effect != EffectKind.DELAY and lag_ps > float(frame.end_ps - state.now_ps)
    return OUT_OF_RANGE if sender_distance_m > rule.max_range_m or is_late else lag_ps


def _compute_radio_distance_m(state: KernelState, segment: MotionSegment, rule: Rule) -> float:
    return hypot(
        get_coordinate_m(segment, 0, state.now_ps) - rule.radio_m[0],
        get_coordinate_m(segment, 1, state.now_ps) - rule.radio_m[1],
        get_coordinate_m(segment, 2, state.now_ps) - rule.radio_m[2],
    )


def _draw_magnitude(
    state: KernelState, rule: Rule, frame: FrameBuffer, link: Link, bits: Long
) -> float:
    strength = min(float(state.now_ps - rule.start_ps + 1) / (rule.ramp_ps + 1.0), 1.0)
    if rule.distribution == Distribution.EXPONENTIAL:
        return strength * rule.magnitude * to_exponential(bits)
    if rule.distribution == Distribution.UNIFORM:
        return strength * rule.magnitude * to_uniform(bits)
    if rule.distribution == Distribution.GAUSSIAN:
        return strength * (rule.magnitude + rule.sigma * to_normal(state, bits))
    colluder = link.receiver if rule.inbound else frame.sender
    # A delay in one direction adds half as much to the two-way range.
    return 2.0 * (
        _compute_false_range_m(state, rule, colluder, strength) * PS_PER_M - float(link.tof_ps)
    )


def _compute_false_range_m(state: KernelState, rule: Rule, colluder: int, strength: float) -> float:
    """Return the distance from the declared position of `colluder` to its victim's false
    position.
    """
    colluder_segment, victim_segment, target = (
        get_current_segment(state, colluder),
        get_current_segment(state, rule.peer),
        rule.target,
    )
    offset_m, elapsed_ps = state.attacks.effect.offset_m, float(state.now_ps - target.time_ps)
    for axis in range(3):
        true_m = get_coordinate_m(victim_segment, axis, state.now_ps)
        shift_m = target.point_m[axis] + target.velocity_m_per_ps[axis] * elapsed_ps
        if not target.is_relative:
            shift_m -= true_m
        declared_m = get_coordinate_m(colluder_segment, axis, state.now_ps)
        if target.uses_radio_position:
            declared_m = rule.radio_m[axis]
        offset_m[axis] = true_m + strength * shift_m - declared_m
    return hypot(offset_m[0], offset_m[1], offset_m[2])
