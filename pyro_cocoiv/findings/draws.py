"""Draws of the effect and of the roles, which agree with an answer's interval."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import stats

from pyro_cocoiv.findings.belief import relative_likelihood
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.headline import carried, effect_of, moment_effect
from pyro_cocoiv.regression.intervals import LEVEL, central, normal_point
from pyro_cocoiv.regression.linalg import Array, Indices, Mask

POOL = 4000


@dataclass(frozen=True)
class EffectDraws:
    """The effect (draws,), and whether each covariate is an instrument (draws, covariates)."""

    effect: Array
    is_instrument: Mask | None

    def at(self, positions: Indices) -> "EffectDraws":
        """Some of the draws."""
        roles = None if self.is_instrument is None else self.is_instrument[positions]
        return EffectDraws(self.effect[positions], roles)

    def thinned(self, count: int, seed: int) -> "EffectDraws":
        """Evenly spaced quantiles in random order, so that a few draws keep the shape."""
        spots = ((np.arange(count) + 0.5) / count * len(self.effect)).astype(int)
        return self.at(np.random.default_rng(seed).permutation(self.effect.argsort()[spots]))

    def calibrated(self, answer: Effect) -> "EffectDraws":
        """The draws, stretched on each side to the answer's interval if that is bounded."""
        if not np.isfinite(answer.interval).all():
            return self
        low, middle, high = np.quantile(self.effect, central(answer.level))
        start, end = answer.interval
        center = middle if answer.rivals or answer.estimate is None else answer.estimate
        center = center if start < center < end else (start + end) / 2
        offset = self.effect - middle
        slopes = (center - start) / (middle - low), (end - center) / (high - middle)
        return replace(self, effect=center + offset * np.where(offset < 0, *slopes))


def effect_draws(estimation: Estimation, count: int, level: float = LEVEL) -> EffectDraws:
    """About ``count`` draws of the headline's effect, whose quantiles match its interval."""
    linear, seed = moment_effect(estimation, level), estimation.seed
    posterior, prior = estimation.posterior, estimation.study.priors.effect
    draws = _moment_draws(estimation, linear).calibrated(linear)
    if posterior is not None:
        modelled = posterior.effect(count)
        draws = draws.thinned(len(modelled), seed)
        default = estimation.specifications.get()
        settled = default and not default.fragile and linear.interval == linear.conditional_interval
        if settled or default is None:
            return replace(draws, effect=modelled).calibrated(effect_of(estimation, level=level))
        # Under more doubt than the model has, these are 2SLS's draws in the order of its own.
        wider = replace(draws, effect=carried(draws.effect, linear, posterior))
        order = wider.effect.argsort()[modelled.argsort().argsort()]
        return wider.calibrated(effect_of(estimation, level=level)).at(order)
    if prior is not None:
        error = min(np.ptp(linear.conditional_interval or linear.interval) / 4, 1e6 * prior[1])
        draws = _shrunk(draws.thinned(POOL, seed), error, *prior, seed)
        draws = draws.calibrated(effect_of(estimation, level=level))
    return draws.thinned(count, seed)


def _moment_draws(estimation: Estimation, answer: Effect) -> EffectDraws:
    """Draws for an answer that has no prior on the effect in it.

    Inferred roles come with effects of their own. Otherwise the draws are those of the
    estimate, and of any rivals that contradict it.
    """
    study, roles = estimation.study, estimation.roles.posterior.draws
    rng, unit = np.random.default_rng(estimation.seed), study.schema.effect_unit
    normals = rng.permutation(stats.norm.ppf((np.arange(POOL) + 0.5) / POOL))
    given = answer.conditional_interval
    if given is not None and not np.isfinite(given).all():
        # Every error correlation is as likely as another, but for what the set rules out.
        spread = unit * study.y.std() / study.x.std()
        pool = (answer.estimate or 0.0) + spread * rng.standard_cauchy(10 * POOL)
        weights = relative_likelihood(pool, answer.confidence_set, answer.level)
        values = rng.choice(pool, POOL, replace=False, p=weights / weights.sum())
    elif roles is not None and not study.instruments:
        default = estimation.specifications.get()
        values = (roles.effect + (default.shift if default else 0.0)) * unit
    else:
        readings = [(answer.estimate, given), *((r.estimate, r.interval) for r in answer.rivals)]
        chosen = rng.integers(len(readings), size=POOL)
        centers, intervals = (np.array(part, float)[chosen] for part in zip(*readings, strict=True))
        values = centers + normals * np.ptp(intervals, axis=1) / (2 * normal_point(answer.level))
    return EffectDraws(values, None if roles is None else roles.instruments)


def _shrunk(draws: EffectDraws, error: float, mean: float, sd: float, seed: int) -> EffectDraws:
    """The draws under a normal prior. Those that have no instrument come from it alone."""
    rng, share = np.random.default_rng(seed), sd**2 / (sd**2 + error**2)
    informed = (
        np.full(len(draws.effect), True)
        if draws.is_instrument is None
        else draws.is_instrument.any(axis=1)
    )
    kept = np.where(informed, share, 0.0)
    noise = np.where(informed, error * np.sqrt(kept * (1 - kept)), sd)
    return replace(draws, effect=rng.normal(mean + kept * (draws.effect - mean), noise))
