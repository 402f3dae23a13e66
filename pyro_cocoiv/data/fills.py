"""Fill values: the extreme numbers that some programs write where a value is missing."""

import re
from collections.abc import Hashable

import numpy as np

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array

# Past every 64-bit integer, so a number here is no count and no id.
HUGE = 1e19
# The limits of single and double precision, and netCDF's and Stata's defaults.
_FLOAT_FILLS = np.array([3.4028e38, 1.7014e38, 9.9692e36, 1.7976e308, 8.9884e307])
_INTEGER_FILLS = {float(2**bits - less) for bits in (15, 16, 31, 32, 63, 64) for less in (0, 1, 2)}
_NINES = re.compile(r"9{3,}(\.9+)?")
# How far beyond all other values a usual fill value must lie, and how far any other number.
_APART, _FAR_APART = 10.0, 1e6
_MOST_FILLS = 4


def refuse_fills(name: Hashable, numbers: Array) -> None:
    """Refuse a column of quantities that holds a fill value. One would swamp all the others."""
    for value in _fills(numbers[~np.isnan(numbers)]):
        # Five digits would round the largest double up to infinity.
        shown = (
            f"{value:.{5 if abs(value) < 1e308 else 6}g}" if abs(value) >= HUGE else _written(value)
        )
        count = int(np.sum(numbers == value))
        raise InputError(
            f"Column {name!r} has {shown} in {count:,} of its rows, which looks like a fill value "
            f"for missing data. If it is, pass missing={{{name!r}: {shown}}} "
            f"(--missing {name}={shown}). If it is a measurement, give the column in other units."
        )


def _fills(rest: Array) -> list[float]:
    """The values that are few, and far larger in size than the rest, from the largest down."""
    if len(rest) and (low := float(rest.min())) <= -999 and _is_nines(low):
        others = rest[rest > low]
        if len(others) and others.min() >= 0 and others.max() > others.min():
            return [low]
    largest: list[float] = []
    while len(rest) and len(largest) < _MOST_FILLS:
        largest.append(value := float(max(rest.min(), rest.max(), key=abs)))
        if abs(value) < 999:
            break
        if np.isclose(abs(value), _FLOAT_FILLS, rtol=1e-3, atol=0).any():
            return largest[-1:]
        rest = rest[rest != value]
        # A column of zero and one amount has no scale to judge that amount by.
        if next_size := np.abs(rest).max(initial=0.0):
            usual = all(abs(own) in _INTEGER_FILLS or _is_nines(own) for own in largest)
            if usual and abs(value) / _APART > next_size:
                return largest
            if abs(value) >= 1e15 and abs(value) / _FAR_APART > next_size:
                return largest
    return []


def _is_nines(value: float) -> bool:
    return bool(_NINES.fullmatch(_written(abs(value))))


def _written(value: float) -> str:
    """Whole numbers in full, and others to the digits that single precision keeps."""
    return f"{value:.0f}" if value.is_integer() else f"{value:.7g}"
