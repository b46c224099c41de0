"""Initializes the kernel's tables from a scenario."""

import math
from dataclasses import astuple, replace

import numpy as np

from firmware_model.compiler import get_dtype
from firmware_model.hal import TICK_MASK
from firmware_model.units import NEVER_PS, PS_PER_M, PS_PER_MS, PS_PER_S, ps_from_s, ps_from_us
from nodesim.engine.kernel.rng import compute_normal_quantiles
from nodesim.engine.kernel.state import NO_INDEX
from nodesim.engine.kernel.state.channel import PhysicsConfig, RadioState, Wall
from nodesim.engine.kernel.state.nodes import Node
from nodesim.engine.kernel_driver import KernelDriver
from nodesim.engine.node_images import NodeImages
from nodesim.planning import Plan
from nodesim.runtime.cpu_accounting import CpuCosts
from nodesim.runtime.cpu_costs import create_cpu_costs
from nodesim.world import streams
from nodesim.world.deployment import Deployment

CPU_CACHE_BYTES = 2_000_000
MAX_PREFETCH_BYTES = 896
STEADY_SEGMENT_PS = 10 * PS_PER_S
WANDERING_SEGMENT_PS = 20 * PS_PER_MS


def initialize_kernel(driver: KernelDriver, plan: Plan, images: NodeImages) -> None:
    deployment, radio = plan.deployment, plan.deployment.radio
    driver.state.physics = _build_physics_config(deployment)
    driver.state.trace.traces_frames = deployment.scenario.trace.level == "frames"
    driver.state.cpu.max_steps_per_s = deployment.scenario.engine.max_steps_per_s
    driver.bind_table("quantiles", np.array(compute_normal_quantiles()))
    driver.bind_table(
        "tail_ps",
        np.array([radio.compute_tail_ps(length) for length in range(radio.max_length + 1)]),
    )
    driver.bind_table("walls", _build_wall_table(deployment))
    radio_states = driver.bind_table(
        "radios", np.zeros(len(deployment.node_specs) + 1, get_dtype(RadioState))
    )
    radio_states["awake_from_ps"] = NEVER_PS
    nodes = driver.bind_table("nodes", np.zeros(len(deployment.node_specs) + 1, get_dtype(Node)))
    nodes["address"] = np.arange(len(nodes))
    nodes["timer_ps"] = nodes["work_ps"] = NEVER_PS
    nodes["slice"]["frame_index"] = NO_INDEX
    nodes["listening"] = True
    nodes["key"][-1] = streams.derive_stream_key(deployment.scenario.seed, "", "guest")
    _load_firmware(nodes[:-1], plan, images)
    driver.state.cpu.exceeds_cache = (
        sum(len(block.memory) for block in images.blocks) > CPU_CACHE_BYTES
    )
    _initialize_radios(nodes[:-1], deployment)
    driver.bind_table("costs", _build_cost_table(nodes[:-1], deployment))


def _build_physics_config(deployment: Deployment) -> PhysicsConfig:
    radio, channel, clock = deployment.radio, deployment.scenario.channel, deployment.scenario.clock
    has_warm_up = clock.warm_up_ppm or any(
        node_spec.group.warm_up_ppm for node_spec in deployment.node_specs
    )
    segment_ps = WANDERING_SEGMENT_PS if clock.wander_ppm or has_warm_up else STEADY_SEGMENT_PS
    physics = PhysicsConfig(
        max_range_m=radio.range_m,
        loss_probability=radio.loss,
        timestamp_noise_ps=radio.timestamp_noise_ps,
        noise_ps_per_m=channel.noise_ps_per_m,
        cfo_noise=radio.cfo_noise_ppm * 1e-6,
        range_scale=channel.range_scale,
        outlier_probability=channel.outlier_share,
        outlier_ps=channel.outlier_m * PS_PER_M,
        nlos_probability=channel.blocked_share,
        nlos_bias_m=channel.blocked_bias_m,
        link_bias_sigma_m=channel.link_bias_sigma_m,
        has_static_variation=any(
            (channel.shadowing_db, channel.blocked_share, channel.link_bias_sigma_m)
        ),
        path_loss=channel.model == "path-loss",
        margin_at_1_m_db=radio.margin_at_1_m_db,
        path_loss_exponent=channel.path_loss_exponent,
        shadowing_db=channel.shadowing_db,
        capture_ratio=1e30,
        capture_shift_ps=channel.capture_shift_ps,
        senses_carrier=radio.senses_carrier,
        preamble_ps=radio.preamble_ps,
        turnaround_ps=ps_from_us(radio.turnaround_us),
        wake_up_ps=ps_from_us(radio.wake_up_us),
        send_granularity_ticks=radio.send_granularity_ticks,
        frame_stride=radio.max_length,
        planar=deployment.space.dimensions == 2,
        segment_ps=segment_ps,
        wander_per_segment=clock.wander_ppm * 1e-6 * math.sqrt(segment_ps / PS_PER_S),
        warm_up_end_ps=ps_from_s(clock.warm_up_s),
    )
    if physics.path_loss and channel.capture_db != "off":
        return replace(physics, capture_ratio=10 ** (channel.capture_db / 10))
    return physics


