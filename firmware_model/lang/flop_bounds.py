"""Declarations of FLOP bounds, which the compiler derives when it packs a node's initial state."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from enum import Enum
from typing import Any, SupportsInt


class Symbol(Enum):
    ITEM_COUNT = 0


# As a field's value: from 0 to the `item_count` that is passed to `FlopBound.compute_flops`.
ITEM_COUNT = Symbol.ITEM_COUNT

type FieldKey = tuple[type, str]
type FieldValue = int | range | Symbol
type Assumptions = dict[FieldKey, FieldValue]


@dataclass(frozen=True)
class BoundDeclaration:
    function: Callable[..., Any]
    weights: tuple[int, ...]
    cases: tuple[frozenset[tuple[FieldKey, FieldValue]], ...]


@dataclass
class FlopBound:
    """An upper bound on the FLOPs of one call, linear in a count such as the number of anchors."""

    fixed: int = 0
    per_item: int = 0

    def __post_init__(self) -> None:
        self.declaration: BoundDeclaration | None = None  # not a field, so not stored on the node

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FlopBound) and vars(self) == vars(other)

    def compute_flops(self, item_count: int) -> int:
        return self.fixed + self.per_item * item_count


def assume_fields(cls: type, /, **values: FieldValue) -> Assumptions:
    """Declare the values that a call can read from fields of any instance of the dataclass `cls`.

    For an array, the value is its length. Combine the results with `|`.
    """
    field_names = {member.name for member in fields(cls)}
    assumptions: Assumptions = {}
    for name, value in values.items():
        if name not in field_names:
            raise ValueError(f"{cls.__name__} has no field {name}")
        if isinstance(value, SupportsInt) and value % 1 == 0:
            assumptions[cls, name] = int(value)
        elif isinstance(value, range | Symbol) and value:
            assumptions[cls, name] = value
        else:
            raise ValueError(
                f"{cls.__name__}.{name}={value!r}: expected an integer, a nonempty range or "
                "ITEM_COUNT"
            )
    return assumptions


def declare_flop_bound(
    function: Callable[..., Any], weights: Sequence[int], *cases: Mapping[FieldKey, FieldValue]
) -> FlopBound:
    """Return a bound on any call of `function` that satisfies one of `cases`, for a node's state.

    `weights` has the FLOPs of each operation class on reals. The bound's fields are 0 until the
    state is packed, and stay 0 if the node's program never calls `function`.
    """
    bound = FlopBound()
    bound.declaration = BoundDeclaration(
        function, tuple(weights), tuple(frozenset(case.items()) for case in cases or ({},))
    )
    return bound
