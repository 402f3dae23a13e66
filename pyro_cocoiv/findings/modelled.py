"""The answer of an outcome model, held to the moment condition."""

from dataclasses import replace

import numpy as np
import scipy

from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation, Posterior
from pyro_cocoiv.regression.intervals import LEVEL, Interval, central, hull, normal_point
from pyro_cocoiv.regression.linalg import Array, Mask
from pyro_cocoiv.support.numerals import number

# A doubt that lengthens the interval by less than this changes no verdict.
_MATERIAL = 1.25


def modelled(estimation: Estimation, linear: Effect) -> Effect:
    """The posterior's answer, with the doubts of ``linear``, which is the moment condition's."""
    posterior, default = estimation.posterior, estimation.specifications["both"]
    assert posterior is not None
    assert linear.conditional_interval is not None
    own, mixed = posterior.effect(), held_draws(estimation)[0]

    def both(level: float) -> tuple[Interval, Interval]:
        alone, held = (tuple(np.quantile(d, central(level)[::2]).tolist()) for d in (own, mixed))
        return alone, hull([alone, held])

    (low, high), held, check = *both(LEVEL), posterior.moment_check
    doubted = _doubt(posterior) > 0.5 and np.ptp(held) > _MATERIAL * (high - low)
    conflict = doubted and not low < check.estimate < high
    given, interval = _widened(estimation, linear, both(linear.level)[1], float(own.std()))
    if doubted and not check.restated:
        given = hull([given, linear.conditional_interval])
        interval = hull([interval, linear.interval])
    why = _why(posterior, conflict) if doubted else posterior.failure
    return replace(
        linear,
        verdict="ambiguous" if conflict or not posterior.converged else linear.verdict,
        reason=f"{linear.reason} {why}".strip(),
        estimate=float(np.median(mixed)),
        std_error=float(mixed.std()),
        interval=interval,
        confidence_set=(interval,),
        conditional_interval=given,
        rivals=(),
        estimand=f"{posterior.estimand}, under the outcome model {posterior.name}",
        varies_with=(),
        method="posterior",
        conditional_p_value=None,
    ).with_breakdown(default.instrument_spread)


def held_draws(estimation: Estimation, count: int | None = None) -> tuple[Array, Mask]:
    """Draws of the effect given the instruments, and which of them are the outcome model's own.

    The others, as many as the model is in doubt, come from the moment condition's normal.
    """
    posterior, prior = estimation.posterior, estimation.study.priors.effect
    assert posterior is not None
    draws, check = posterior.effect(count).copy(), posterior.moment_check
    center, error = check.estimate, check.std_error
    if prior is not None:
        share = prior[1] ** 2 / (prior[1] ** 2 + error**2)
        center, error = prior[0] + share * (center - prior[0]), error * np.sqrt(share)
    others = round(_doubt(posterior) * len(draws))
    spots = (np.arange(others) + 0.5) / max(others, 1)
    replaced = draws.argsort()[(spots * len(draws)).astype(int)]
    draws[replaced] = scipy.stats.norm.ppf(spots, center, error)
    return draws, ~np.isin(np.arange(len(draws)), replaced)


def _why(posterior: Posterior, conflict: bool) -> str:
    """What has made the interval longer than the model's own."""
    check, cause = posterior.moment_check, posterior.failure
    if check.doubt > 0.5:
        relation = "conflicts with" if conflict else "cannot improve on"
        cause = f"The outcome model {relation} the moment condition: {check.cause}."
    return (
        f"{cause} The model alone gives {number(np.median(posterior.effect()))}, and the moment "
        f"condition {number(check.estimate)}. The interval covers both."
    )


def _doubt(posterior: Posterior) -> float:
    return 1.0 if posterior.failure else posterior.moment_check.doubt


def _widened(
    estimation: Estimation, linear: Effect, interval: Interval, spread: float
) -> tuple[Interval, Interval]:
    """The conditional interval and the headline one, with what ``linear`` adds to a Wald interval.

    A posterior knows no more of leverage, of weak instruments or of the curves' prior than a
    sandwich does, and nothing of doubt about the roles.
    """
    assert estimation.posterior is not None
    default, unit = estimation.specifications["both"], estimation.posterior.moment_check.unit
    moments, sides = default.moments, np.array([-1, 1])
    direct = moments.slope_weights[:, 0] @ moments.design.within(moments.direct)
    error = np.hypot(default.response.average_derivative().std_error, np.linalg.norm(direct))
    error = min(error * estimation.study.schema.effect_unit, linear.std_error or np.inf)
    ends = np.array([linear.conditional_interval, linear.interval])
    near, far = sides * (ends - linear.estimate)
    lacking = (near - normal_point(linear.level) * error).clip(min=0) * min(spread / error, unit)
    given = interval + sides * lacking
    beyond = np.where(np.isfinite(near), far, 0.0) - np.where(np.isfinite(near), near, 0.0)
    return tuple(given.tolist()), tuple((given + sides * unit * beyond).tolist())
