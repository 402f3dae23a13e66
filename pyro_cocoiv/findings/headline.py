"""The effect: an estimator's answer, its verdict, and then any prior or outcome model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from pyro_cocoiv.estimators.registry import CURVES, solve
from pyro_cocoiv.findings.belief import with_prior
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation, Posterior
from pyro_cocoiv.moments.specification import Using
from pyro_cocoiv.regression.intervals import LEVEL, Interval, central, normal_point
from pyro_cocoiv.regression.linalg import Array


def effect_of(
    estimation: Estimation,
    estimator: str | None = None,
    using: Using = "both",
    level: float = LEVEL,
) -> Effect:
    """The effect with intervals at ``level``, and with the verdict that it has at 95%.

    The defaults give the headline, which is the outcome model's if there is one. The user's prior
    on the effect enters everywhere but under ``using="linear"``.

    Raises
    ------
    InputError
        If there is an instrument, but the method has no such choice as ``using``.
    """
    judged, prior = _judged(estimation, estimator or "2sls", using), estimation.study.priors.effect
    posterior = estimation.posterior if (estimator, using) == (None, "both") else None

    def at(level: float) -> Effect:
        effect = judged(level)
        if effect.estimate is None or using == "linear":
            return effect
        if posterior is not None:
            # A posterior knows no more of leverage, or of the curves' prior, than a sandwich does.
            default, unit = estimation.specifications[using], estimation.study.schema.effect_unit
            sandwich = default.response.average_derivative().std_error * unit
            plain = replace(effect, std_error=min(sandwich, effect.std_error or sandwich))
            return _modelled(plain, posterior).with_breakdown(default.instrument_spread)
        return effect if prior is None else with_prior(effect, *prior)

    return at(LEVEL) if level == LEVEL else at(LEVEL).with_intervals_of(at(level))


def moment_effect(estimation: Estimation, level: float = LEVEL) -> Effect:
    """The default 2SLS answer, before any prior on the effect or outcome model."""
    return _judged(estimation, "2sls", "both")(level)


def carried(values: ArrayLike, linear: Effect, posterior: Posterior) -> Array:
    """Effects on 2SLS's scale, moved to the same number of standard errors on the model's."""
    assert linear.estimate is not None
    assert linear.std_error is not None
    draws = posterior.effect()
    return np.median(draws) + np.subtract(values, linear.estimate) / linear.std_error * draws.std()


def _judged(estimation: Estimation, estimator: str, using: Using) -> Callable[[float], Effect]:
    """One estimator's answer as a function of the level. The estimator runs only once."""
    specifications = estimation.specifications
    if isinstance(reason := specifications.choices["both"], str):
        return lambda level: Effect.unknown(reason, level)
    specification = specifications[using]
    estimate, _ = solve(estimator, specification.response, specification.stage, estimation.seed)
    tested = specification.tested(estimate, curved=estimator in CURVES)
    if estimator == "ujive":
        # Its error is the score's already, so it lacks nothing.
        tested = estimate, tested[1]
    return lambda level: estimation.method.judge(estimation.roles, specification, *tested, level)


def _modelled(linear: Effect, posterior: Posterior) -> Effect:
    """The posterior, under the verdict on 2SLS and with whatever widened its interval."""
    assert linear.conditional_interval is not None
    draws = posterior.effect()
    low, estimate, high = np.quantile(draws, central(linear.level)).tolist()

    reach = normal_point(linear.level) * draws.std() * np.array([-1, 1])

    def covering(moment: Interval) -> Interval:
        """The posterior's interval, plus as many standard errors as ``moment`` adds to Wald's."""
        before, after = carried(moment, linear, posterior) - estimate - reach
        return low + min(float(before), 0.0), high + max(float(after), 0.0)

    given, interval = covering(linear.conditional_interval), covering(linear.interval)
    return replace(
        linear,
        verdict="ambiguous" if posterior.doubt else linear.verdict,
        reason=f"{linear.reason} {posterior.doubt}".strip(),
        estimate=estimate,
        std_error=float(draws.std()),
        interval=interval,
        confidence_set=(interval,),
        conditional_interval=given,
        rivals=(),
        estimand=f"{posterior.estimand}, under the outcome model {posterior.name}",
        varies_with=(),
        method="posterior",
        p_value=None,
    )
