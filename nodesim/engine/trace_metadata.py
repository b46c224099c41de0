"""The parts of a trace that Python writes: its header, and each node's totals."""

import numpy as np

from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.network.anchors import compute_anchor_rank
from firmware_model.units import PS_PER_S
from nodesim.engine.kernel_driver import KernelDriver
from nodesim.engine.node_images import NodeImages
from nodesim.planning import Plan
from nodesim.planning.estimator_name import find_estimator_name
from nodesim.planning.estimators import PythonEstimator
from nodesim.trace import Header, IntArray, NodeInfo
from nodesim.trace.header import AttackInfo
from nodesim.trace.tables import TABLES
from nodesim.world.geometry import FloatArray


def build_trace_header(plan: Plan) -> Header:
    deployment, assignment, scenario = plan.deployment, plan.assignment, plan.deployment.scenario
    fix_settings = FixSettings(plan.site)
    return Header(
        kind="emulation",
        name=scenario.name,
        seed=scenario.seed,
        nodes=tuple(
            _build_node_info(plan, address) for address in range(len(deployment.node_specs))
        ),
        dimensions=deployment.space.dimensions,
        origin_m=_to_point_tuple(plan.origin_m),
        lower_m=_to_point_tuple(plan.traffic.lower_m),
        upper_m=_to_point_tuple(plan.traffic.upper_m),
        duration_s=scenario.duration_s,
        period_s=plan.period_ps / PS_PER_S,
        round_s=plan.site.round_s,
        estimator=find_estimator_name(plan),
        is_estimator_counted=not isinstance(assignment.resolved_estimator, PythonEstimator),
        anchorless=assignment.maps_network
        and not compute_anchor_rank(plan.site, fix_settings.axis_count),
        host=assignment.host,
        subjects=assignment.subjects,
        trace_level=scenario.trace.level,
        reach_m=deployment.radio.nominal_range_m,
        range_sigma_m=plan.site.range_sigma_m,
        predicted_range_rmse_m=plan.predicted_sigma_m,
        rate_sigma_mps=fix_settings.rate_noise_mps if fix_settings.uses_doppler else None,
        alert_limit_m=plan.site.alert_limit_m,
        anchor_sigma_m=plan.site.anchor_sigma_m,
        frames=plan.frame_specs,
        height_m=scenario.localization.height_m,
        attacks=tuple(
            AttackInfo(
                each.index, scenario.attacks[each.index].kind, tuple(each.nodes), each.labelling
            )
            for each in deployment.attack_schedules
            if each.is_enabled
        ),
    )


def _to_point_tuple(point_m: FloatArray) -> tuple[float, float, float]:
    x_m, y_m, z_m = point_m.tolist()
    return x_m, y_m, z_m


def _build_node_info(plan: Plan, address: int) -> NodeInfo:
    node_spec, radio = plan.deployment.node_specs[address], plan.deployment.radio
    declared_m, battery_mah = plan.deployment.declared_m.get(address), node_spec.group.battery_mah
    return NodeInfo(
        id=node_spec.id,
        role=node_spec.group.role,
        anchor_m=None if declared_m is None else _to_point_tuple(declared_m),
        mcu=node_spec.cpu.mcu,
        number_format=node_spec.cpu.number_format,
        transmit_mw=radio.transmit_ma * radio.supply_v,
        listen_mw=radio.listen_ma * radio.supply_v,
        sleep_mw=radio.sleep_ma * radio.supply_v,
        cpu_mw=plan.deployment.processors[address].active_mw,
        battery_mwh=battery_mah and battery_mah * radio.supply_v,
    )


def compute_totals(
    driver: KernelDriver, images: NodeImages, on_ps: IntArray, end_ps: int
) -> IntArray:
    nodes, op_counters = driver.tables["nodes"][:-1], images.read_op_counters()
    account = nodes["account"]
    asleep_ps = np.maximum(end_ps - nodes["asleep_since_ps"], 0) * ~nodes["listening"]
    sleep_ps = nodes["sleep_ps"] + asleep_ps
    columns = {
        "node": nodes["address"],
        **{name: nodes[name] for name in ("frames_sent", "transmit_ps")},
        "stamp_checksum": nodes["timestamp_checksum"],
        **{name: account[name] for name in ("steps", "busy_ps", "max_flops_per_period")},
        "ram_bytes": [len(block.state) for block in images.blocks],
        "listen_ps": np.maximum(on_ps - sleep_ps - nodes["transmit_ps"], 0),
        "sleep_ps": sleep_ps,
        "channel_busy_ps": driver.tables["radios"]["channel_busy_ps"][:-1],
        "flops": account["counted_flops"],
        "flop_budget": driver.tables["costs"]["flop_budget"][nodes["cost_index"]],
        "overruns": account["overruns"],
        "saturations": op_counters["saturations"],
    }
    ordered_columns = [columns[name] for name in TABLES["totals"][: len(columns)]]
    return np.column_stack(
        [*ordered_columns, nodes["status_counts"], op_counters["counts"]]
    ).astype(np.int64)
