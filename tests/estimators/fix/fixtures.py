"""Simulated mobile tags whose ranges to anchors are input to a compiled estimator."""

from dataclasses import dataclass, field

import numpy as np

from firmware_model.hal import Work
from firmware_model.outputs import Status
from firmware_model.site import Role, Site
from nodesim.analysis.fix_reference.scores import CHI_SQUARE_95
from nodesim.reproduction.secure_fix.harness import FixHarness
from nodesim.runtime.driver import HaltReason

ROUND_S = 0.1
SWEEP_S = 0.05  # time over which a round's ranges are measured


def make_perimeter_anchors(width_m, depth_m, count=8):
    """Return `count` anchor positions evenly spaced around a rectangle, starting at a corner."""
    perimeter_positions = np.arange(count) * 4 / count
    x = np.interp(perimeter_positions, range(5), [0, width_m, width_m, 0, 0])
    y = np.interp(perimeter_positions, range(5), [0, 0, depth_m, depth_m, 0])
    return np.column_stack([x, y, np.zeros(count)])


def make_site(anchors_m, size_m, tags=1, sigma_m=0.03, **options):
    return Site(
        roles=(Role.ANCHOR,) * len(anchors_m) + (Role.TAG,) * tags,
        anchors_m={
            address: (*map(float, position_m), 0.0)[:3]
            for address, position_m in enumerate(anchors_m)
        },
        dimensions=len(size_m),
        lower_m=(0.0, 0.0, 0.0),
        upper_m=(*size_m, 0.0)[:3],
        round_s=ROUND_S,
        max_neighbours=32,
        range_sigma_m=sigma_m,
        **options,
    )


def compute_single_fix(name, site, ranges_m, number_format="f64"):
    harness = FixHarness(name, site, number_format)
    for anchor, range_m in enumerate(ranges_m):
        harness.add_range(0.0, len(site.anchors_m), anchor, range_m)
    (estimate,) = harness.end_round(0.0).estimates
    return estimate


@dataclass
class TagSimulation:
    anchors_m: np.ndarray
    size_m: tuple
    sigma_m: float = 0.03
    tags: int = 1
    max_range_m: float = np.inf
    loss: float = 0.0
    height_m: float | None = None
    seed: int = 0
    bias_m: object = lambda anchor, time_s: 0.0
    estimates: list = field(default_factory=list)
    rounds: list = field(default_factory=list)

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        upper_m = (*self.size_m[:2], 1.8 if len(self.size_m) == 3 else 0.0)
        self.waypoints_m = self.rng.uniform(0, upper_m, (self.tags, 60, 3))
        if self.height_m is not None:
            self.waypoints_m[..., 2] = self.height_m
        segment_durations_s = np.linalg.norm(np.diff(self.waypoints_m, axis=1), axis=2) / 1.5
        self.arrivals_s = np.hstack([np.zeros((self.tags, 1)), segment_durations_s.cumsum(axis=1)])

    def build_site(self, **overrides):
        options = {"sigma_m": self.sigma_m, "height_m": self.height_m} | overrides
        return make_site(self.anchors_m, self.size_m, self.tags, **options)

    def get_true_position_m(self, subject, time_s):
        tag = subject - len(self.anchors_m)
        return np.array(
            [np.interp(time_s, self.arrivals_s[tag], x) for x in self.waypoints_m[tag].T]
        )

    def generate_ranges(self, start_s):
        count = len(self.anchors_m)
        for subject in range(count, count + self.tags):
            for anchor, anchor_m in enumerate(self.anchors_m):
                time_s = start_s + SWEEP_S * anchor / count
                distance_m = np.linalg.norm(self.get_true_position_m(subject, time_s) - anchor_m)
                error_m = self.rng.normal(self.bias_m(anchor, time_s), self.sigma_m)
                if distance_m < self.max_range_m and self.rng.random() >= self.loss:
                    yield time_s, subject, anchor, distance_m + error_m

    def run_rounds(self, harness, round_count, skip_ranges=False):
        for _ in range(round_count):
            start_s = len(self.rounds) * ROUND_S
            for measurement in () if skip_ranges else self.generate_ranges(start_s):
                harness.add_range(*measurement)
            self.rounds.append(harness.end_round(start_s + 0.9 * ROUND_S))
            self.estimates += self.rounds[-1].estimates
        return self

    def compute_errors_m(self, estimates=None):
        return np.nan_to_num(
            [
                estimate.position_m - self.get_true_position_m(estimate.subject, estimate.time_s)
                for estimate in estimates or self.estimates
            ]
        )

    def compute_rmse_m(self, estimates=None):
        return np.sqrt((self.compute_errors_m(estimates) ** 2).sum(axis=1).mean())

    def get_status_fraction(self, status=Status.OK):
        return np.mean([estimate.status == status for estimate in self.estimates])

    def compute_coverage(self):
        x, y = (
            self.compute_errors_m()[:, :2] / [estimate.sigma_m[:2] for estimate in self.estimates]
        ).T
        rho = np.array([estimate.correlation_xy for estimate in self.estimates])
        return np.mean((x * x - 2 * rho * x * y + y * y) / (1 - rho * rho) < CHI_SQUARE_95)

    def compute_alarm_rates(self):
        """Return the fractions of attacked ranges and of honest ranges that were flagged."""
        attacked, flagged = np.transpose(
            [
                (self.bias_m(anchor, estimate.time_s) != 0, probability > 0.5)
                for estimate in self.estimates
                for anchor, probability in estimate.attack_probabilities.items()
            ]
        )
        return flagged[attacked].sum() / max(attacked.sum(), 1), flagged[~attacked].mean()


def make_delay_bias(attackers, bias_m=1.5, start_s=0.0):
    return lambda anchor, time_s: bias_m * (anchor in attackers and time_s >= start_s)


def dispatch_pending_events(harness):
    io = harness.node.driver.io
    work, io.work = io.work, Work.NONE
    harness.runner.run_events(np.array(harness.pending_events, np.int64))
    harness.pending_events, io.work = [], work


def start_epoch(harness):
    """Start an epoch without running a slice."""
    dispatch_pending_events(harness)
    harness.node.driver.port.start_epoch(harness.node.driver.io, 1)


def run_slice(harness, result):
    """Run exactly one slice, add its estimates to `result`, and return its work request."""
    dispatch_pending_events(harness)
    driver = harness.node.driver
    driver.io.work, driver.slice_count = Work.NOW, driver.max_slices_per_event - 1
    harness.runner.program.run_block(harness.runner.block)
    if driver.halt_reason == HaltReason.SLICE_LIMIT:
        driver.halt_reason = HaltReason.NONE
    driver.slice_count = 0
    result.estimates += harness.decode_estimates(harness.node.take_rows())
    return driver.io.work