def _build_wall_table(deployment: Deployment) -> np.ndarray:
    walls = deployment.scenario.channel.walls
    rows = [(wall.from_m[:2], wall.to_m[:2], wall.bias_m, wall.loss_db) for wall in walls]
    return np.array(rows, get_dtype(Wall))


def _load_firmware(nodes: np.ndarray, plan: Plan, images: NodeImages) -> None:
    nodes["block"] = nodes["op_counters"] = [block.address for block in images.blocks]
    nodes["io"] = [block.get_address(0) for block in images.blocks]
    nodes["account"]["period_ps"] = nodes["account"]["period_end_ps"] = plan.period_ps
    nodes["is_on"] = True
    nodes["has_custom_firmware"] = [
        node_spec.key in plan.custom_firmware for node_spec in plan.deployment.node_specs
    ]
    nodes["rx_offset"] = [program.layout.fixed_size for program in images.programs]
    nodes["prefetch_bytes"] = np.minimum(nodes["rx_offset"], MAX_PREFETCH_BYTES)
    for address in plan.deployment.declared_m:
        node_spec = plan.deployment.node_specs[address]
        nodes["has_navigation"][address] = True
        nodes["navigation_offset_m"][address] = (
            plan.deployment.get_navigation_error_m(address) - plan.origin_m
        )
        nodes["velocity_error_mps"][address] = (
            node_spec.group.velocity_error_mps * node_spec.is_mobile
        )


def _initialize_radios(nodes: np.ndarray, deployment: Deployment) -> None:
    addresses, oscillators = range(len(nodes)), nodes["oscillator"]
    nodes["key"] = [deployment.get_stream_key(address, "radio") for address in addresses]
    nodes["antenna_ticks"] = [deployment.get_true_antenna_ticks(address) for address in addresses]
    nodes["configured_antenna_ticks"] = [
        deployment.get_configured_antenna_ticks(index) for index in addresses
    ]
    oscillators["key"] = [deployment.get_stream_key(address, "crystal") for address in addresses]
    oscillators["frequency_error"] = [
        1e-6 * deployment.get_clock_ppm(address) for address in addresses
    ]
    warm_up_ps = ps_from_s(deployment.scenario.clock.warm_up_s)
    oscillators["warm_up_per_ps"] = [
        1e-6 * deployment.get_warm_up_ppm(index) / warm_up_ps for index in addresses
    ]
    configured_ticks = [node_spec.group.clock_start_ticks for node_spec in deployment.node_specs]
    oscillators["base_ticks"] = [
        key & TICK_MASK if ticks is None else ticks
        for key, ticks in zip(oscillators["key"].tolist(), configured_ticks, strict=True)
    ]


def _build_cost_table(nodes: np.ndarray, deployment: Deployment) -> np.ndarray:
    """Return one cost entry per distinct processor, and set each node's index into the table."""
    indices: dict[str, int] = {}  # by JSON, since `Cpu` is not hashable
    index_by_group: dict[str, int] = {}
    records: list[tuple[object, ...]] = []
    for node_spec in deployment.node_specs:
        if node_spec.key not in index_by_group:
            index = indices.setdefault(node_spec.cpu.model_dump_json(), len(indices))
            index_by_group[node_spec.key] = index
            if index == len(records):
                records.append(astuple(create_cpu_costs(node_spec.cpu)))
    nodes["cost_index"] = [index_by_group[node_spec.key] for node_spec in deployment.node_specs]
    return np.array(records, get_dtype(CpuCosts))
