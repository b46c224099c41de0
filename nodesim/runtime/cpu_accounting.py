"""Accounts for a step's processor time and its FLOPs against the budget."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated

from firmware_model.lang import Long, Longs, Size
from firmware_model.lang.op_counters import OP_CLASS_COUNT, REAL_OP_CLASS_COUNT, OpCounters
from firmware_model.units import NEVER_PS


class OverrunPolicy(IntEnum):
    DEFER = 0
    DROP = 1
    FAIL = 2


@dataclass
class CpuCosts:
    op_ps: Annotated[Longs, Size(OP_CLASS_COUNT)]
    flop_weights: Annotated[Longs, Size(REAL_OP_CLASS_COUNT)]
    entry_ps: Long
    flop_budget: Long
    overrun: OverrunPolicy
    preemptive: bool


@dataclass
class CpuAccount:
    """A node's processor time and FLOPs."""

    counted_ps: Long  # totals from the operation counters after the last step
    counted_flops: Long
    free_ps: Long  # when the last handler ends
    period_ps: Long
    period_end_ps: Long
    executed_flops: Long  # in this period
    charged_flops: Long  # `executed_flops` plus debt
    max_flops_per_period: Long
    overruns: Long
    steps: Long
    busy_ps: Long


def advance_period(account: CpuAccount, costs: CpuCosts, time_ps: Long) -> None:
    """Advance `account` to the budget period that contains `time_ps`, reducing its FLOP debt."""
    if time_ps < account.period_end_ps:
        return
    period_count = (time_ps - account.period_end_ps) // account.period_ps + 1
    account.period_end_ps += period_count * account.period_ps
    account.executed_flops = 0
    if (
        costs.flop_budget > account.charged_flops // period_count
        or costs.overrun != OverrunPolicy.DEFER
    ):
        account.charged_flops = 0
    else:
        account.charged_flops -= period_count * costs.flop_budget


def get_flops_left(account: CpuAccount, costs: CpuCosts) -> Long:
    return max(costs.flop_budget - account.charged_flops, Long(0))


def measure_step(
    account: CpuAccount, costs: CpuCosts, op_counters: OpCounters
) -> tuple[Long, Long]:
    """Return the duration and the FLOPs of the step that has just advanced `op_counters`."""
    counts = op_counters.counts
    total_ps, total_flops = Long(0), Long(0)
    for op in range(OP_CLASS_COUNT):
        total_ps += counts[op] * costs.op_ps[op]
    for op in range(REAL_OP_CLASS_COUNT):
        total_flops += counts[op] * costs.flop_weights[op]
    duration_ps = total_ps - account.counted_ps + costs.entry_ps
    flops = total_flops - account.counted_flops
    account.counted_ps = total_ps
    account.counted_flops = total_flops
    account.steps += 1
    account.busy_ps += duration_ps
    return duration_ps, flops


def charge_flops(account: CpuAccount, costs: CpuCosts, flops: Long) -> Long:
    """Charge `flops` to `account`. Return 0 if within budget, else when the budget covers them."""
    if flops == 0:
        return 0
    account.executed_flops += flops
    account.charged_flops += flops
    account.max_flops_per_period = max(account.max_flops_per_period, account.executed_flops)
    debt_flops = account.charged_flops - costs.flop_budget
    if debt_flops <= 0:
        return 0
    account.overruns += 1
    if costs.overrun != OverrunPolicy.DEFER or costs.flop_budget == 0:
        return NEVER_PS
    extra_periods = (debt_flops - 1) // costs.flop_budget
    if extra_periods >= (NEVER_PS - account.period_end_ps) // account.period_ps // 2:
        return NEVER_PS
    return account.period_end_ps + extra_periods * account.period_ps
