"""Held-out firmware kernels for validating the cost model."""

import random
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from firmware_model.lang import Bytes, Ints, Long, Mat, Size, Vec, dot, exp, hypot, log, norm, sqrt

NODE_COUNT = 16


@dataclass
class PistState:
    """Same memory layout as the struct in `pist_direct.c`."""

    count: int
    squared_ranges: Annotated[Mat, Size(NODE_COUNT), Size(NODE_COUNT)]
    basis: Annotated[Mat, Size(2), Size(NODE_COUNT)]
    image: Annotated[Mat, Size(2), Size(NODE_COUNT)]
    positions: Annotated[Mat, Size(2), Size(NODE_COUNT)]


def run_pist_step(state: PistState) -> None:
    """Run one power iteration on the double-centred squared ranges, and update the positions."""
    count = state.count
    for axis in range(2):
        column, image = state.basis[axis], state.image[axis]
        mean = 0.0
        for i in range(count):
            row = state.squared_ranges[i]
            total = 0.0
            for j in range(count):
                total += row[j] * column[j]
            image[i] = total
            mean += total
        mean /= count
        for i in range(count):
            image[i] = (mean - image[i]) * 0.5
    for axis in range(2):
        column, image = state.basis[axis], state.image[axis]
        if axis == 1:
            projection = dot(image, state.basis[0], count)
            for i in range(count):
                image[i] -= projection * state.basis[0][i]
        eigenvalue = norm(image, count)
        inverse, root = 1.0 / eigenvalue, sqrt(eigenvalue)
        for i in range(count):
            column[i] = image[i] * inverse
            state.positions[axis][i] = column[i] * root


def create_pist_state():
    points = np.random.default_rng(1).uniform(0, [3, 2], (NODE_COUNT, 2))
    squared_ranges = ((points[:, None] - points) ** 2).sum(axis=2)
    basis = np.linalg.qr(points - points.mean(axis=0))[0].T
    return PistState(
        NODE_COUNT, squared_ranges.tolist(), basis.tolist(), *np.zeros((2, 2, NODE_COUNT)).tolist()
    )


@dataclass
class Workspace:
    matrix: Mat
    factor: Mat
    values: Vec
    weights: Vec
    keys: Ints
    frame: Bytes
    total: Long


def factorize_cholesky(state: Workspace) -> None:
    for i in range(len(state.matrix)):
        for j in range(i + 1):
            remainder = state.matrix[i][j]
            for k in range(j):
                remainder -= state.factor[i][k] * state.factor[j][k]
            state.factor[i][j] = sqrt(remainder) if i == j else remainder / state.factor[j][j]


def compute_mixture_weights(state: Workspace) -> None:
    for i in range(1, len(state.values)):
        residual = hypot(state.values[i], state.values[i - 1]) - 1.5
        inlier_likelihood = exp(-0.5 * residual * residual)
        state.weights[i] = (
            log(inlier_likelihood + 0.05) * inlier_likelihood / (inlier_likelihood + 0.05)
        )


def compute_checksum(state: Workspace) -> None:
    crc = 0
    for i in range(len(state.frame)):
        crc ^= state.frame[i]
        for _ in range(8):
            crc = (crc >> 1) ^ 0x8408 if crc & 1 else crc >> 1
    state.total = crc


def sort_by_insertion(state: Workspace) -> None:
    for i in range(1, len(state.keys)):
        key, index = state.keys[i], i
        while index > 0 and state.keys[index - 1] > key:
            state.keys[index] = state.keys[index - 1]
            index -= 1
        state.keys[index] = key


def sum_flight_times(state: Workspace) -> None:
    for i in range(3, len(state.keys)):
        first, second = (
            Long(state.keys[i]) * state.keys[i - 1],
            Long(state.keys[i - 2]) * state.keys[i - 3],
        )
        state.total += (first - second) // (
            Long(state.keys[i]) + state.keys[i - 1] + state.keys[i - 2]
        )


def run_kalman_filter(state: Workspace) -> None:
    position, speed, p00, p01, p11 = 0.0, 0.0, 1.0, 0.0, 1.0
    for i in range(len(state.values)):
        position += 0.1 * speed
        p00 += 0.1 * (2.0 * p01 + 0.1 * p11)
        p01 += 0.1 * p11
        p11 += 0.05
        innovation_variance, innovation = p00 + 0.04, state.values[i] - position
        position_gain, speed_gain = p00 / innovation_variance, p01 / innovation_variance
        position += position_gain * innovation
        speed += speed_gain * innovation
        p11 -= speed_gain * p01
        p01 -= position_gain * p01
        p00 -= position_gain * p00
        state.weights[i] = position


def run_gradient_descent(state: Workspace) -> None:
    x, y = 0.5, 0.25
    for _ in range(5):
        gradient_x, gradient_y = 0.0, 0.0
        for row in state.matrix:
            distance = hypot(x - row[0], y - row[1])
            residual = (distance - abs(row[2])) / distance
            gradient_x += residual * (x - row[0])
            gradient_y += residual * (y - row[1])
        x -= 0.1 * gradient_x
        y -= 0.1 * gradient_y
    state.weights[0], state.weights[1] = x, y


def pack_keys(state: Workspace) -> None:
    offset = 0
    for key in state.keys:
        if key & 3 == 0:
            continue
        if offset + 3 > len(state.frame):
            break
        for shift in range(3):
            state.frame[offset] = key >> 8 * shift & 255
            offset += 1


def create_workspace():
    rng = random.Random(2)
    root = np.random.default_rng(2).normal(size=(8, 8))
    return Workspace(
        matrix=(root @ root.T + np.eye(8)).tolist(),
        factor=np.zeros((8, 8)).tolist(),
        values=[rng.uniform(-2, 2) for _ in range(30)],
        weights=[0.0] * 30,
        keys=[rng.getrandbits(26) for _ in range(40)],
        frame=bytearray(rng.randbytes(60)),
        total=0,
    )


@dataclass
class KernelSuite:
    kernel_index: int
    pist: PistState
    workspace: Workspace


KERNEL_NAMES = [
    *("pist_step", "cholesky", "mixture_weights", "checksum", "flight_times"),
    *("kalman_filter", "gradient_descent", "pack_keys", "insertion_sort"),
]


def run_next_kernel(state: KernelSuite) -> None:
    if state.kernel_index == 0:
        run_pist_step(state.pist)
    elif state.kernel_index == 1:
        factorize_cholesky(state.workspace)
    elif state.kernel_index == 2:
        compute_mixture_weights(state.workspace)
    elif state.kernel_index == 3:
        compute_checksum(state.workspace)
    elif state.kernel_index == 4:
        sum_flight_times(state.workspace)
    elif state.kernel_index == 5:
        run_kalman_filter(state.workspace)
    elif state.kernel_index == 6:
        run_gradient_descent(state.workspace)
    elif state.kernel_index == 7:
        pack_keys(state.workspace)
    else:
        sort_by_insertion(state.workspace)
    state.kernel_index += 1
