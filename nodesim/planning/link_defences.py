"""Wraps a node's ranging protocol and frames in the scenario's defences."""

import math
from dataclasses import replace

from firmware_model.defences.authentication import TrailerAuthenticator
from firmware_model.defences.cfo_check import NO_OFFSET, CfoCheck, FrameTimestamps, TimestampLayout
from firmware_model.defences.mic import MicAuthenticator, NullAuthenticator
from firmware_model.nodes import standard
from firmware_model.units import LIGHT_M_PER_S, PS_PER_S, TICKS_PER_PS
from nodesim.planning.defences import LIMIT_SIGMAS, get_trailer_sizes
from nodesim.planning.plan import Plan

MAX_RATE_CHANGE_MPS = 10.0  # maximum change of a range rate within a round
MAX_OFFSET_PPM = 2000


def add_link_defences(node: standard.Node, plan: Plan, address: int) -> standard.Node:
    deployment = plan.deployment
    defences = deployment.scenario.defences
    if any(get_trailer_sizes(defences)):
        max_counters = [0] * (len(deployment.node_specs) * defences.replay_counters)
        lag_rounds = math.ceil(plan.timeout_rounds + plan.traffic.max_hops)
        counter_bytes, tag_bytes = get_trailer_sizes(defences)
        authenticator = MicAuthenticator() if tag_bytes else NullAuthenticator()
        trailer = TrailerAuthenticator(
            counter_bytes, tag_bytes, max_counters, lag_rounds, authenticator
        )
        node = replace(node, seal=trailer)
    if defences.offset_check:
        limit_ppm = defences.offset_limit_ppm or _compute_offset_limit_ppm(plan)
        check = CfoCheck(
            ranging=node.ranging,
            layouts=[
                TimestampLayout(
                    frame.code,
                    frame.tx_timestamp_offset or NO_OFFSET,
                    frame.previous_tx_timestamp_offset or NO_OFFSET,
                )
                for frame in plan.ranging.frames
                if frame.tx_timestamp_offset or "poll" in frame.steps
            ],
            last_frames=[FrameTimestamps() for _ in node.link.context.neighbours],
            tolerance_ppt=round(1e6 * min(limit_ppm, MAX_OFFSET_PPM)),
            max_cfo_ppt=round(
                1e6 * min(2 * _compute_max_clock_error_ppm(plan) + limit_ppm, MAX_OFFSET_PPM)
            ),
            suppresses_alarms=address in deployment.insiders,
        )
        node = replace(node, ranging=check)
    return node


def _compute_offset_limit_ppm(plan: Plan) -> float:
    deployment, ranging, clock = plan.deployment, plan.ranging, plan.deployment.scenario.clock
    distance_noise_ps = deployment.scenario.channel.noise_ps_per_m * deployment.radio.range_m
    timestamp_sigma_ps = math.hypot(
        deployment.radio.timestamp_noise_ps, distance_noise_ps, 1 / TICKS_PER_PS
    )
    span_ps, rate_change_mps = plan.schedule.round_ps, MAX_RATE_CHANGE_MPS
    if ranging.reply_ps and ranging.final_ps:  # the initiator sends twice in one exchange
        span_ps, rate_change_mps = ranging.reply_ps + ranging.final_ps, 0.0
    span_s = span_ps / PS_PER_S
    sigma_ppm = math.hypot(
        deployment.radio.cfo_noise_ppm,
        1e6 * math.sqrt(2) * timestamp_sigma_ps / span_ps,
        clock.wander_ppm * math.sqrt(2 * span_s),
    )
    warm_up_drift_ppm = 2 * clock.warm_up_ppm / clock.warm_up_s * span_s
    return LIMIT_SIGMAS * sigma_ppm + warm_up_drift_ppm + 1e6 * rate_change_mps / LIGHT_M_PER_S


def _compute_max_clock_error_ppm(plan: Plan) -> float:
    """Return the maximum rated frequency error of the site's oscillators."""
    scenario = plan.deployment.scenario
    configured_ppm = max(abs(group.clock_ppm or 0) for group in scenario.nodes)
    warm_up_ppm = max(abs(group.warm_up_ppm or 0) for group in scenario.nodes)
    wander_ppm = LIMIT_SIGMAS * scenario.clock.wander_ppm * math.sqrt(scenario.duration_s)
    drift_ppm = max(warm_up_ppm, scenario.clock.warm_up_ppm) + wander_ppm
    return max(plan.deployment.tolerance_ppm, configured_ppm) + drift_ppm
