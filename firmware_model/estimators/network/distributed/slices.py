"""The slices of a distributed iteration."""

from enum import IntEnum


class SliceKind(IntEnum):
    """The slices of an iteration, in order."""

    PLAN = 0
    START_FIT = 1
    START_ITERATION = 2
    REFRESH_TERMS = 3
    SOLVE_CUT = 4
    PLACE_NODE = 5
    ALIGN = 6
    RELAX = 7
    FINISH_FIT = 8
    SUM_CUT = 9
    CHECK_INTEGRITY = 10
    PUBLISH = 11
    WRITE_MESSAGE = 12
    NONE = 13


def is_optional(slice_kind: int) -> bool:
    """Return whether a slice runs only on the budget that the fit leaves."""
    return slice_kind in (
        SliceKind.REFRESH_TERMS,
        SliceKind.SOLVE_CUT,
        SliceKind.SUM_CUT,
        SliceKind.CHECK_INTEGRITY,
    )
