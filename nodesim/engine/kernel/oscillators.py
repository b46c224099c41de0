"""Converts between true time and a node's ticks. One oscillator drives counter and carrier."""

from firmware_model.hal import TICK_MASK
from firmware_model.lang import Long
from firmware_model.lang.host import floor_to_long
from firmware_model.units import TICKS_PER_PS
from nodesim.engine.kernel.rng import draw_bits, to_normal
from nodesim.engine.kernel.state import KernelState
from nodesim.engine.kernel.state.nodes import Oscillator

HALF_WRAP_TICKS = (TICK_MASK + 1) // 2


def get_frequency_error(oscillator: Oscillator, time_ps: Long) -> float:
    return oscillator.frequency_error + oscillator.slope_per_ps * float(
        time_ps - oscillator.base_ps
    )


def compute_ticks_since_base(oscillator: Oscillator, elapsed_ps: float) -> float:
    mean_error = oscillator.frequency_error + 0.5 * oscillator.slope_per_ps * elapsed_ps
    return oscillator.base_fraction + elapsed_ps * TICKS_PER_PS * (1.0 + mean_error)


def time_to_ticks(oscillator: Oscillator, time_ps: Long) -> Long:
    return oscillator.base_ticks + floor_to_long(
        compute_ticks_since_base(oscillator, float(time_ps - oscillator.base_ps))
    )


def ticks_to_time(oscillator: Oscillator, ticks: Long, extra_ticks: float) -> Long:
    """Return the first picosecond at which the counter has reached `ticks + extra_ticks`."""
    target_ticks = float(ticks - oscillator.base_ticks) + extra_ticks - oscillator.base_fraction
    elapsed_ps = target_ticks / (TICKS_PER_PS * (1.0 + oscillator.frequency_error))
    elapsed_ps -= 0.5 * oscillator.slope_per_ps * elapsed_ps * elapsed_ps
    return oscillator.base_ps + floor_to_long(elapsed_ps) + 1


def unwrap_ticks(wrapped_ticks: Long, reference_ticks: Long) -> Long:
    offset = (wrapped_ticks - reference_ticks + HALF_WRAP_TICKS) & TICK_MASK
    return reference_ticks + offset - HALF_WRAP_TICKS


def rebase_oscillator(oscillator: Oscillator, time_ps: Long) -> None:
    """Move the base to `time_ps`, keeping the floating-point part small and so its precision
    constant.
    """
    ticks = compute_ticks_since_base(oscillator, float(time_ps - oscillator.base_ps))
    oscillator.frequency_error = get_frequency_error(oscillator, time_ps)
    oscillator.base_ticks += floor_to_long(ticks)
    oscillator.base_fraction = ticks - float(floor_to_long(ticks))
    oscillator.base_ps = time_ps


def advance_oscillator(state: KernelState, oscillator: Oscillator) -> None:
    """Advance `oscillator` to the current segment. Segments lie on a fixed time grid."""
    physics = state.physics
    while oscillator.segment_end_ps <= state.now_ps:
        start_ps = oscillator.segment_end_ps
        rebase_oscillator(oscillator, start_ps)
        oscillator.segment_end_ps += physics.segment_ps
        wander = physics.wander_per_segment * to_normal(state, draw_bits(oscillator.key, start_ps))
        oscillator.slope_per_ps = wander / float(physics.segment_ps)
        if start_ps < physics.warm_up_end_ps:
            oscillator.slope_per_ps += oscillator.warm_up_per_ps
