"""The channel model of a link: range, received power, delay, bias and noise."""

import math

from firmware_model.lang import Long, exp, hypot, log
from firmware_model.lang.host import floor_to_long
from firmware_model.units import PS_PER_M
from nodesim.engine.kernel.kinematics import get_coordinate_m, get_current_segment
from nodesim.engine.kernel.rng import draw_bits, to_exponential, to_normal, to_uniform
from nodesim.engine.kernel.state import KernelState
from nodesim.engine.kernel.state.channel import Link, Wall
from nodesim.engine.kernel.state.nodes import Node

NEPERS_PER_DB = math.log(10) / 10
MIN_DISTANCE_M = 0.01  # path loss is clamped below this distance
RANGE_TOLERANCE_M = 1e-6  # keeps a node at exactly r0 in range despite rounding


def update_link(state: KernelState, sender: Node, link: Link, time_ps: Long) -> None:
    physics = state.physics
    if not link.is_initialized and physics.has_static_variation:
        _draw_static_properties(state, sender, link)
    link.is_up_to_date = link.is_static
    tx_segment, rx_segment = (
        get_current_segment(state, sender.address),
        get_current_segment(state, link.receiver),
    )
    x_m, y_m = get_coordinate_m(tx_segment, 0, time_ps), get_coordinate_m(tx_segment, 1, time_ps)
    dx_m = get_coordinate_m(rx_segment, 0, time_ps) - x_m
    dy_m = get_coordinate_m(rx_segment, 1, time_ps) - y_m
    dz_m = get_coordinate_m(rx_segment, 2, time_ps) - get_coordinate_m(tx_segment, 2, time_ps)
    distance_m = hypot(dx_m, dy_m, dz_m)
    link.is_in_range = distance_m <= physics.max_range_m + RANGE_TOLERANCE_M
    if not link.is_in_range:
        return

    bias_m, gain_db = link.bias_m, link.gain_db
    for wall in state.channel.walls:
        if _is_wall_crossed(wall, x_m, y_m, dx_m, dy_m):
            bias_m += wall.bias_m
            gain_db -= wall.loss_db
    link.power = 1.0
    if physics.path_loss:
        spreading_loss = physics.path_loss_exponent * log(max(distance_m, MIN_DISTANCE_M))
        link.power = exp((physics.margin_at_1_m_db + gain_db) * NEPERS_PER_DB - spreading_loss)
        link.is_in_range = link.power >= 1.0

    link.tof_ps = floor_to_long(distance_m * PS_PER_M + 0.5)
    link.apparent_tof_ps = (distance_m * physics.range_scale + bias_m) * PS_PER_M
    link.noise_ps = hypot(physics.timestamp_noise_ps, physics.noise_ps_per_m * distance_m)
    radial_product = dx_m * (rx_segment.velocity_m_per_ps[0] - tx_segment.velocity_m_per_ps[0])
    radial_product += dy_m * (rx_segment.velocity_m_per_ps[1] - tx_segment.velocity_m_per_ps[1])
    radial_product += dz_m * (rx_segment.velocity_m_per_ps[2] - tx_segment.velocity_m_per_ps[2])
    link.doppler = radial_product * PS_PER_M / max(distance_m, MIN_DISTANCE_M)


def _draw_static_properties(state: KernelState, sender: Node, link: Link) -> None:
    """Draw the properties of `link` that are constant for the run, equal in both directions."""
    physics = state.physics
    key = sender.key + state.nodes[link.receiver].key
    link.is_initialized = True
    link.gain_db = physics.shadowing_db * to_normal(state, draw_bits(key, 0))
    link.bias_m += physics.link_bias_sigma_m * to_normal(state, draw_bits(key, 1))
    if to_uniform(draw_bits(key, 2)) < physics.nlos_probability:
        link.bias_m += physics.nlos_bias_m * to_exponential(draw_bits(key, 3))


def _is_wall_crossed(wall: Wall, x_m: float, y_m: float, dx_m: float, dy_m: float) -> bool:
    wall_dx_m, wall_dy_m = wall.to_m[0] - wall.from_m[0], wall.to_m[1] - wall.from_m[1]
    offset_x_m, offset_y_m = wall.from_m[0] - x_m, wall.from_m[1] - y_m
    determinant = dx_m * wall_dy_m - dy_m * wall_dx_m
    if determinant == 0.0:
        return False
    path_fraction = (offset_x_m * wall_dy_m - offset_y_m * wall_dx_m) / determinant
    wall_fraction = (offset_x_m * dy_m - offset_y_m * dx_m) / determinant
    # The interval is half-open, so a path through the joint of two walls crosses exactly one.
    return 0.0 < path_fraction < 1.0 and 0.0 <= wall_fraction < 1.0
