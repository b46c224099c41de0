"""An estimator plugin: least median of squares in 2-D. Set `estimator = "lms.py:PLUGIN"`."""

from dataclasses import dataclass

from firmware_model.estimators.multilateration import Fix, Ranges, Status, create_plugin
from firmware_model.lang import hypot, sqrt

MIN_DISTANCE_M = 0.01
MAX_RESIDUAL_M = 1000.0
DAMPING = 0.001
REFINEMENT_ITERATIONS = 3


@dataclass
class Options:
    threshold_m: float = 0.25  # the largest residual of an inlier


def compute_median_residual(ranges: Ranges, x_m: float, y_m: float) -> float:
    """Return the largest residual at (`x_m`, `y_m`) among the best-fitting majority of ranges."""
    sorted_m = ranges.scratch[0]
    for index in range(ranges.count):
        anchor_m = ranges.anchors_m[index]
        residual_m = abs(ranges.ranges_m[index] - hypot(x_m - anchor_m[0], y_m - anchor_m[1]))
        rank = index
        while rank > 0 and sorted_m[rank - 1] > residual_m:
            sorted_m[rank] = sorted_m[rank - 1]
            rank -= 1
        sorted_m[rank] = residual_m
    return sorted_m[ranges.count // 2 + 1]


def search_intersections(ranges: Ranges, fix: Fix, threshold_m: float) -> tuple[float, bool]:
    """Move `fix` to the intersection of two range circles that has the least median residual.

    Returns that residual, and whether the same circles' other intersection also fits.
    """
    best_m, is_ambiguous = MAX_RESIDUAL_M, False
    for first in range(ranges.count):
        for second in range(first):
            start_m, end_m = ranges.anchors_m[first], ranges.anchors_m[second]
            first_m, second_m = ranges.ranges_m[first], ranges.ranges_m[second]
            dx_m, dy_m = end_m[0] - start_m[0], end_m[1] - start_m[1]
            baseline_m = max(hypot(dx_m, dy_m), MIN_DISTANCE_M)
            cosine, sine = dx_m / baseline_m, dy_m / baseline_m
            # Factored, because the square of a range can saturate in fixed point.
            along_m = 0.5 * (baseline_m + (first_m - second_m) / baseline_m * (first_m + second_m))
            across_m = sqrt(first_m - along_m) * sqrt(first_m + along_m)
            foot_x_m, foot_y_m = start_m[0] + along_m * cosine, start_m[1] + along_m * sine
            dx_m, dy_m = -across_m * sine, across_m * cosine
            left_m = compute_median_residual(ranges, foot_x_m + dx_m, foot_y_m + dy_m)
            right_m = compute_median_residual(ranges, foot_x_m - dx_m, foot_y_m - dy_m)
            if min(left_m, right_m) < best_m:
                best_m, side = min(left_m, right_m), 1.0 if left_m < right_m else -1.0
                fix.position_m[0] = foot_x_m + side * dx_m
                fix.position_m[1] = foot_y_m + side * dy_m
                is_ambiguous = max(left_m, right_m) < threshold_m < across_m
    return best_m, is_ambiguous


def refine_position(ranges: Ranges, fix: Fix, threshold_m: float) -> None:
    """Take one Gauss-Newton step on the inliers."""
    xx, xy, yy, gradient_x_m, gradient_y_m = DAMPING, 0.0, DAMPING, 0.0, 0.0
    for index in range(ranges.count):
        dx_m = fix.position_m[0] - ranges.anchors_m[index][0]
        dy_m = fix.position_m[1] - ranges.anchors_m[index][1]
        distance_m = max(hypot(dx_m, dy_m), MIN_DISTANCE_M)
        residual_m = ranges.ranges_m[index] - distance_m
        if abs(residual_m) < threshold_m:
            cosine, sine = dx_m / distance_m, dy_m / distance_m
            xx, xy, yy = xx + cosine * cosine, xy + cosine * sine, yy + sine * sine
            gradient_x_m += cosine * residual_m
            gradient_y_m += sine * residual_m
    determinant = max(xx * yy - xy * xy, DAMPING)
    fix.position_m[0] += (yy * gradient_x_m - xy * gradient_y_m) / determinant
    fix.position_m[1] += (xx * gradient_y_m - xy * gradient_x_m) / determinant


def solve_fix(ranges: Ranges, fix: Fix, options: Options) -> Status:
    median_m, is_ambiguous = search_intersections(ranges, fix, options.threshold_m)
    for _ in range(REFINEMENT_ITERATIONS):
        refine_position(ranges, fix, options.threshold_m)
    fix.outlier_threshold_m = options.threshold_m
    fix.check_score = median_m / options.threshold_m
    if median_m > options.threshold_m:
        return Status.INCONSISTENT
    return Status.AMBIGUOUS if is_ambiguous else Status.OK


PLUGIN = create_plugin(solve_fix, axis_counts=(2,), min_ranges=4)
