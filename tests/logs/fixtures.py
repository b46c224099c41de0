"""Synthetic logs, generated with NumPy only, and a reference least-squares solver."""

from dataclasses import dataclass, field

import numpy as np

import nodesim

ANCHORS_M = {"A1": (0, 0), "A2": (12, 0), "A3": (12, 9), "A4": (0, 9), "A5": (6, -1), "A6": (5, 10)}


def compute_circle_positions(time_s, centre_m=(6, 4.5), radius_m=3.0, speed_mps=1.0):
    angle = np.asarray(time_s) * speed_mps / radius_m
    unit_vectors = np.zeros((len(angle), len(centre_m)))
    unit_vectors[:, 0], unit_vectors[:, 1] = np.cos(angle), np.sin(angle)
    return np.array(centre_m) + radius_m * unit_vectors


def create_static_path(*position_m):
    return lambda time_s: np.tile(np.array(position_m, float), (len(time_s), 1))


@dataclass
class SyntheticLog:
    """Log columns that a test may modify before writing them."""

    anchors_m: dict
    paths: dict  # keyed by tag: a function from times to positions
    time_s: np.ndarray
    tag: np.ndarray
    anchor: np.ndarray
    range_m: np.ndarray
    rng: np.random.Generator = field(repr=False)

    def keep_rows(self, rows):
        for name in ("time_s", "tag", "anchor", "range_m"):
            setattr(self, name, getattr(self, name)[rows])

    def write_files(self, directory):
        """Write the CSV files to `directory` and return their paths, keyed by role."""
        axes = ["x_m", "y_m", "z_m"][: len(next(iter(self.anchors_m.values())))]
        truth_s = np.arange(self.time_s.min() - 0.02, self.time_s.max() + 0.04, 0.02)
        tables = {
            "ranges": [
                ("time_s", "from", "to", "range_m"),
                *zip(self.time_s, self.tag, self.anchor, self.range_m.round(3), strict=True),
            ],
            "anchors": [
                ("id", *axes),
                *((name, *position_m) for name, position_m in self.anchors_m.items()),
            ],
            "truth": [
                ("time_s", "id", *axes),
                *(
                    (round(time, 4), tag, *position_m)
                    for tag, path in self.paths.items()
                    for time, position_m in zip(truth_s, path(truth_s).round(5), strict=True)
                ),
            ],
        }
        directory.mkdir(parents=True, exist_ok=True)
        for role, rows in tables.items():
            (directory / f"{role}.csv").write_text(
                "".join(f"{','.join(map(str, row))}\n" for row in rows)
            )
        return {role: directory / f"{role}.csv" for role in tables}

    def run_replay(self, directory, **options):
        return nodesim.replay(**self.write_files(directory), **options)


def create_log(anchors_m=ANCHORS_M, paths=None, *, duration_s=30, rate_hz=10, noise_m=0.05, seed=1):
    """Create a log in which each round measures the links sequentially, within 60 ms."""
    paths = paths or {"T": compute_circle_positions}
    rng = np.random.default_rng(seed)
    links = [(tag, anchor) for tag in paths for anchor in anchors_m]
    step_s = min(0.06, 0.6 / rate_hz) / len(links)
    rounds_s = np.arange(0, duration_s, 1 / rate_hz)
    time_s = (rounds_s[:, None] + step_s * np.arange(len(links))).round(6)
    true_m = np.column_stack(
        [
            np.linalg.norm(paths[tag](time_s[:, index]) - anchors_m[anchor], axis=1)
            for index, (tag, anchor) in enumerate(links)
        ]
    )
    tag, anchor = np.tile(np.array(links).T, len(rounds_s))
    range_m = true_m.ravel() + noise_m * rng.standard_normal(true_m.size)
    return SyntheticLog(dict(anchors_m), paths, time_s.ravel(), tag, anchor, range_m, rng)


def get_errors_m(result, start_s=-np.inf, end_s=np.inf):
    errors = result.table("errors")
    return errors.filter(errors["time_s"].is_between(start_s, end_s))["error_m"].to_numpy()


def compute_rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def compute_baseline_rmse_m(log, axes=2):
    """Return the horizontal RMSE of per-round Gauss-Newton fixes, initialized at ground truth.

    `log` must contain only complete rounds of tag T.
    """
    anchors_m = np.array(list(log.anchors_m.values()), float)
    range_m = log.range_m.reshape(-1, len(anchors_m))
    true_m = log.paths["T"](log.time_s.reshape(range_m.shape).mean(axis=1))
    fixes_m = true_m.copy()
    for _ in range(10):
        offsets_m = fixes_m[:, None] - anchors_m
        distance_m = np.linalg.norm(offsets_m, axis=2)
        jacobians = (offsets_m / distance_m[..., None])[..., :axes]
        fixes_m[:, :axes] += np.einsum(
            "eia,ea->ei", np.linalg.pinv(jacobians), range_m - distance_m
        )
    return compute_rms(np.linalg.norm((fixes_m - true_m)[:, :2], axis=1))
