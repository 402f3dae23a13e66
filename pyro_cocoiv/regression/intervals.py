"""Arithmetic on intervals whose ends may be infinite."""

from collections.abc import Sequence
from numbers import Real
from statistics import NormalDist

import numpy as np

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Mask

Interval = tuple[float, float]

# The level of an interval unless the user asks for another, and that of every verdict.
LEVEL = 0.95


def require_level(level: object) -> float:
    """Refuse a level that is not a share, such as 95."""
    if not isinstance(level, Real) or not 0.5 <= float(level) <= 0.999:
        raise InputError(f"level must be from 0.5 to 0.999, such as 0.9, not {level!r}.")
    return float(level)


def central(level: float) -> tuple[float, float, float]:
    """The quantiles of an interval's ends and of the median."""
    return (1 - level) / 2, 0.5, (1 + level) / 2


def normal_point(level: float) -> float:
    """How many standard deviations a normal's interval reaches on each side."""
    return NormalDist().inv_cdf((1 + level) / 2)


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
