"""Numbers as a reader writes them."""

from collections.abc import Iterable
from math import isfinite, isinf

import numpy as np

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


def telling_digits(values: Iterable[float], fewest: int) -> int:
    """The fewest significant digits at which different values are written differently."""
    distinct = set(values)
    apart = (k for k in range(fewest, 17) if len({number(v, k) for v in distinct}) == len(distinct))
    return next(apart, 17)


def span(*pieces: Iterable[float]) -> str:
    """One or more intervals in words."""

    def one(low: float, high: float) -> str:
        if isinf(low):
            return "unbounded" if isinf(high) else f"{number(high)} or less"
        return f"{number(low)} or more" if isinf(high) else f"{number(low)} to {number(high)}"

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
