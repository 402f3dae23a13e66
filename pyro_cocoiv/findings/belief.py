"""An answer, combined with the user's prior on the effect."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import scipy
from scipy import integrate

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
    z = normal_point(effect.level)
    whole, conditional = posterior_quantiles(effect, mean, sd, np.array(central(effect.level)))
    assert conditional is not None
    low, middle, high = conditional.tolist()
    given: Interval = low, high
    interval = hull([given, (float(whole[0]), float(whole[2]))])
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
        conditional_p_value=None,
    )


def posterior_quantiles(
    effect: Effect, mean: float, sd: float, spots: Array
) -> tuple[Array, Array | None]:
    """These quantiles of the posterior: with all the answer's doubts, and given its instruments."""
    prior = scipy.stats.norm.ppf(spots, mean, sd)
    if effect.estimate is None or effect.conditional_interval is None:
        return prior, None
    same = effect.interval == effect.conditional_interval
    under = partial(_posterior, effect.estimate, mean=mean, sd=sd, level=effect.level, spots=spots)
    conditional = under(effect.confidence_set if same else [effect.conditional_interval])
    if same or np.isfinite(effect.interval).all():
        return under(effect.confidence_set), conditional
    return prior, conditional


def relative_likelihood(values: Array, pieces: Sequence[Interval], level: float) -> Array:
    """For an unbounded set: one inside it, and outside what a normal has at its limits."""
    return np.where(holds(pieces, values), 1.0, np.exp(-(normal_point(level) ** 2) / 2))


def _posterior(
    estimate: float, pieces: Sequence[Interval], mean: float, sd: float, level: float, spots: Array
) -> Array:
    """The quantiles at ``spots``, on a grid that is fine wherever the mass can be."""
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
        log_density = scipy.stats.norm.logpdf(grid, estimate, error)
    log_density = log_density + scipy.stats.norm.logpdf(grid, mean, sd)
    mass = integrate.cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    return np.interp(spots, mass / mass[-1], grid)
