"""Generator of valid scenarios that mix typical and extreme settings."""

import numpy as np

OVERRIDE_CHOICES = {
    "radio.profile": ["dw3000", "dw1000", "narrowband", "ideal"],
    "radio.range_m": [1e-3, 3, 15, 100, 1e5],
    "radio.loss": [0.2, 0.9, 1],
    "radio.timestamp_noise_ps": [0, 1e6],
    "radio.cfo_noise_ppm": [0, 50],
    "radio.data_rate_kbps": [110, 850],
    "radio.preamble_symbols": [8, 4096],
    "radio.max_frame_bytes": [64, 1023],
    "radio.stamp_bits": [32],
    "radio.send_granularity_ticks": [1, 64],
    "radio.configured_antenna_delay_ticks": [0, 65_535],
    "radio.antenna_delay_error_ticks": [1000],
    "radio.turnaround_us": [2, 10_000],
    "radio.reports_doppler": [True],
    "radio.senses_carrier": [True],
    "radio.tx_power_dbm": [-60, 40],
    "radio.sensitivity_dbm": [-150, -20],
    "radio.wake_up_us": [0, 1e5],
    "channel.model": ["path-loss"],
    "channel.path_loss_exponent": [1.5, 6],
    "channel.shadowing_db": [20],
    "channel.noise_ps_per_m": [1000],
    "channel.blocked_share": [0.3, 1],
    "channel.outlier_share": [0.1, 1],
    "channel.outlier_m": [1e4],
    "channel.range_offset_m": [-100, 100],
    "channel.walls": [[{"from_m": [3, 3], "to_m": [3, 3]}, {"from_m": [5, 0], "to_m": [5, 99]}]],
    "clock.tolerance_ppm": [0, 500],
    "clock.wander_ppm": [1],
    "clock.warm_up_ppm": [100],
    "clock.warm_up_s": [0.1],
    "ranging.protocol": ["ss-twr", "ss-twr-cfo", "sds-twr", "broadcast"],
    "ranging.period_ms": [1, 20, 3_600_000],
    "ranging.reply_delay_us": [10, 300, 2e6],
    "ranging.final_delay_us": [10, 60_000],
    "ranging.max_partners": [1, 1000],
    "mac.kind": ["aloha", "aloha", "csma"],
    "mac.guard_us": [0, 1e5],
    "mac.retries": [0, 100],
    "mac.report_slots": [1, 1000],
    "mac.max_neighbours": [1, 3, 5000],
    "mac.queue_records": [1],
    "localization.host": ["N0", "N11"],
    "localization.on_tags": [True],
    "localization.return_results": [True],
    "localization.range_sigma_m": [1e-9, 1000],
    "localization.height_m": [1, -1e8],
    "cpu.mcu": ["m0plus", "m7"],
    "cpu.clock_mhz": [0.01, 1, 10_000],
    "cpu.flop_budget": [0, 1, 300, 5000, 10**15],
    "cpu.flop_convention": ["paper"],
    "cpu.overrun": ["drop", "fail"],
    "cpu.scheduling": ["loop"],
    "duration_s": [1e-13, 1e-3, 0.15, 12],
    "events": [
        [{"kind": kind, "nodes": ["N0", "N1"], "at_s": at_s}]
        for kind in ("fail", "reboot", "join")
        for at_s in (0, 0.5, 1e6)
    ],
}


def generate_scenario(seed, estimators):
    """Return the tables of a random scenario, and overrides for it."""
    rng = np.random.default_rng(seed)

    def choose_value(choices):
        return choices[rng.integers(len(choices))]

    dimensions = choose_value([2, 2, 3])
    size_m = [choose_value([20, 20, 20, 60, 1e-3, 1e5]) for _ in range(dimensions)]
    mobility_models = [
        {"kind": "static"},
        {"kind": "static"},
        {"kind": "waypoint", "speed_mps": choose_value([0, 1e-9, 2, 1000])},
        {"kind": "random-walk", "speed_mps": choose_value([2, 1000])},
        {"kind": "constant", "velocity_mps": [choose_value([0, 3, -1000])] * dimensions},
        {
            "kind": "path",
            "points_m": [[1] * dimensions, [choose_value([1, 9, 1e8])] * dimensions],
            "loop": True,
        },
    ]
    nodes = []
    for index in range(rng.integers(1, 5)):
        role = choose_value(["anchor", "anchor", "tag", "peer", "relay"])
        group = {"id": f"N{index}", "role": role, "mobility": choose_value(mobility_models)}
        if index:
            group["count"] = choose_value([0, 1, 3, 5, 9])
        if rng.random() < 0.15:
            group["position_m"] = [choose_value([0, 5])] * dimensions
        if rng.random() < 0.1:
            group |= choose_value([{"sleep": True}, {"position_error_m": 1000}, {"battery_mah": 1}])
        nodes.append(group)
    overrides = {
        key: choose_value(values) for key, values in OVERRIDE_CHOICES.items() if rng.random() < 0.09
    }
    tables = {
        "nodes": nodes,
        "world": {"size_m": size_m},
        "duration_s": 1.5,
        "seed": seed,
        "localization": {"estimator": choose_value(estimators)},
    }
    return tables, overrides
