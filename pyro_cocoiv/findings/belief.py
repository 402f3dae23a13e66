"""An answer, combined with the user's prior on the effect."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import integrate, stats

from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.regression.intervals import Interval, central, holds, hull, normal_point
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.support.numerals import number

_SPAN = np.linspace(-9, 9, 1801)
_CONFLICT = 3.0


def with_prior(effect: Effect, mean: float, sd: float) -> Effect:
    """The posterior under a normal prior, taking each set for the likelihood that it implies.

    Where the table cannot bound the effect, the prior does, and no more tightly than on its own.
    """
    if effect.estimate is None or effect.conditional_interval is None:
        return effect
    level, z = effect.level, normal_point(effect.level)
    same = effect.interval == effect.conditional_interval
    pieces = effect.confidence_set if same else [effect.conditional_interval]
    low, middle, high = _posterior(effect.estimate, pieces, mean, sd, level)
    given: Interval = low, high
    interval = mean - z * sd, mean + z * sd
    if same or np.isfinite(effect.interval).all():
        start, _, end = _posterior(effect.estimate, effect.confidence_set, mean, sd, level)
        interval = start, end
    interval = hull([given, interval])
    reason = f"{effect.reason} Your prior has moved the estimate from {number(effect.estimate)}."
    error = np.ptp(effect.conditional_interval) / (2 * z)
    if abs(effect.estimate - mean) > _CONFLICT * np.hypot(error, sd):
        reason += " The prior and the data conflict."
    return replace(
        effect,
        reason=reason,
        estimate=middle,
        std_error=float((high - low) / (2 * z)),
        interval=interval,
        confidence_set=(interval,),
        conditional_interval=given,
        method="posterior",
        p_value=None,
    )


def relative_likelihood(values: Array, pieces: Sequence[Interval], level: float) -> Array:
    """For an unbounded set: one inside it, and outside what a normal has at its limits."""
    return np.where(holds(pieces, values), 1.0, np.exp(-(normal_point(level) ** 2) / 2))


def _posterior(
    estimate: float, pieces: Sequence[Interval], mean: float, sd: float, level: float
) -> tuple[float, ...]:
    """The interval and the median, on a grid that is fine wherever the mass can be."""
    grid = mean + sd * _SPAN
    if not np.isfinite(ends := hull(pieces)).all():
        log_density = np.log(relative_likelihood(grid, pieces, level))
    else:
        errors = np.maximum(
            np.abs(np.subtract(ends, estimate)) / normal_point(level), 1e-3 * np.ptp(ends)
        )
        variances = 1 / (errors**-2 + sd**-2)
        centers = variances * (estimate / errors**2 + mean / sd**2)
        grid = np.sort((centers + np.sqrt(variances) * _SPAN[:, None]).ravel())
        error = np.where(grid < estimate, *errors)
        log_density = stats.norm.logpdf(grid, estimate, error)
    log_density = log_density + stats.norm.logpdf(grid, mean, sd)
    mass = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    return tuple(np.interp(central(level), mass / mass[-1], grid).tolist())
