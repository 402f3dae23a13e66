"""Arithmetic on intervals whose ends may be infinite."""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.regression.linalg import Array, Mask

Interval = tuple[float, float]

# The chance that an interval is allowed to miss.
MISS_RATE = 0.05
# The quantiles of an interval's ends and of the median.
CENTRAL = MISS_RATE / 2, 0.5, 1 - MISS_RATE / 2


def hull(pieces: Sequence[Interval]) -> Interval:
    """The shortest interval that holds all the pieces."""
    return min(low for low, _ in pieces), max(high for _, high in pieces)


def holds(pieces: Sequence[Interval], values: Array) -> Mask:
    """Whether each value lies in one of the pieces."""
    return np.any([(low <= values) & (values <= high) for low, high in pieces], axis=0)


def merged(pieces: Sequence[Interval]) -> tuple[Interval, ...]:
    """The union of the pieces, as disjoint intervals in order."""
    union: list[Interval] = []
    for piece in sorted(pieces):
        union.append(hull([union.pop(), piece]) if union and piece[0] <= union[-1][1] else piece)
    return tuple(union)


def scaled(interval: Interval, unit: float) -> Interval:
    """The interval in other units."""
    return float(interval[0] * unit), float(interval[1] * unit)
