"""Draws of the effect and of the roles, each from a density."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import scipy

from pyro_cocoiv.findings.belief import posterior_quantiles, relative_likelihood
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.headline import effect_of, moment_effect
from pyro_cocoiv.findings.modelled import held_draws
from pyro_cocoiv.regression.intervals import LEVEL, Interval, normal_point
from pyro_cocoiv.regression.linalg import Array, Mask

_POOL = 4096
_SPOTS = (np.arange(_POOL) + 0.5) / _POOL
# The scale of the Cauchy that stands for an effect with no bound, in sd(y)/sd(x).
_VAGUE = 5.0
# Draws of the roles' effect within so many half-widths of the estimate are of the same reading.
_AGREEING = 2.0

_UNBOUNDED = (
    "The table does not bound the effect, so these draws stand in for that: they are from a wide "
    "Cauchy around zero, thinned outside the confidence set."
)


@dataclass(frozen=True)
class EffectDraws:
    """The effect (draws,) with all the doubts of ``answer``, and given its instruments.

    Attributes
    ----------
    conditional
        None if there is no instrument.
    is_instrument
        Whether each covariate is one (draws, covariates), if the roles were weighed.
    source
        Where ``effect`` comes from, in words.
    joint
        The share of its draws that are joint with the outcome model's latents.
    """

    answer: Effect
    effect: Array
    conditional: Array | None
    is_instrument: Mask | None
    source: str
    joint: float = 0.0


def effect_draws(estimation: Estimation, count: int, level: float = LEVEL) -> EffectDraws:
    """About ``count`` draws. Where no order binds them they are even quantiles, shuffled."""
    linear, posterior = moment_effect(estimation, level), estimation.posterior
    count = count if posterior is None else len(posterior.effect(count))
    spots = (np.random.default_rng(estimation.seed).permutation(count) + 0.5) / count
    draws = _moment_draws(estimation, linear, spots)
    draws = replace(draws, answer=effect_of(estimation, level=level))
    if posterior is not None:
        return _modelled(estimation, draws, linear, count)
    if (prior := estimation.study.priors.effect) is None:
        return draws
    effect, conditional = posterior_quantiles(linear, *prior, spots)
    source = "Your prior on the effect, times the likelihood that the confidence set implies."
    return replace(draws, effect=effect, conditional=conditional, source=source)


def _moment_draws(estimation: Estimation, answer: Effect, spots: Array) -> EffectDraws:
    """The draws at these quantiles, for an answer with no prior on the effect in it."""
    study, roles = estimation.study, estimation.roles.posterior.draws
    default, unit = estimation.specifications.get(), study.schema.effect_unit
    conditional, source = None, "The confidence distribution of the moment condition."
    if answer.conditional_interval is not None:
        conditional = pool = _given_instruments(estimation, answer)
    if not np.isfinite(answer.interval).all():
        pool, source = _vague(estimation, answer.confidence_set, answer.level), _UNBOUNDED
    elif roles is not None and not study.instruments:
        pool = (roles.effect + (default.shift if default else 0.0)) * unit
        source = "The posterior over roles, jointly with is_instrument."
    elif answer.rivals:
        normals = scipy.stats.norm.ppf(_SPOTS) / normal_point(answer.level)
        rivals = [rival.estimate + normals * np.ptp(rival.interval) / 2 for rival in answer.rivals]
        pool = np.concatenate([pool, *rivals])
        source = "An even mixture of the estimate and its rivals."
    chosen = pool.argsort()[(spots * len(pool)).astype(int)]
    return EffectDraws(
        answer,
        pool[chosen],
        None if conditional is None else np.quantile(conditional, spots),
        None if roles is None else roles.instruments[chosen % len(roles.effect)],
        source,
    )


def _given_instruments(estimation: Estimation, answer: Effect) -> Array:
    """A pool of draws whose quantiles are the ends of the conditional interval, at any level."""
    assert answer.conditional_interval is not None
    if not np.isfinite(answer.conditional_interval).all():
        same = answer.interval == answer.conditional_interval
        pieces = answer.confidence_set if same else (answer.conditional_interval,)
        return _vague(estimation, pieces, answer.level)
    if answer.method == "Wald":
        return scipy.stats.norm.ppf(_SPOTS, answer.estimate, answer.std_error)
    default = estimation.specifications["both"]
    score = default.tested(default.response.average_derivative(), curved=False)[1]
    return score.draws(_POOL) * estimation.study.schema.effect_unit


def _vague(estimation: Estimation, pieces: Sequence[Interval], level: float) -> Array:
    """A pool that favours no sign and no size, but for what the ``pieces`` rule out."""
    study = estimation.study
    scale = _VAGUE * study.schema.effect_unit * study.y.std() / study.x.std()
    values = scipy.stats.cauchy.ppf(_SPOTS, 0, scale)
    mass = np.cumsum(relative_likelihood(values, pieces, level))
    pool = values[np.searchsorted(mass, _SPOTS * mass[-1])]
    return np.random.default_rng(estimation.seed).permutation(pool)


def _modelled(
    estimation: Estimation, moment: EffectDraws, linear: Effect, count: int
) -> EffectDraws:
    """The outcome model's draws, but for those that another reading of the table takes."""
    assert estimation.posterior is not None
    assert linear.conditional_interval is not None
    if not np.isfinite(linear.conditional_interval).all():
        return moment
    held, own = held_draws(estimation, count)
    if not np.isfinite(linear.interval).all():
        return replace(moment, conditional=held)
    low, high = linear.conditional_interval
    apart = np.abs(moment.effect - (low + high) / 2) > _AGREEING * (high - low) / 2
    elsewhere = apart & (linear.interval != linear.conditional_interval)
    effect = np.where(elsewhere, estimation.posterior.moment_check.unit * moment.effect, held)
    joint = float(np.mean(own & ~elsewhere))
    source = "The outcome model's posterior."
    if joint < 1:
        source = (
            f"The outcome model's posterior in {joint:.0%} of the draws, and in the others the "
            "moment condition or another choice of instruments."
        )
    return replace(moment, effect=effect, conditional=held, source=source, joint=joint)
