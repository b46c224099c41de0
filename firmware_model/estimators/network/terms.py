"""Converts a node's ranges, which have different ages, into fit terms for one reference time."""

from firmware_model.estimators.network.links import AdjacencyRow, LinkTerm
from firmware_model.estimators.network.node import NodeState, compute_elapsed_rounds
from firmware_model.estimators.network.noise import NoiseModel
from firmware_model.estimators.network.units import EPSILON, Accumulator, Length, SiteScale
from firmware_model.lang import Long, hypot, ratio

AGE_INFLATION = 0.25  # of a range one round old, as a fraction of its nodes' mean innovations
MAX_LAG_ROUNDS = 1.5
MIN_WEIGHT = 2.0**-12
MEAN_RESIDUAL_TOLERANCE = 0.8  # sigmas
MEAN_RESIDUAL_PENALTY = 6.0


def prepare_terms(
    node: NodeState,
    row: AdjacencyRow,
    nodes: list[NodeState],
    map_us: Long,
    scale: SiteScale,
    noise: NoiseModel,
) -> Length:
    """Set the terms of `row` for `map_us`, and return the mean range.

    A link with a persistent one-sided residual has its noise inflated.
    """
    row.prepared_count = row.snapshot_count
    prepared_us, row.prepared_us, row.has_updated_means = row.prepared_us, row.newest_us, False
    penalty: Length = noise.level * MEAN_RESIDUAL_PENALTY
    links, terms, unit_mm = row.links, row.terms, scale.unit_mm
    total_mm, current_count = Long(0), 0
    # Lets the compiler eliminate index checks.
    count = min(row.prepared_count, min(len(links), len(terms)))
    for link_index in range(count):
        link, term = links[link_index], terms[link_index]
        term.length = ratio(link.range_mm, unit_mm)
        term.noise_inflation = max(abs(term.mean_residual) - MEAN_RESIDUAL_TOLERANCE, 0.0) * penalty
        term.is_fresh = link.time_us > prepared_us
        total_mm += link.range_mm
        current_count += int(link.time_us == map_us)
    weight_sum: Accumulator = current_count
    weighted_age_sum: Accumulator = 0.0
    for link_index in range(count if current_count < count else 0):
        link, term = links[link_index], terms[link_index]
        if link.time_us != map_us:
            age_rounds: Accumulator = compute_elapsed_rounds(link.time_us, map_us, scale)
            extrapolate_term(term, node, nodes[term.peer_index], age_rounds)
            weight: Accumulator = (noise.level + EPSILON) / (
                noise.level + EPSILON + term.noise_inflation
            )
            weight *= weight
            weight_sum += weight
            weighted_age_sum += weight * max(0.0, min(age_rounds, MAX_LAG_ROUNDS))
    node.lag_rounds = weighted_age_sum / (weight_sum + MIN_WEIGHT)
    return ratio(total_mm, Long(unit_mm) * max(row.prepared_count, 1))


def extrapolate_term(
    term: LinkTerm, node: NodeState, peer: NodeState, age_rounds: Accumulator
) -> None:
    """Add the link's change in length over `age_rounds`, predicted from its nodes' velocities."""
    inflation: Accumulator = age_rounds * age_rounds
    inflation *= AGE_INFLATION
    term.noise_inflation += min(node.mean_innovation + peer.mean_innovation, 0.25) * inflation
    if not (node.is_placed and peer.is_placed):
        return
    dx = node.position[0] - peer.position[0]
    dy = node.position[1] - peer.position[1]
    dz = node.position[2] - peer.position[2]
    current_distance: Length = hypot(dx, dy, dz)
    dx -= (node.velocity[0] - peer.velocity[0]) * age_rounds
    dy -= (node.velocity[1] - peer.velocity[1]) * age_rounds
    dz -= (node.velocity[2] - peer.velocity[2]) * age_rounds
    past_distance: Length = hypot(dx, dy, dz)
    term.length = max(term.length + current_distance - past_distance, 0.0)
