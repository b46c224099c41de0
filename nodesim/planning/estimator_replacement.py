"""Keeps the defences around an estimator that a user's `setup` installs."""

import dataclasses
from collections.abc import Iterator

from firmware_model.defences.estimate_checks import CheckedEstimator
from firmware_model.nodes.standard import Node, NullEstimator
from firmware_model.port import Estimator
from firmware_model.site import EstimatorInstance
from nodesim.planning.defences import add_estimate_checks, require_estimator
from nodesim.planning.plan import Plan


def is_estimator_replaced(state: object, original: Estimator) -> bool:
    """Return whether `state` runs another estimator than `original`, or than a wrapper of it."""
    if isinstance(original, CheckedEstimator):
        original = original.estimator
    if isinstance(original, NullEstimator):
        return any(not isinstance(node.estimator, NullEstimator) for node in _find_nodes(state))
    return not any(member is original for member in _iter_members(state))


def restore_estimate_checks(state: object, plan: Plan, address: int, log_words: int) -> int:
    """Wrap the estimator in `state` in the defences, unless it already contains them.

    `log_words` is the most that it publishes in a slice. Returns the words that the checks add.
    """
    defences, added_words = plan.deployment.scenario.defences, 0
    for node in _find_nodes(state):
        if isinstance(node.estimator, NullEstimator):
            if plan.assignment.resolved_estimator is None:
                require_estimator(defences)
        elif not any(isinstance(each, CheckedEstimator) for each in _iter_members(node.estimator)):
            instance = add_estimate_checks(
                EstimatorInstance(node.estimator, log_words),
                defences,
                plan.site,
                plan.assignment.subjects,
                is_host=address == plan.assignment.host,
            )
            node.estimator, added_words = instance.estimator, instance.log_words - log_words
    return added_words


def _find_nodes(state: object) -> list[Node]:
    return [member for member in _iter_members(state) if isinstance(member, Node)]


def _iter_members(root: object) -> Iterator[object]:
    """Yield each dataclass instance in `root` once, including `root`."""
    pending, visited_ids = [root], set()
    while pending:
        value = pending.pop()
        if id(value) in visited_ids:
            continue
        if isinstance(value, list):
            pending += value[:1]  # all items of a firmware array have one type
        elif dataclasses.is_dataclass(value):
            yield value
            pending += (getattr(value, field.name, None) for field in dataclasses.fields(value))
        visited_ids.add(id(value))
