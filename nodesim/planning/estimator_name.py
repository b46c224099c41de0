"""The estimator's name in traces and reports."""

from nodesim.planning.plan import Plan
lazy from nodesim.planning.initial_states import build_image


def find_estimator_name(plan: Plan) -> str:
    """Return the scenario's estimator, or the `file.py:step` whose `setup` replaces it.

    If groups run different estimators, their names are joined. This calls each group's `setup`.
    """
    if not plan.custom_firmware:
        return plan.assignment.estimator
    node_specs = plan.deployment.node_specs
    addresses = {node_specs[each].key: each for each in sorted(plan.assignment.estimating_nodes)}
    names = [
        str(node_specs[address].group.firmware)
        if key in plan.custom_firmware and build_image(plan, address).has_custom_estimator
        else plan.assignment.estimator
        for key, address in addresses.items()
    ]
    return ", ".join(dict.fromkeys(names)) or plan.assignment.estimator
