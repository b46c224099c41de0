"""Selects the estimator, the nodes that run it, its subjects and the time root."""

from dataclasses import dataclass

import numpy as np

from firmware_model.site import Role
from nodesim.errors import SettingError
from nodesim.planning.estimators import (
    NO_ESTIMATOR,
    OPTIONS_KEY,
    PythonEstimator,
    ResolvedEstimator,
    get_plugin,
    resolve_scenario_estimator,
)
from nodesim.planning.user_code import CustomFirmware
from nodesim.world.deployment import Deployment


@dataclass(frozen=True)
class RoleAssignment:
    stack_nodes: list[int]  # the nodes that run the bundled stack
    estimator: str  # see also `find_estimator_name`
    root: int | None  # the network's time reference
    host: int | None
    estimating_nodes: frozenset[int]
    subjects: tuple[int, ...]
    is_distributed: bool
    maps_network: bool
    resolved_estimator: ResolvedEstimator | None
    may_have_custom_estimator: bool  # an estimating node has firmware with a `setup` function


def assign_roles(
    deployment: Deployment, custom_firmware: dict[str, CustomFirmware]
) -> RoleAssignment:
    node_specs, localization = deployment.node_specs, deployment.scenario.localization
    stack_nodes = [
        address
        for address, node_spec in enumerate(node_specs)
        if node_spec.key not in custom_firmware or custom_firmware[node_spec.key].setup is not None
    ]
    estimator = localization.estimator or _select_default_estimator(
        [node_specs[node].role for node in stack_nodes]
    )
    resolved = None
    if estimator == NO_ESTIMATOR and localization.options:
        raise SettingError(OPTIONS_KEY, "options requires an estimator")
    if estimator != NO_ESTIMATOR:
        resolved = resolve_scenario_estimator(deployment.scenario, estimator)
        estimator = resolved.name
    plugin = get_plugin(resolved)
    is_distributed = plugin is not None and plugin.is_distributed
    is_function = isinstance(resolved, PythonEstimator)
    if is_function and localization.on_tags:
        raise SettingError(
            "localization.on_tags",
            f"{estimator} is a Python function, which runs only at the host; set on_tags = false",
        )
    maps_network = not plugin.needs_anchors if plugin else is_function and not deployment.declared_m
    has_estimator_host = localization.host is not None or localization.on_tags
    may_have_custom_estimator = has_estimator_host and any(
        firmware.setup for firmware in custom_firmware.values()
    )
    subjects = (
        _select_subjects(deployment, maps_network or is_function)
        if resolved or may_have_custom_estimator
        else ()
    )
    root = _select_root(deployment, stack_nodes)

    host = root
    if is_distributed:
        host, estimating_nodes = (
            None,
            [node for node in stack_nodes if node_specs[node].role != Role.RELAY],
        )
    elif localization.on_tags:
        host, estimating_nodes = None, sorted(set(subjects) & set(stack_nodes))
    elif resolved is None and localization.host is None:
        host, estimating_nodes = None, []
    else:
        estimating_nodes = [] if root is None else [root]
    if localization.return_results and (host is None or resolved is None):
        raise SettingError(
            "localization.return_results",
            "return_results requires an estimator that runs on a host",
        )
    return RoleAssignment(
        stack_nodes,
        estimator,
        root,
        host,
        frozenset(estimating_nodes),
        subjects,
        is_distributed,
        maps_network,
        resolved,
        any(node_specs[node].key in custom_firmware for node in estimating_nodes),
    )


def _select_default_estimator(roles: list[Role]) -> str:
    if Role.TAG in roles and Role.ANCHOR in roles:
        return "robust"
    return (
        "stress"
        if Role.PEER in roles and len(roles) - roles.count(Role.RELAY) > 1
        else NO_ESTIMATOR
    )


def _select_subjects(deployment: Deployment, includes_peers: bool) -> tuple[int, ...]:
    roles = [node_spec.role for node_spec in deployment.node_specs]
    subject_roles = {Role.TAG} if Role.TAG in roles else {Role.PEER}
    if includes_peers:
        subject_roles = {Role.TAG, Role.PEER}
    return tuple(address for address, role in enumerate(roles) if role in subject_roles)


def _select_root(deployment: Deployment, stack_nodes: list[int]) -> int | None:
    host_id = deployment.scenario.localization.host
    if host_id is not None:
        address = deployment.node_table.get_address(host_id, "localization.host")
        if address not in stack_nodes:
            raise SettingError(
                "localization.host",
                f"{host_id} runs its own firmware without the stack, so it cannot collect ranges; "
                "choose another node, or give that firmware a `setup` function",
            )
        return address
    anchors = [address for address in stack_nodes if address in deployment.declared_m]
    if not anchors:
        always_on_nodes = (
            address for address in stack_nodes if not deployment.node_specs[address].group.sleep
        )
        return next(always_on_nodes, stack_nodes[0] if stack_nodes else None)
    positions_m = np.array([deployment.declared_m[address] for address in anchors])
    centre_distances_m = np.linalg.norm(positions_m - positions_m.mean(axis=0), axis=1)
    return anchors[int(centre_distances_m.round(6).argmin())]
