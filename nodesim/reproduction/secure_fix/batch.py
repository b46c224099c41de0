"""Batched cold-start fixes from a compiled firmware solver."""

from typing import Any

import numpy as np

from firmware_model.compiler import Block, Options, Program, translate_program
from firmware_model.estimators.fix import robust, vmp
from firmware_model.estimators.fix.settings import FixSettings
from firmware_model.estimators.fix.solver import Solver
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT
from firmware_model.site import Role, Site
from nodesim.analysis.fix_reference.trials import (
    CARRIER_HZ,
    INDOOR_CONFIG,
    OFFSET_SIGMA_HZ,
    FixEstimates,
    FloatArray,
    Observations,
    TrialConfig,
)
from nodesim.reproduction.secure_fix.batch_kernel import SOLUTION_WORDS, Batch, solve_batch


def create_site(
    name: str, setting: TrialConfig, round_s: float = 0.1, has_attack_priors: bool = True
) -> Site:
    """Return a site whose anchors report their positions. `vmp` gets the paper's attack priors."""
    options: dict[str, object] = {"attack_rate": setting.prior_attack_rate}
    if has_attack_priors and name != "robust" and setting != INDOOR_CONFIG:
        options["attack_mean_m"] = setting.attack_mean_m
        options["attack_sigma_m"] = setting.attack_variance_m2**0.5
    if name == "vmp-paper":
        options["variant"] = "paper"
    else:
        options["offset_sigma_hz"] = OFFSET_SIGMA_HZ
    return Site(
        roles=(Role.ANCHOR,) * setting.anchors + (Role.TAG,),
        anchors_m={},
        dimensions=2,
        lower_m=(0.0, 0.0, 0.0),
        upper_m=(*setting.size_m, 0.0),
        round_s=round_s,
        max_neighbours=setting.anchors,
        range_sigma_m=setting.range_sigma_m,
        carrier_hz=CARRIER_HZ,
        anchor_sigma_m=setting.anchor_sigma_m,
        anchor_velocity_sigma_mps=setting.anchor_sigma_mps,
        doppler_sigma_hz=setting.doppler_sigma_hz,
        options=options,
    )


def create_solver(name: str, setting: TrialConfig, has_attack_priors: bool = True) -> Solver:
    settings = FixSettings(create_site(name, setting, has_attack_priors=has_attack_priors))
    solver = robust.create_solver(settings) if name == "robust" else vmp.create_solver(settings)
    solver.problem.measurement_count = setting.anchors
    solver.problem.has_rates = settings.uses_doppler
    solver.problem.prior_sigma_m = setting.prior_sigma_m
    return solver


def prepare_batch(
    solver: Solver, observed: Observations, number_format: str = "f64"
) -> tuple[Program, Block, Batch]:
    columns = (
        *(observed.anchors_m, observed.anchors_mps, observed.ranges_m, observed.rates_mps),
        *(
            observed.prior_m,
            np.zeros((len(observed), SOLUTION_WORDS + solver.problem.measurement_count)),
        ),
    )
    tables: list[Any] = [np.rint(column * 1e6).astype(np.int64).ravel() for column in columns]
    arguments = Batch(*tables), solver
    program = translate_program(
        solve_batch, arguments, Options(number_format=number_format, host=True)
    )
    return program, program.create_block(*arguments), arguments[0]


def solve_trials(
    name: str, setting: TrialConfig, observed: Observations, number_format: str = "f64"
) -> FixEstimates:
    program, block, batch = prepare_batch(create_solver(name, setting), observed, number_format)
    program.run_block(block)
    solutions = np.reshape(batch.solutions, (len(observed), -1)) / 1e6
    return FixEstimates(
        position_m=solutions[:, :2],
        velocity_mps=None if setting.doppler_sigma_hz is None else solutions[:, 2:4],
        covariance_m2=compute_covariance_m2(solutions[:, 4:6], solutions[:, 6]),
        attack_probabilities=solutions[:, SOLUTION_WORDS:],
        flops=sum(block.op_counters.counts[:REAL_OP_CLASS_COUNT]) / len(observed),
        saturations=block.op_counters.saturations,
    )


def compute_covariance_m2(sigmas_m: FloatArray, correlations: FloatArray) -> FloatArray:
    correlations = np.clip(correlations, -0.999999, 0.999999)
    correlation_matrices = np.eye(2) + correlations[:, None, None] * (1 - np.eye(2))
    return np.asarray(correlation_matrices * sigmas_m[:, :, None] * sigmas_m[:, None, :])
