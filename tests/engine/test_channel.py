"""Effects of the propagation channel on ranges, and of frame loss on exchanges."""

import numpy as np
import pytest

import nodesim
from nodesim.trace.tables import ReceptionStatus
from tests.engine.support import (
    NOISELESS,
    build_scenario,
    get_range_errors_m,
    get_ranges_m,
    make_node,
    make_pair,
    make_probe,
    read_table,
    run_scenario,
)

RESULTS_TRACE = {"level": "results"}


def compute_link_biases_m(result):
    ranges = read_table(result, "ranges")
    _, link_indices = np.unique(
        ranges["initiator"] * 1000 + ranges["responder"], return_inverse=True
    )
    return np.bincount(link_indices, get_range_errors_m(result)) / np.bincount(link_indices)


def run_dense_network(**channel):
    """Run 40 peers (780 links) without noise."""
    tables = {
        "world": {"size_m": [15, 15]},
        "radio": NOISELESS,
        "duration_s": 6,
        "trace": RESULTS_TRACE,
    }
    return run_scenario([{"id": "P", "count": 40}], channel=channel, **tables)


def test_configured_fraction_of_links_is_permanently_nlos():
    result = run_dense_network(blocked_share=0.3, blocked_bias_m=2)
    means_m = compute_link_biases_m(result)
    assert len(means_m) == 780
    assert means_m.min() > -0.005
    assert (means_m > 0.005).mean() == pytest.approx(0.3, abs=0.05)
    assert means_m[means_m > 0.005].mean() == pytest.approx(2, rel=0.2)
    assert result.summary["ranging"]["link_noise_m"] < 0.003


def test_link_biases_are_persistent_and_zero_mean():
    means_m = compute_link_biases_m(run_dense_network(link_bias_sigma_m=0.2))
    assert (means_m.mean(), means_m.std()) == pytest.approx((0, 0.2), abs=0.025)


def test_range_offsets_and_scale_combine():
    channel = {"range_scale": 1.01, "range_offset_m": -0.3, "node_offsets_m": {"A": 0.05}}
    result = run_scenario(
        make_pair(20, tag={"range_offset_m": 0.4}), radio=NOISELESS, channel=channel
    )
    assert get_ranges_m(result) == pytest.approx(20.2 - 0.3 + 0.05 + 0.4, abs=0.005)


def test_wall_biases_paths_that_cross_it():
    mobile_keys = {"mobility": {"kind": "path", "points_m": [[10, 10]], "speed_mps": 1}}
    wall = {"from_m": [5, 2], "to_m": [5, 3], "bias_m": 0.7}
    result = run_scenario(make_pair(tag=mobile_keys), radio=NOISELESS, channel={"walls": [wall]})
    time_s = read_table(result, "ranges")["time_ps"] * 1e-12
    is_nlos = (time_s > 4) & (time_s < 6)
    assert get_range_errors_m(result) == pytest.approx(0.7 * is_nlos, abs=0.005)


def test_wall_attenuation_blocks_link():
    channel = {"model": "path-loss", "walls": [{"from_m": [5, -1], "to_m": [5, 1], "loss_db": 11}]}
    nodes = [
        make_probe("A", 0, first_us=0, length=10),
        make_probe("behind", 10),
        make_probe("beside", 0, 10),
    ]
    assert read_table(run_scenario(nodes, channel=channel), "receptions")["node"].tolist() == [2]


def test_shadowing_blocks_half_of_links_at_max_range():
    nodes = [
        make_probe("A", 0, first_us=0, length=10),
        make_probe("edge", 31.7, keys={"count": 600}),
    ]
    result = run_scenario(nodes, channel={"model": "path-loss", "shadowing_db": 4}, duration_s=0.01)
    assert result.summary["frames"]["received"] == pytest.approx(300, abs=40)


@pytest.mark.parametrize("distance_m", [2, 28])
def test_noise_increases_with_distance(distance_m):
    tables = {"channel": {"noise_ps_per_m": 20}, "duration_s": 300, "trace": RESULTS_TRACE}
    expected_m = 0.612 * np.hypot(160, 20 * distance_m) * 299.79e-6
    assert get_ranges_m(run_scenario(make_pair(distance_m), **tables)).std() == pytest.approx(
        expected_m, rel=0.05
    )


@pytest.mark.parametrize("size_m", [0.5, 4, 25])
def test_outliers_have_configured_rate_and_size(size_m):
    channel = {"outlier_share": 0.02, "outlier_m": size_m}
    tables = {"radio": NOISELESS, "ranging": {"protocol": "ss-twr-cfo"}, "duration_s": 2000}
    errors_m = get_range_errors_m(
        run_scenario(make_pair(), channel=channel, trace=RESULTS_TRACE, **tables)
    )
    # An outlier affects either of two timestamps, each with weight 1/2.
    assert errors_m.mean() == pytest.approx(0.02 * size_m, rel=0.15)
    assert (errors_m > 0.005).mean() == pytest.approx(0.04, abs=0.005)


