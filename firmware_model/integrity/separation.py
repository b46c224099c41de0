"""A protection level by solution separation.

With at most k faulty anchors, some subset of n - k anchors is fault-free. The level is the largest
horizontal distance from the estimate to any position that any such subset accepts, plus that
position's own uncertainty. Each subset is solved in closed form (Bancroft, 1985), whose second root
is the mirror solution. Lengths are relative to the estimate.
"""

from dataclasses import dataclass, field
from typing import Annotated

from firmware_model.integrity.linear_fit import (
    EE,
    PLANAR_PRODUCT_COUNT,
    PRODUCT_COUNT,
    LinearFit,
    Products,
    Vector,
    compute_products,
    create_products,
    create_vector,
)
from firmware_model.lang import Ints, Size, Vec, copy, dot, hypot, norm, sqrt

MAX_RANGE_COUNT = 9  # any selection of anchors gives a valid level; this bounds the cost
# Chi-squared quantiles for a tail probability of 1e-4, by degrees of freedom from 1.
CHI_SQUARED_QUANTILES = (15.137, 18.421, 21.108, 23.513, 25.745, 27.856, 29.878)
RADIUS_SIGMAS = 4.292  # the square root of the quantile for two degrees of freedom
OUTLIER_SIGMAS = 4.0
MAX_RESIDUAL_M = 20.0  # a larger one is down-weighted, so that sums of squares fit q16
MAX_ITERATIONS = 5
ROUNDING_MARGIN = 2**-15  # of a q16 product; poor geometry amplifies it


@dataclass
class AnchorRange:
    anchor_m: Vector = field(default_factory=create_vector)
    range_m: float = 0.0
    sigma_m: float = 0.0
    distance_m: float = 0.0
    penalty_m: float = 0.0  # of more than MAX_RANGE_COUNT ranges, the lowest are kept
    weight: float = 0.0
    key: int = 0  # the caller's
    is_known_faulty: bool = False
    # Some subset that contains it accepts a position. That holds for every fault-free anchor.
    is_plausible: bool = False
    products: Products = field(default_factory=create_products)


