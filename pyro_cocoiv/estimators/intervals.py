"""Arithmetic on intervals whose ends may be infinite."""

from collections.abc import Sequence

Interval = tuple[float, float]

# The chance that an interval is allowed to miss.
MISS_RATE = 0.05


def hull(pieces: Sequence[Interval]) -> Interval:
    """The shortest interval that holds all the pieces."""
    return min(low for low, _ in pieces), max(high for _, high in pieces)


def merged(pieces: Sequence[Interval]) -> tuple[Interval, ...]:
    """The union of the pieces, as disjoint intervals in order."""
    union: list[Interval] = []
    for piece in sorted(pieces):
        union.append(hull([union.pop(), piece]) if union and piece[0] <= union[-1][1] else piece)
    return tuple(union)


def scaled(interval: Interval, unit: float) -> Interval:
    """The interval in other units."""
    return float(interval[0] * unit), float(interval[1] * unit)
