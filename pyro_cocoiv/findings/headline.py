"""The effect: an estimator's answer, its verdict, and then any prior or outcome model."""

from collections.abc import Callable
from dataclasses import replace

from pyro_cocoiv.estimators.registry import CURVES, solve
from pyro_cocoiv.findings.belief import with_prior
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.inversion import p_value
from pyro_cocoiv.findings.modelled import modelled
from pyro_cocoiv.moments.specification import Using
from pyro_cocoiv.regression.intervals import LEVEL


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
            return modelled(estimation, effect)
        return effect if prior is None else with_prior(effect, *prior)

    effect = at(LEVEL) if level == LEVEL else at(LEVEL).with_intervals_of(at(level))
    return replace(effect, p_value=p_value(effect, at))


def moment_effect(estimation: Estimation, level: float = LEVEL) -> Effect:
    """The default 2SLS answer, before any prior on the effect or outcome model."""
    return _judged(estimation, "2sls", "both")(level)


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
