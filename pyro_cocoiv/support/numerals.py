"""Numbers as a reader writes them."""

from collections.abc import Callable, Iterable
from math import floor, isfinite, isinf, log10

import numpy as np

Writer = Callable[[float], str]

# Outside these sizes, plain digits are harder to read than an exponent.
_PLAIN = 1e-9, 1e15


def number(value: float, digits: int = 4) -> str:
    """At least ``digits`` significant ones, with commas for thousands. NaN is blank."""
    if not isfinite(value):
        return str(value) if isinf(value) else ""
    if value and not _PLAIN[0] <= abs(value) < _PLAIN[1]:
        return f"{value:.{digits}g}"
    if abs(rounded := float(f"{value:.{digits}g}")) >= 10 ** min(3, digits):
        return f"{value:,.0f}"
    return np.format_float_positional(rounded + 0.0, trim="-")


def alike(rows: Iterable[Iterable[float]], digits: int = 3) -> Writer:
    """A writer that gives all the numbers of a table the same number of decimals.

    The largest number in each of the ``rows`` gets at least ``digits`` significant ones, unless it
    is under a millionth of the table's largest.
    """
    largest = (max((abs(v) for v in row if isfinite(v)), default=0.0) for row in rows)
    sizes = [size for size in largest if size] or [1.0]
    least = max(min(sizes), 1e-6 * max(sizes))
    if not _PLAIN[0] <= least <= max(sizes) < _PLAIN[1]:
        return number
    decimals = max(0, digits - 1 - floor(log10(least)))
    return lambda value: f"{value:z,.{decimals}f}" if isfinite(value) else number(value)


def telling_digits(values: Iterable[float], fewest: int) -> int:
    """The fewest significant digits at which different values are written differently."""
    distinct = set(values)
    apart = (k for k in range(fewest, 17) if len({number(v, k) for v in distinct}) == len(distinct))
    return next(apart, 17)


def span(*pieces: Iterable[float], write: Writer = number) -> str:
    """One or more intervals in words."""

    def one(low: float, high: float) -> str:
        if isinf(low):
            return "unbounded" if isinf(high) else f"{write(high)} or less"
        return f"{write(low)} or more" if isinf(high) else f"{write(low)} to {write(high)}"

    return ", or ".join(one(*piece) for piece in pieces)


def chance(p_value: float) -> str:
    """A p-value to three decimals."""
    return "< 0.001" if p_value < 0.001 else f"{p_value:.3f}" if isfinite(p_value) else ""


def p_is(p_value: float) -> str:
    """A p-value for a sentence."""
    return f"p {'' if p_value < 0.001 else '= '}{chance(p_value)}"


def percent(level: float) -> str:
    """An interval's level."""
    return f"{100 * level:.10g}%"
