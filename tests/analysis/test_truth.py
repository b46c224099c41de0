"""Ground-truth positions, compared with NumPy's interpolation of a reference vertex list."""

import numpy as np
import pytest

from nodesim.analysis import truth
from nodesim.report.tables import build_table
from nodesim.trace import reader, writer
from tests.analysis.synthetic_runs import (
    PS_PER_MS,
    PS_PER_S,
    T,
    U,
    create_synthetic_run,
    make_position_row,
)


def generate_path_updates():
    """Return path vertices as the engine writes them, in advance, and those never superseded."""
    rng, written_rows, final_rows = np.random.default_rng(3), [], {T: [], U: []}
    for now_ms in range(0, 1000, 10):
        node = int(rng.choice([T, U]))
        for time_ms in now_ms + np.r_[0, np.sort(rng.choice(range(1, 300), 4, replace=False))]:
            row = make_position_row(node, int(time_ms) * PS_PER_MS, *rng.uniform(0, 10, 2))
            final_rows[node] = [
                previous_row
                for previous_row in final_rows[node]
                if previous_row["time_ps"] < row["time_ps"]
            ]
            final_rows[node].append(row)
            written_rows.append(row)
    return written_rows, final_rows


@pytest.mark.parametrize("window_rows", [10**6, 40])
def test_path_update_supersedes_old_vertices_for_any_window_size(
    tmp_path, monkeypatch, window_rows
):
    written_rows, final_rows = generate_path_updates()
    exported = build_table(create_synthetic_run(tmp_path / "t", {"truth": written_rows}), "truth")
    monkeypatch.setattr(truth, "WINDOW_ROWS", window_rows)
    for module in (reader, writer):
        monkeypatch.setattr(module, "CHUNK_ROWS", 32)
    run, time_ps = (
        create_synthetic_run(tmp_path / "t", {"truth": written_rows}),
        np.arange(0, PS_PER_S, PS_PER_MS // 3),
    )
    for node, rows in final_rows.items():
        vertex_times_ps, x_um = ([row[name] for row in rows] for name in ("time_ps", "x_um"))
        actual_m = run.truth.get_positions_m(np.full(len(time_ps), node), time_ps)[:, 0]
        assert actual_m == pytest.approx(np.interp(time_ps, vertex_times_ps, x_um) / 1e6)
    assert build_table(run, "truth").equals(exported)
