"""Results as Python objects, and user-defined SimPy processes."""

import gc

import polars as pl
import pytest

import nodesim
from nodesim.report.tables import TABLE_BUILDERS
from nodesim.trace import TABLES
from tests.interface.support import SCENARIO_FILE


def test_every_table_is_dataframe_with_node_ids(reference_run):
    tables = {name: reference_run.table(name) for name in (*TABLE_BUILDERS, *TABLES)}
    assert set(tables["receptions"]["node"]) == set(tables["nodes"]["id"])
    assert set(tables["tampering"]["frame_type"]) == {"response"}
    with pytest.raises(nodesim.InputError, match="Choose from ranges"):
        reference_run.table("rangez")


def test_temporary_run_directory_is_deleted_unless_saved():
    result = nodesim.run(SCENARIO_FILE)
    directory, digest, saved = result.directory, result.summary["trace_hash"], result.save("kept")
    run = result.run
    del result
    gc.collect()
    assert len(run.totals["node"]) == 8
    del run
    gc.collect()
    assert (directory.exists(), saved.summary["trace_hash"]) == (False, digest)


def test_observer_process_receives_every_frame_without_changing_trace(reference_run):
    simulation, rx_timestamps = nodesim.Simulation(SCENARIO_FILE), []

    def record_receptions():
        while True:
            rx_timestamps.append((yield simulation.node("T1").reception()).rx_stamp)

    simulation.env.process(record_receptions())
    assert simulation.run().summary["trace_hash"] == reference_run.summary["trace_hash"]
    assert (
        rx_timestamps
        == reference_run.table("receptions")
        .filter(node="T1", fate="received")["rx_stamp"]
        .to_list()
    )


def test_moved_node_is_scored_at_new_position():
    simulation = nodesim.Simulation(SCENARIO_FILE)

    def move_node():
        yield simulation.wait(1)
        simulation.node("T1").move_to([3, 4])

    simulation.env.process(move_node())
    result, after_move = simulation.run(), (pl.col("id") == "T1") & (pl.col("time_s") > 1.5)
    assert result.truth.filter(after_move).select("x_m", "y_m").unique().rows() == [(3, 4)]
    assert result.table("errors").filter(after_move)["error_m"].median() < 0.1
