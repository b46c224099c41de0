"""Builds the site and radio description that estimators receive."""

import math

import numpy as np

from firmware_model.plugins.network import NetworkSpec
from firmware_model.plugins.ranging import RangingPlan
from firmware_model.site import Site
from firmware_model.units import PS_PER_M, TICKS_PER_PS
from nodesim.errors import SettingError
from nodesim.planning.nlos_prior import get_nlos_prior
from nodesim.planning.traffic import Traffic
from nodesim.world.deployment import Deployment
from nodesim.world.geometry import FloatArray
from nodesim.world.processors import FLOP_WEIGHTS

TICK_M = 1 / (TICKS_PER_PS * PS_PER_M)
QUANTIZATION_NOISE_M = 0.001 / math.sqrt(12)


def compute_site_origin_m(traffic: Traffic) -> FloatArray:
    """Return an origin near the site's centre, so that map coordinates fit narrow number
    formats.
    """
    origin_m: FloatArray = np.round((traffic.lower_m + traffic.upper_m) / 2)
    return origin_m


def build_site(
    deployment: Deployment,
    traffic: Traffic,
    round_s: float,
    predicted_sigma_m: float,
    has_doppler: bool,
) -> Site:
    scenario, radio, origin_m = (
        deployment.scenario,
        deployment.radio,
        compute_site_origin_m(traffic),
    )
    height_m = scenario.localization.height_m
    if height_m is not None and deployment.space.dimensions == 2:
        raise SettingError(
            "localization.height_m", "height_m requires a 3-D world; set world.size_m to 3 numbers"
        )

    def to_local(point_m: FloatArray) -> tuple[float, float, float]:
        x_m, y_m, z_m = (point_m - origin_m).tolist()
        return x_m, y_m, z_m

    groups = [deployment.node_specs[address].group for address in deployment.declared_m]
    carrier_hz = radio.carrier_mhz * 1e6
    doppler_sigma_hz = carrier_hz * radio.cfo_noise_ppm * 1e-6 / math.sqrt(2)
    weights = FLOP_WEIGHTS[scenario.cpu.flop_convention]
    nlos_probability, nlos_mean_m = get_nlos_prior(scenario.localization, scenario.channel)
    return Site(
        roles=tuple(node_spec.role for node_spec in deployment.node_specs),
        anchors_m={
            address: to_local(position_m) for address, position_m in deployment.declared_m.items()
        },
        dimensions=deployment.space.dimensions,
        lower_m=to_local(traffic.lower_m),
        upper_m=to_local(traffic.upper_m),
        round_s=round_s,
        max_neighbours=traffic.links_per_node,
        reach_m=radio.nominal_range_m,
        range_sigma_m=scenario.localization.range_sigma_m or predicted_sigma_m,
        height_m=None if height_m is None else height_m - float(origin_m[2]),
        carrier_hz=carrier_hz,
        anchor_sigma_m=max((group.position_error_m for group in groups), default=0.0),
        anchor_velocity_sigma_mps=max((group.velocity_error_mps for group in groups), default=0.0),
        doppler_sigma_hz=doppler_sigma_hz if has_doppler else None,
        nlos_probability=nlos_probability,
        nlos_mean_m=nlos_mean_m,
        options=scenario.localization.model_dump() | {"flop_weights": weights},
    )


def predict_range_sigma_m(
    deployment: Deployment, traffic: Traffic, network: NetworkSpec, ranging: RangingPlan
) -> float:
    """Return the standard deviation of an unattacked range, from data sheets and the protocol."""
    radio, channel = deployment.radio, deployment.scenario.channel
    # The channel keys describe the radio model. A group's own offset is a fault to be detected.
    offsets_m = [
        channel.node_offsets_m.get(node_spec.id, channel.node_offset_sigma_m)
        for node_spec in deployment.node_specs
    ]
    node_bias_m = math.hypot(
        radio.antenna_delay_error_ticks * TICK_M, math.hypot(*offsets_m) / math.sqrt(len(offsets_m))
    )
    static_bias_m = math.hypot(
        math.sqrt(2) * node_bias_m,
        channel.link_bias_sigma_m,
        channel.range_offset_m,
        traffic.typical_range_m * math.hypot(network.clock.rate_sigma, channel.range_scale - 1),
    )
    return math.hypot(ranging.sigma_m, static_bias_m, QUANTIZATION_NOISE_M)
