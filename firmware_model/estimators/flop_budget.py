"""Budget checks: whether an estimator's next slice can run now, after a refill, or not at all."""

from enum import IntEnum

from firmware_model.hal import Io
from firmware_model.lang import Long
from firmware_model.lang.op_counters import REAL_OP_CLASS_COUNT
from firmware_model.port import Port
from firmware_model.site import Site


class BudgetDecision(IntEnum):
    RUN = 0
    WAIT = 1  # return `Work.AFTER_REFILL`, and check again after the refill
    FINALIZE = 2  # waiting would not help: publish the current best solution


def check_budget(io: Io, port: Port, slice_flops: Long, reserve_flops: Long = 0) -> BudgetDecision:
    """Decide whether to run a slice that costs at most `slice_flops`.

    `reserve_flops` of the epoch's budget are reserved for finalization and other pending work. The
    inputs hold their values from the start of the step, so run one slice per step.
    """
    if slice_flops > io.flop_budget or slice_flops + reserve_flops > port.epoch_flops_left:
        return BudgetDecision.FINALIZE
    return BudgetDecision.WAIT if slice_flops > io.flops_left else BudgetDecision.RUN


def get_flop_weights(site: Site) -> tuple[int, ...]:
    """Return the FLOPs of each operation class on reals, under the FLOP convention of `site`."""
    return tuple(site.options.get("flop_weights", (1,) * REAL_OP_CLASS_COUNT))