@dataclass
class SolutionSeparation:
    """Call `clear_ranges`, `add_range`, `begin_search`, then `test_next_subset` until done."""

    fit: LinearFit
    refinement: LinearFit
    ranges: Annotated[list[AnchorRange], Size(MAX_RANGE_COUNT)]
    # Row i sums the products of the subset's first i ranges, so no sum needs a subtraction.
    partial_sums: Annotated[list[Vec], Size(MAX_RANGE_COUNT + 1), Size(PRODUCT_COUNT)]
    subset: Annotated[Ints, Size(MAX_RANGE_COUNT)]
    quantiles: Annotated[Vec, Size(len(CHI_SQUARED_QUANTILES))]
    axis_count: int
    product_count: int
    range_count: int = 0
    subset_size: int = 0
    summed_count: int = 0  # the valid rows of `partial_sums`
    fault_count: int = 0
    is_done: bool = True
    is_bounded: bool = False  # whether `level_m` is valid, once `is_done`
    was_refined: bool = False  # the last subset took the slow path
    level_m: float = 0.0
    sigma_m: float = 0.0  # of a range with weight 1
    threshold_m2: float = 0.0
    scale_m: float = 0.0  # q is s.s / scale_m
    max_shift_m: float = 0.0  # no range is consistent with a larger shift
    shift_m: Vector = field(default_factory=create_vector)
    direction: Vector = field(default_factory=create_vector)
    row_products: Products = field(default_factory=create_products)
    sums: Products = field(default_factory=create_products)

    def clear_ranges(self) -> None:
        self.range_count = 0

    def add_range(
        self, anchor_m: Vector, range_m: float, sigma_m: float, key: int, is_known_faulty: bool
    ) -> None:
        """Add a range to the anchor at `anchor_m`, relative to the estimate.

        An anchor that `is_known_faulty` is one of the k, so its subsets do not raise the level.
        """
        distance_m = norm(anchor_m)
        penalty_m = abs(range_m - distance_m) + sigma_m
        index = self.range_count
        if index < MAX_RANGE_COUNT:
            self.range_count += 1
        else:
            index = 0
            for other in range(1, MAX_RANGE_COUNT):
                if self.ranges[other].penalty_m > self.ranges[index].penalty_m:
                    index = other
            if penalty_m >= self.ranges[index].penalty_m:
                return
        entry = self.ranges[index]
        copy(entry.anchor_m, 0, anchor_m, 0, 3)
        entry.range_m, entry.sigma_m = max(range_m, 0.0), sigma_m
        entry.distance_m, entry.penalty_m = distance_m, penalty_m
        entry.key, entry.is_known_faulty, entry.is_plausible = key, is_known_faulty, False

    def begin_search(self, max_fault_count: int, spare_fault_count: int) -> None:
        """Allow for `max_fault_count` faults, or `spare_fault_count` more than are evident."""
        outlier_count = 0
        self.sigma_m, self.scale_m, self.max_shift_m = self.ranges[0].sigma_m, 0.0, 0.0
        for index in range(self.range_count):
            entry = self.ranges[index]
            outlier_count += int(entry.penalty_m > (OUTLIER_SIGMAS + 1.0) * entry.sigma_m)
            self.sigma_m = min(self.sigma_m, entry.sigma_m)
            self.scale_m += entry.distance_m / self.range_count
            self.max_shift_m = max(self.max_shift_m, entry.distance_m + entry.range_m)
        self.fault_count = max_fault_count
        if spare_fault_count > 0:
            self.fault_count = max(max_fault_count, outlier_count + spare_fault_count)
        self.subset_size = self.range_count - self.fault_count
        self.is_bounded = False
        self.is_done = self.subset_size <= self.axis_count
        if self.is_done:
            return
        self.level_m, self.summed_count = 0.0, 0
        self.scale_m = max(self.scale_m, 10.0 * self.sigma_m)
        quantile = self.quantiles[self.subset_size - self.axis_count - 1]
        self.threshold_m2 = quantile * self.sigma_m * self.sigma_m
        for index in range(self.range_count):
            self.subset[index] = index
            self._compute_range_products(self.ranges[index])

    def _compute_range_products(self, entry: AnchorRange) -> None:
        """The residual is (r^2 - |a - s|^2) / 2r. A lower weight or a larger divisor is safe."""
        residual_m = entry.range_m - entry.distance_m
        entry.weight = self.sigma_m / entry.sigma_m
        if abs(residual_m) > MAX_RESIDUAL_M:
            entry.weight *= MAX_RESIDUAL_M / abs(residual_m)
        divisor_m = max(entry.range_m, 0.5 * entry.distance_m, 0.0625 * self.scale_m)
        for axis in range(self.axis_count):
            self.direction[axis] = entry.anchor_m[axis] / divisor_m * entry.weight
        half_weight = 0.5 * entry.weight
        compute_products(
            entry.products,
            self.direction,
            self.scale_m / divisor_m * half_weight,
            (entry.range_m + entry.distance_m) / divisor_m * (residual_m * half_weight),
            self.fit.is_3d,
        )

    def test_next_subset(self) -> None:
        for depth in range(self.summed_count, self.subset_size):
            previous, current = self.partial_sums[depth], self.partial_sums[depth + 1]
            products = self.ranges[self.subset[depth]].products
            for index in range(self.product_count):
                current[index] = previous[index] + products[index]
        self.was_refined = False
        if not (self._bound_subset(self.partial_sums[self.subset_size]) or self._mark_subset()):
            self.is_bounded, self.is_done = False, True
            return
        depth = self.subset_size - 1  # advance to the next combination, in lexicographic order
        while depth >= 0 and self.subset[depth] == depth + self.fault_count:
            depth -= 1
        if depth < 0:
            self.is_done = True
            return
        self.summed_count = depth
        self.subset[depth] += 1
        for index in range(depth + 1, self.subset_size):
            self.subset[index] = self.subset[index - 1] + 1

    def _bound_subset(self, sums: Products) -> bool:
        """Raise the level to cover the subset. Return False if it constrains the position too
        weakly for any bound.
        """
        fit = self.fit
        if not fit.solve_sums(sums):
            return False
        slope = norm(fit.slope)
        # The cost over an unconstrained q is a lower bound, which passes only up to `max_q_m`.
        max_q_m = -1.0
        margin = ROUNDING_MARGIN * (8.0 + min(fit.dilution, 100.0) ** 2)
        root_curvature = sqrt(fit.curvature - margin * (1.0 + min(slope, 50.0)) ** 2)
        if root_curvature > 0.02:
            projection_m = fit.coupling_m / root_curvature
            excess_m2 = fit.cost_m2 - self.threshold_m2 - 4.0 * margin * sums[EE]
            if excess_m2 > 0.0 and sqrt(excess_m2) > abs(projection_m):
                return True
            max_q_m = (abs(projection_m) + sqrt(self.threshold_m2)) * 2.0 / root_curvature

        # s.s = q scale_m is a quadratic in q. These are the roots' distances, over scale_m.
        shift_m, radius_m = norm(fit.shift_m), RADIUS_SIGMAS * self.sigma_m * fit.dilution
        relative_shift = shift_m / self.scale_m
        mean = min(abs(0.5 - dot(fit.shift_m, fit.slope) / self.scale_m), 100.0)
        product = min(relative_shift * slope, mean)
        root = max(sqrt(mean + sqrt((mean - product) * (mean + product))), 0.1)
        if relative_shift * shift_m * (1.0 + slope + root_curvature) > 0.25 * self.sigma_m:
            if not self._refine_root(relative_shift / root):
                return False
        elif fit.cost_m2 <= self.threshold_m2:
            extent_m = shift_m + radius_m
            bend_m = extent_m / self.scale_m * extent_m * hypot(fit.slope[0], fit.slope[1])
            self._accept_shift(fit.shift_m, fit.horizontal_dilution, bend_m)

        if root * 0.5 > slope * (self.max_shift_m / self.scale_m):
            return True  # the mirror solution is out of every anchor's range
        mirror = root / slope
        mirror_m = mirror * self.scale_m
        if 0.0 <= max_q_m / mirror_m < 0.5 * mirror and 4.0 * radius_m < mirror_m:
            return True
        return self._refine_root(mirror)

    def _refine_root(self, relative_distance: float) -> bool:
        """Run Gauss-Newton on the subset's ranges from a root, and accept it if it fits them."""
        self.was_refined = True
        refinement, shift_m = self.refinement, self.shift_m
        distance_m = min(relative_distance, 2.0 * self.max_shift_m / self.scale_m) * self.scale_m
        for axis in range(self.axis_count):
            offset_m = self.fit.slope[axis] * relative_distance * distance_m
            shift_m[axis] = self.fit.shift_m[axis] + offset_m
        for _ in range(MAX_ITERATIONS):
            self._linearize_subset()
            if not refinement.solve_sums(self.sums):
                return self.sums[EE] > 100.0 * self.threshold_m2
            for axis in range(self.axis_count):
                shift_m[axis] += refinement.shift_m[axis]
            decrease_m2 = self.sums[EE] - refinement.cost_m2
            if decrease_m2 < self.sigma_m * self.sigma_m:
                break
            if refinement.cost_m2 > max(4.0 * self.threshold_m2, decrease_m2):
                break
        if refinement.cost_m2 <= self.threshold_m2:
            self._accept_shift(shift_m, refinement.horizontal_dilution, 0.0)
        return True

    def _linearize_subset(self) -> None:
        for index in range(self.product_count):
            self.sums[index] = 0.0
        for depth in range(self.subset_size):
            entry, direction = self.ranges[self.subset[depth]], self.direction
            for axis in range(3):
                direction[axis] = entry.anchor_m[axis] - self.shift_m[axis]
            distance_m = max(norm(direction), self.sigma_m)
            for axis in range(self.axis_count):
                direction[axis] = direction[axis] / distance_m * entry.weight
            residual_m = (entry.range_m - distance_m) * entry.weight
            residual_m = max(-MAX_RESIDUAL_M, min(residual_m, MAX_RESIDUAL_M))
            compute_products(self.row_products, direction, 0.0, residual_m, self.fit.is_3d)
            for index in range(self.product_count):
                self.sums[index] += self.row_products[index]

    def _accept_shift(self, shift_m: Vector, dilution: float, margin_m: float) -> None:
        if not self._mark_subset():
            radius_m = RADIUS_SIGMAS * self.sigma_m * dilution + margin_m
            self.level_m = max(self.level_m, hypot(shift_m[0], shift_m[1]) + radius_m)
            self.is_bounded = True

    def _mark_subset(self) -> bool:
        """Mark the subset's ranges as plausible. Return whether one is known to be faulty."""
        has_fault = False
        for depth in range(self.subset_size):
            entry = self.ranges[self.subset[depth]]
            entry.is_plausible = True
            has_fault = has_fault or entry.is_known_faulty
        return has_fault


def create_separation(axis_count: int) -> SolutionSeparation:
    is_3d = axis_count == 3
    return SolutionSeparation(
        fit=LinearFit(is_3d),
        refinement=LinearFit(is_3d),
        ranges=[AnchorRange() for _ in range(MAX_RANGE_COUNT)],
        partial_sums=[create_products() for _ in range(MAX_RANGE_COUNT + 1)],
        subset=[0] * MAX_RANGE_COUNT,
        quantiles=list(CHI_SQUARED_QUANTILES),
        axis_count=axis_count,
        product_count=PRODUCT_COUNT if is_3d else PLANAR_PRODUCT_COUNT,
    )
