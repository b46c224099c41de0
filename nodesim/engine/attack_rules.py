"""Expands the attacks' frame rules into the kernel's rule table."""

import math

import numpy as np

from firmware_model.stack.frame_specs import build_type_mask
from firmware_model.units import PS_PER_NS
from nodesim.attacks import Distribution, EffectKind
from nodesim.engine.control import RULE_DTYPE, Controller, allocate_rules
from nodesim.engine.kernel.attacks import ALL_FRAME_TYPES
from nodesim.engine.kernel.state import NO_INDEX
from nodesim.planning.attacks import PlannedAttack, PlannedRule
from nodesim.trace.tables import TABLES
from nodesim.world import streams
from nodesim.world.deployment import Deployment

INBOUND_BY_DIRECTION = {"from": [False], "to": [True], "both": [False, True]}
DEFAULT_CAPTURE_DB = 6.0


def install_rules(controller: Controller, attacks: list[PlannedAttack]) -> None:
    driver, nodes = controller.driver, controller.driver.tables["nodes"]
    rule_groups = [
        _build_rules(controller.deployment, attack, planned_rule, inbound)
        for attack in attacks
        for planned_rule in attack.rules
        for inbound in INBOUND_BY_DIRECTION[planned_rule.rule.direction]
    ]
    rules = np.concatenate([allocate_rules(0), *rule_groups], dtype=RULE_DTYPE)
    rules = driver.bind_table("rules", rules[np.argsort(rules["owner"], kind="stable")])
    bounds = np.searchsorted(rules["owner"], np.arange(len(nodes) + 1))
    nodes["first_rule"], nodes["end_rule"] = bounds[:-1], bounds[1:]
    driver.state.attacks.inbound_rule_count = int(rules["inbound"].sum())
    controller.rules_per_arrival = len(rule_groups)
    driver.reserve_rows(len(rule_groups) * len(nodes) * len(TABLES["tampering"]))


def _build_rules(
    deployment: Deployment, attack: PlannedAttack, planned_rule: PlannedRule, inbound: bool
) -> np.ndarray:
    schedule, rule, codes = attack.schedule, planned_rule.rule, planned_rule.frame_codes
    targets = schedule.targets or [NO_INDEX]
    rules = allocate_rules(len(schedule.nodes) * len(targets))
    is_cfo = rule.effect == EffectKind.CFO
    field_values = {
        "attack": schedule.index,
        "owner": np.repeat(schedule.nodes, len(targets)),
        "peer": np.tile(targets, len(schedule.nodes)),
        "inbound": inbound,
        "effect": rule.effect,
        "distribution": rule.distribution,
        "magnitude": rule.cfo_ppm * 1e-6 if is_cfo else rule.shift_ns * PS_PER_NS,
        "sigma": rule.sigma_ns * PS_PER_NS,
        "probability": schedule.probability * rule.probability,
        "frame_types": ALL_FRAME_TYPES if codes is None else build_type_mask(codes),
        "key": streams.derive_stream_key(deployment.scenario.seed, "", schedule.key),
        "start_ps": schedule.start_ps,
        "end_ps": schedule.end_ps,
        "on_ps": schedule.on_ps,
        "cycle_ps": schedule.cycle_ps,
        "ramp_ps": schedule.ramp_ps,
    }
    if attack.radio is not None:
        field_values |= {
            "radio_m": attack.radio.position_m,
            "max_range_m": attack.radio.max_range_m,
            "latency_ps": attack.radio.latency_ns * PS_PER_NS,
            "max_distance_ratio": _compute_max_distance_ratio(deployment, rule.power_db),
        }
    for name, value in field_values.items():
        rules[name] = value
    if planned_rule.false_offset_m is not None:
        rules["target"]["is_relative"] = True
        rules["target"]["point_m"] = planned_rule.false_offset_m
    if rule.distribution == Distribution.STEERING and attack.radio is None:
        _set_declared_positions(deployment, schedule.nodes, rules)
    return rules


def _compute_max_distance_ratio(deployment: Deployment, power_db: float | None) -> float:
    """Return the maximum ratio of jammer distance to sender distance at which jamming succeeds."""
    if power_db is None:
        return math.inf
    channel = deployment.scenario.channel
    capture_db = DEFAULT_CAPTURE_DB if channel.capture_db == "off" else channel.capture_db
    return float(10 ** ((power_db + capture_db) / (10 * channel.path_loss_exponent)))


def _set_declared_positions(deployment: Deployment, nodes: list[int], rules: np.ndarray) -> None:
    """Make static colluders steer from their start positions, even after they are moved."""
    for address in nodes:
        if not deployment.node_specs[address].is_mobile:
            rules["target"]["uses_radio_position"][rules["owner"] == address] = True
            rules["radio_m"][rules["owner"] == address] = deployment.get_start_position_m(address)
