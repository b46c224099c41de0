"""One row of the squared range matrix, scaled for `subspace`, with missing entries imputed."""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.estimators.network.links import STALE_ROUNDS, get_pair_index
from firmware_model.estimators.network.network import Network
from firmware_model.estimators.network.units import Fraction, Fractions, Length
from firmware_model.lang import Ints, Long, Size, hypot, ratio, scaled

MAX_UNIT_SPAN_RATIO = 4096  # a unit is at most this many times the span
MAX_SPAN_MM = 1 << 25  # twice the node count times its square fits a Long


@dataclass
class ImputedDistance:
    """A missing squared range, in square units."""

    squared_range: Fraction = 0.0
    previous: Fraction = 0.0  # its value after the previous snapshot


@dataclass
class SquaredDistanceRow:
    """Holds range² / (2 size span²), from one node to each node of lower rank."""

    values: Fractions
    step_count: int  # per snapshot: the paper's P
    interpolates: bool  # modified PEST: interpolate from the previous snapshot's ranges

    # The paper's Algorithm 2, which imputes the missing squared ranges.
    imputes_missing: bool
    imputations: list[ImputedDistance]  # by pair; empty unless it is in use
    relaxation: Fraction  # the paper's rho
    max_range_squared: Fraction

    landmarks: Annotated[Ints, Size(4)] = field(default_factory=lambda: [0] * 4)
    span_mm: int = 1
    remaining_steps: int = 0

    def update_span(self, network: Network) -> int:
        """Set and return `span_mm`, an upper bound on the new ranges."""
        unit_mm = network.scale.unit_mm
        if self.imputes_missing:
            self.span_mm = unit_mm
        elif network.max_range_mm > 0:
            # Links not ranged in this round may be longer, so the span decays slowly.
            self.span_mm = max(network.max_range_mm, min(self.span_mm * 3 // 4, unit_mm))
        self.span_mm = min(max(self.span_mm, unit_mm // MAX_UNIT_SPAN_RATIO), MAX_SPAN_MM)
        network.max_range_mm = 0
        return self.span_mm

    def choose_landmarks(self, network: Network) -> None:
        """Select landmarks by farthest-point sampling, starting from an arbitrary node."""
        order = network.rigidity.order
        self.landmarks[0] = order[0]
        for index in range(network.scale.dimensions + 1):
            farthest_address, farthest_mm = order[0], -1
            for rank in range(network.rigidity.node_count):
                nearest_mm = MAX_SPAN_MM
                for landmark_index in range(max(index, 1)):
                    range_mm = self._get_range_mm(
                        network, order[rank], self.landmarks[landmark_index]
                    )
                    nearest_mm = min(nearest_mm, range_mm)
                if nearest_mm > farthest_mm:
                    farthest_address, farthest_mm = order[rank], nearest_mm
            self.landmarks[index] = farthest_address

    def compute_initial_coordinate(self, network: Network, rank: int, axis: int) -> Fraction:
        """Return a difference of two squared ranges: linear in position, and so in B's subspace."""
        address = network.rigidity.order[rank]
        reference_range_mm = Long(self._get_range_mm(network, address, self.landmarks[0]))
        axis_range_mm = Long(self._get_range_mm(network, address, self.landmarks[axis + 1]))
        return ratio(
            reference_range_mm * reference_range_mm - axis_range_mm * axis_range_mm,
            Long(self.span_mm) * self.span_mm * 2,
        )

    def _get_range_mm(self, network: Network, first_address: int, second_address: int) -> int:
        if first_address == second_address:
            return 0
        return min(
            network.pair_ranges_mm[get_pair_index(first_address, second_address)], self.span_mm
        )

    def load_row(self, network: Network, address: int, is_first_product: bool) -> None:
        order, pairs, values = network.rigidity.order, network.pairs, self.values
        divisor = Long(self.span_mm) * self.span_mm * (2 * network.rigidity.node_count)
        max_range_mm = self.span_mm + self.span_mm // 2
        ranges_mm = network.pair_ranges_mm
        if (
            network.cursor < network.rigidity.identity_prefix_length
            and network.rows[address].has_all_pairs
        ):
            start = get_pair_index(address, 0)  # the common case, and the hot loop
            for other_rank in range(min(address, len(values))):
                values[other_rank] = _compute_scaled_square(
                    min(ranges_mm[start + other_rank], max_range_mm), divisor
                )
        else:
            for other_rank in range(network.cursor):
                index = get_pair_index(address, order[other_rank])
                range_mm = ranges_mm[index]
                if pairs[index].update_index < network.update_count - STALE_ROUNDS:
                    range_mm = _predict_range_mm(network, address, order[other_rank], range_mm)
                values[other_rank] = _compute_scaled_square(min(range_mm, max_range_mm), divisor)
        if self.imputes_missing:
            self._impute_missing(network, address, is_first_product)
        elif self.interpolates:
            for other_rank in range(network.cursor):
                previous_mm = min(
                    pairs[get_pair_index(address, order[other_rank])].previous_mm, max_range_mm
                )
                delta: Fraction = _compute_scaled_square(previous_mm, divisor)
                delta = (delta - values[other_rank]) / self.step_count
                values[other_rank] += delta * self.remaining_steps

    def _impute_missing(self, network: Network, address: int, is_first_product: bool) -> None:
        """Algorithm 2: relax each pair without a new range towards its distance in the last map."""
        is_first_step = self.remaining_steps == self.step_count - 1
        doubled_size = 2 * network.rigidity.node_count
        for other_rank in range(network.cursor):
            peer_address = network.rigidity.order[other_rank]
            index = get_pair_index(address, peer_address)
            imputation = self.imputations[index]
            if network.pairs[index].update_index >= network.update_count:
                imputation.previous = self.values[other_rank] * doubled_size
                continue
            if is_first_product:
                imputation.squared_range = imputation.previous
                if network.nodes[address].is_placed and network.nodes[peer_address].is_placed:
                    predicted: Fraction = min(
                        _compute_distance(network, address, peer_address), 1.0
                    )
                    predicted *= predicted
                    imputation.squared_range += (predicted - imputation.previous) * self.relaxation
                if is_first_step:
                    imputation.previous = imputation.squared_range
                    imputation.squared_range = max(imputation.squared_range, self.max_range_squared)
            self.values[other_rank] = imputation.squared_range / doubled_size


def _compute_scaled_square(range_mm: int, divisor: Long) -> Fraction:
    return ratio(Long(range_mm) * range_mm, divisor)


def _compute_distance(network: Network, first_address: int, second_address: int) -> Length:
    first_position, second_position = (
        network.nodes[first_address].position,
        network.nodes[second_address].position,
    )
    return hypot(
        first_position[0] - second_position[0],
        first_position[1] - second_position[1],
        first_position[2] - second_position[2],
    )


def _predict_range_mm(
    network: Network, first_address: int, second_address: int, fallback_mm: int
) -> int:
    """Return the distance in the last map, which is more accurate than a stale range."""
    if not (network.nodes[first_address].is_tracked and network.nodes[second_address].is_tracked):
        return fallback_mm
    return int(
        scaled(
            min(_compute_distance(network, first_address, second_address), 4.0),
            network.scale.unit_mm,
        )
    )
