"""Estimator functions, as a user would write them."""

import numpy as np
from scipy.optimize import least_squares

import nodesim

call_count = 0


def solve(epoch):
    fixes = {}
    for tag_id in sorted({each.initiator for each in epoch.ranges}):
        ranges = [each for each in epoch.ranges if each.initiator == tag_id]
        anchors_m = np.array([epoch.anchors_m[each.responder] for each in ranges])
        ranges_m = np.array([each.range_m for each in ranges])
        if len(ranges) >= 3:
            fixes[tag_id] = least_squares(
                compute_residuals_m, anchors_m.mean(axis=0), args=(anchors_m, ranges_m)
            ).x
    return fixes


def compute_residuals_m(position_m, anchors_m, ranges_m):
    return np.linalg.norm(anchors_m - position_m, axis=1) - ranges_m


def count_calls(epoch, y_m=0.0):
    global call_count
    call_count += 1
    return {"T1": nodesim.Fix((call_count, y_m), attack_probabilities={"A2": 0.75})}


def divide_by_zero(epoch):
    return {"T1": (1 / 0, 0)}


def return_nan(epoch):
    return {"T1": (np.nan, 0)}