def test_captured_response_shifts_range():
    nodes = [
        make_probe("A", 0, first_us=0, length=10, destination=1, offset_sign=1),
        make_probe("B", 3, sends_replies=True),
        make_probe("C", -20, first_us=1000, length=10, destination=0),
    ]
    channel = {"model": "path-loss", "capture_shift_ps": 500}
    result = run_scenario(nodes, radio=NOISELESS, channel=channel, duration_s=0.1)
    assert get_range_errors_m(result) == pytest.approx([0.075], abs=0.005)


def test_30_percent_loss_leaves_one_third_of_ranges_all_accurate():
    result = run_scenario(
        make_pair(), radio={"loss": 0.3, **NOISELESS}, ranging={"period_ms": 5}, duration_s=505
    )
    poll_count = (read_table(result, "frames")["frame_type"] == 0x21).sum()
    assert poll_count > 100_000
    assert len(get_ranges_m(result)) / poll_count == pytest.approx(0.343, abs=0.01)
    assert np.abs(get_range_errors_m(result)).max() < 0.005


@pytest.mark.parametrize("protocol", ["ds-twr", "ss-twr-cfo", "broadcast"])
def test_duplicate_frames_corrupt_no_range(protocol):
    tables = {
        "radio": {"loss": 0.3, **NOISELESS},
        "ranging": {"protocol": protocol, "period_ms": 10},
    }
    simulation = nodesim.Simulation(build_scenario(make_pair(), duration_s=12, **tables))
    rng = np.random.default_rng(3)

    def replay_frames(name):
        """Replay received frames after delays up to the wraparound of 8-bit sequence numbers."""
        while True:
            frame = yield simulation.node(name).reception()
            if frame.sender is not None and frame.frame_type <= 0x24:
                simulation.env.process(
                    inject_after_delay(frame.data, rng.choice([0.004, 0.03, 2.56]))
                )

    def inject_after_delay(data, delay_s):
        yield simulation.wait(delay_s + rng.uniform(0, 0.003))
        simulation.inject(data, (5, 5))

    for name in "AT":
        simulation.env.process(replay_frames(name))
    result = simulation.run()
    assert (read_table(result, "frames")["node"] < 0).sum() > 500
    assert len(get_ranges_m(result)) > 150
    assert np.abs(get_range_errors_m(result)).max() < 0.005


def test_every_frame_has_reception_status_at_each_destination():
    nodes = [{"id": "P", "count": 12, "mobility": {"kind": "waypoint", "speed_mps": 8}}]
    tables = {"mac": {"kind": "aloha"}, "radio": {"loss": 0.1, "range_m": 15}}
    events = [{"kind": "fail", "nodes": ["P3"], "at_s": 2}]
    result = run_scenario(nodes, events=events, duration_s=4, localization={"host": "P1"}, **tables)
    frames, receptions = read_table(result, "frames"), read_table(result, "receptions")
    is_complete = frames["end_ps"] < 3.999e12
    statuses_per_frame = np.bincount(receptions["frame"], minlength=len(is_complete))
    assert set(statuses_per_frame[is_complete & (frames["destination"] != 0xFFFF)]) == {1}
    counts = np.bincount(receptions["fate"], minlength=len(ReceptionStatus))
    causes = ("collision", "half_duplex", "random_loss", "out_of_range", "powered_off")
    for cause in causes:
        assert result.summary["frames"]["lost"][cause] == counts[ReceptionStatus[cause.upper()]] > 0


@pytest.mark.parametrize("protocol", ["ds-twr", "broadcast"])
@pytest.mark.parametrize("count", [4, 5, 8, 16, 32])
def test_any_anchor_count_yields_ranges(protocol, count):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    anchors = [
        make_node(f"A{i}", "anchor", 9 * np.cos(a), 9 * np.sin(a)) for i, a in enumerate(angles)
    ]
    tags = [make_node(f"T{i}", "tag", i / 10) for i in range(20)]
    result = run_scenario(
        anchors + tags, ranging={"protocol": protocol}, radio=NOISELESS, duration_s=8
    )
    assert result.summary["ranging"]["links"] == 20 * count
    assert read_table(result, "frames")["length"].max() <= 125
    assert np.abs(get_range_errors_m(result)).max() < 0.005


@pytest.mark.parametrize(("tag_count", "rate_hz"), [(13, 10), (14, 130 / 14), (26, 5)])
def test_broadcast_frame_holds_13_neighbours_and_more_are_round_robin(tag_count, rate_hz):
    nodes = [make_node("A", "anchor", 0), make_node("T", "tag", 5, count=tag_count)]
    ranging = run_scenario(nodes, ranging={"protocol": "broadcast"}, duration_s=60).summary[
        "ranging"
    ]
    assert ranging["link_rate_worst_hz"] == pytest.approx(rate_hz, rel=0.02)
