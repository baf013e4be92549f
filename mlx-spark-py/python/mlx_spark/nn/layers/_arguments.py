"""Checks and conversions of the arguments that several layers share."""

import operator
from collections.abc import Sequence

Sizes = int | Sequence[int]


def per_axis(layer: object, name: str, value: Sizes, axes: int) -> tuple[int, ...]:
    """One size for each of ``axes`` axes, from a single size or a sequence of them."""
    if not isinstance(value, Sequence):
        return (operator.index(value),) * axes
    if len(value) != axes:
        raise ValueError(
            f"[{type(layer).__name__}] {name} must be an integer or {axes} of them, not {value}"
        )
    return tuple(value)


def positive(layer: object, name: str, value: float) -> float:
    """``value``, which must be above zero."""
    if not value > 0:
        raise ValueError(f"[{type(layer).__name__}] {name} must be positive, not {value}")
    return value
