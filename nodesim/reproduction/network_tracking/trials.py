"""One Monte Carlo trial: trajectories, ranges, tracker estimates and error bounds."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from firmware_model.site import Site
from nodesim.analysis.network_reference import bounds
from nodesim.analysis.network_reference.mds import (
    align_maps_m,
    build_range_matrix,
    compute_aligned_errors_m,
    compute_rms,
    solve_classical_mds,
)
from nodesim.analysis.network_reference.motion import (
    RANDOM_WALK,
    SIDE_M,
    MotionModel,
    add_range_noise,
    find_links,
    generate_paper_tracks,
    generate_walk_tracks,
    snr_to_relative_sigma,
)
from nodesim.analysis.truth import FloatArray, Mask
from nodesim.reproduction.network_tracking.harness import (
    LeaderHarness,
    MeshHarness,
    NetworkEstimate,
    create_peer_site,
)
from nodesim.trace import IntArray

DELAY_M = 10.0
DELAY_SIGMA_M = 3.0


@dataclass(frozen=True)
class Snapshot:
    pairs: IntArray
    distances_m: FloatArray
    ranges_m: FloatArray
    is_attacked: Mask


@dataclass(frozen=True)
class Trial:
    """A trial whose errors and bounds are per-node RMSE over benign nodes and `scored_steps`."""

    node_count: int
    seed: int | tuple[int, int]
    max_range_m: float = np.inf
    snr_db: float = 30.0
    steps: int = 100
    scored_steps: int = 50
    motion: MotionModel = RANDOM_WALK  # any other value uses the paper's motion model
    size_m: tuple[float, ...] = (SIDE_M, SIDE_M)
    malicious_fraction: float = 0.0
    attacked_link_fraction: float = 0.0

    def create_rng(self, stream_index: int) -> np.random.Generator:
        return np.random.default_rng(np.append(self.seed, stream_index))

    @cached_property
    def tracks_m(self) -> FloatArray:
        rng = self.create_rng(0)
        if self.motion == RANDOM_WALK:
            return generate_walk_tracks(rng, self.node_count, self.steps, self.size_m)
        return generate_paper_tracks(rng, self.motion, self.node_count, self.steps)

    @property
    def is_benign(self) -> Mask:
        return np.arange(self.node_count) >= round(self.malicious_fraction * self.node_count)

    @cached_property
    def snapshots(self) -> list[Snapshot]:
        return list(self._generate_snapshots())

    @property
    def mean_degree(self) -> float:
        return (
            2
            * float(np.mean([len(snapshot.pairs) for snapshot in self.snapshots]))
            / self.node_count
        )

    def create_site(self, **overrides: Any) -> Site:
        max_degree = max(
            int(np.bincount(snapshot.pairs.ravel()).max()) for snapshot in self.snapshots
        )
        max_range_m = self.max_range_m if np.isfinite(self.max_range_m) else None
        overrides.setdefault("max_neighbours", min(2 * max_degree, self.node_count - 1))
        return create_peer_site(
            self.node_count, self.size_m, self.motion.step_s, reach_m=max_range_m, **overrides
        )

    def run_harness(self, harness: LeaderHarness | MeshHarness) -> list[NetworkEstimate]:
        return [harness.run_round(snapshot.pairs, snapshot.ranges_m) for snapshot in self.snapshots]

    def run_estimator(
        self, estimator: str, number_format: str = "f64", **options: Any
    ) -> list[NetworkEstimate]:
        return self.run_harness(
            LeaderHarness(estimator, self.create_site(**options), number_format)
        )

    def run_classical_mds(self) -> FloatArray:
        matrices = [
            build_range_matrix(self.node_count, snapshot.pairs, snapshot.ranges_m)
            for snapshot in self.snapshots
        ]
        return solve_classical_mds(np.array(matrices), len(self.size_m))

    def align_positions_m(self, positions_m: FloatArray, fit_mask: Mask) -> FloatArray:
        return align_maps_m(positions_m, self.tracks_m, fit_mask)

    def compute_errors_m(self, positions_m: FloatArray, fit_mask: Mask | None = None) -> FloatArray:
        """Return errors by snapshot and benign node, after a rigid alignment of each snapshot."""
        fit_mask = self.is_benign if fit_mask is None else fit_mask
        return compute_aligned_errors_m(positions_m, self.tracks_m, fit_mask)[:, self.is_benign]

    def compute_rmse_m(
        self, estimates: Sequence[NetworkEstimate] | FloatArray, fit_mask: Mask | None = None
    ) -> float:
        positions_m = estimates if isinstance(estimates, np.ndarray) else stack_positions(estimates)
        return compute_rms(self.compute_errors_m(positions_m, fit_mask)[-self.scored_steps :])

    def compute_snapshot_bound_m(self, stride: int = 5) -> float:
        steps = range(self.steps - self.scored_steps, self.steps, stride)
        dimensions = len(self.size_m)
        return compute_rms(
            np.array(
                [
                    bounds.compute_snapshot_bound_m(self._compute_fisher_information(k), dimensions)
                    for k in steps
                ]
            )
        )

    def compute_posterior_bounds_m(self, anchors: Mask | None = None) -> FloatArray:
        """Return the posterior Cramér-Rao bound for each snapshot."""
        benign_tracks_m = self.tracks_m[:, self.is_benign]
        bound = bounds.PosteriorBound(
            self.motion, benign_tracks_m.shape[1], len(self.size_m), anchors
        )
        return np.array(
            [
                bound.update_bound(benign_tracks_m[k], self._compute_fisher_information(k))
                for k in range(self.steps)
            ]
        )

    def compute_posterior_bound_m(self, anchors: Mask | None = None) -> float:
        return compute_rms(self.compute_posterior_bounds_m(anchors)[-self.scored_steps :])

    def _compute_fisher_information(self, step: int) -> FloatArray:
        """Return the Fisher information at `step`, excluding attacked nodes and links."""
        snapshot = self.snapshots[step]
        is_unattacked = ~snapshot.is_attacked
        return bounds.compute_fisher_information(
            self.tracks_m[step, self.is_benign],
            snapshot.pairs[is_unattacked] - np.count_nonzero(~self.is_benign),
            snapshot.distances_m[is_unattacked] * snr_to_relative_sigma(self.snr_db),
        )

    def _generate_snapshots(self) -> Iterator[Snapshot]:
        rng = self.create_rng(1)
        is_attacked_link = (
            rng.random((self.node_count, self.node_count)) < self.attacked_link_fraction
        )
        for points_m in self.tracks_m:
            pairs, distances_m = find_links(points_m, self.max_range_m)
            delay_counts = (
                np.count_nonzero(~self.is_benign[pairs], axis=1) + is_attacked_link[*pairs.T]
            )
            delays_m = rng.normal(DELAY_M * delay_counts, DELAY_SIGMA_M * np.sqrt(delay_counts))
            ranges_m = add_range_noise(rng, distances_m, self.snr_db) + delays_m
            yield Snapshot(pairs, distances_m, ranges_m, delay_counts > 0)


def stack_positions(estimates: Sequence[NetworkEstimate]) -> FloatArray:
    return np.array([estimate.positions_m for estimate in estimates])


def aggregate_runs(rows: list[dict[str, Any]], *keys: str) -> pl.DataFrame:
    """Group `rows` by `keys`, taking the mean of `_share` columns and the median of the others."""
    table = pl.DataFrame(rows, infer_schema_length=None)
    aggregations = [
        pl.mean(name) if name.endswith("_share") else pl.median(name)
        for name in table.columns
        if name not in keys
    ]
    return table.group_by(keys, maintain_order=True).agg(aggregations)
