"""Runs solution separation as compiled firmware, on batches of fixes."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from firmware_model.compiler import Options, translate_program
from firmware_model.integrity.separation import SolutionSeparation, create_separation
from firmware_model.lang import Size, Vec

SIGMA_M = 0.03


@dataclass
class Batch:
    separation: SolutionSeparation
    anchors_m: Annotated[list[Vec], Size(16), Size(3)]
    ranges_m: Annotated[Vec, Size(16)]
    sigma_m: float = SIGMA_M
    range_count: int = 0
    fault_count: int = 0


def compute_level(batch: Batch) -> None:
    separation = batch.separation
    separation.clear_ranges()
    for index in range(batch.range_count):
        separation.add_range(
            batch.anchors_m[index], batch.ranges_m[index], batch.sigma_m, index, False
        )
    separation.begin_search(batch.fault_count, 0)
    while not separation.is_done:
        separation.test_next_subset()


class Harness:
    def __init__(self, axis_count, number_format):
        batch = Batch(create_separation(axis_count), [[0.0] * 3 for _ in range(16)], [0.0] * 16)
        self.program = translate_program(compute_level, (batch,), Options(number_format))
        self.block = self.program.create_block(batch)

    def compute_level_m(self, offsets_m, ranges_m, fault_count):
        batch = self.block.args[0]
        batch.range_count, batch.fault_count = len(ranges_m), fault_count
        for index, (offset_m, range_m) in enumerate(zip(offsets_m, ranges_m, strict=True)):
            batch.ranges_m[index] = range_m
            for axis, value_m in enumerate(offset_m):
                batch.anchors_m[index][axis] = value_m
        self.program.run_block(self.block)
        return batch.separation.level_m if batch.separation.is_bounded else np.inf


def draw_fix(rng, axis_count, anchor_count, fault_count, side_m=30.0):
    """Return anchors relative to an estimate, their ranges, and the estimate's horizontal error.

    The faulty anchors collude: their ranges fit a false position, which is also the estimate. It is
    a small shift, or the mirror image in two honest anchors, which then agree with it too.
    """
    size_m = np.array([side_m, side_m * rng.choice([0.1, 0.6, 1]), side_m / 4])[:axis_count]
    anchors_m = rng.uniform(0, size_m, (anchor_count, axis_count))
    true_m = rng.uniform(0, size_m)
    false_m = true_m + rng.normal(0, SIGMA_M / 2, axis_count)
    if fault_count and rng.random() < 0.3:
        normal = np.linalg.svd(anchors_m[-axis_count:-1] - anchors_m[-1])[2][-1]
        false_m = true_m - 2 * normal * (normal @ (true_m - anchors_m[-1]))
    elif fault_count:
        false_m = true_m + rng.normal(size=axis_count) * 10 ** rng.uniform(-1.3, 0.7)
    targets_m = np.where(np.arange(anchor_count)[:, None] < fault_count, false_m, true_m)
    ranges_m = np.linalg.norm(anchors_m - targets_m, axis=1) + rng.normal(0, SIGMA_M, anchor_count)
    return anchors_m - false_m, ranges_m, np.hypot(*(true_m - false_m)[:2])
