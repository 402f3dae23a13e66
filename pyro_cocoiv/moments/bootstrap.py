"""Inference when the instruments vary in few clusters or rows, where a sandwich is too small."""

from itertools import product

import numpy as np
from scipy import stats

from pyro_cocoiv.moments.anderson_rubin import AndersonRubin, Angles
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import Interval, merged
from pyro_cocoiv.regression.linalg import Array, quadratic_form

FEW_UNITS = 30
# Effective counts depend on how errors correlate within a cluster, and assume this much.
_WITHIN_CLUSTER = 0.2
_MAX_UNITS = 100
_MAX_INSTRUMENTS = 5
_DRAWS = 2048
_BATCH = 10


def effective_units(moments: Moments) -> float:
    """How many equal clusters or rows would hold the instruments' variation as evenly.

    It is Carter, Schnepel and Steigerwald's count, for the first-stage fit.
    """
    counts, fitted = [], moments.fitted[:, 0]
    for way in moments.design.ways:
        apart, together = way.sums(fitted**2), way.sums(fitted) ** 2
        shares = apart + _WITHIN_CLUSTER * (together - apart)
        counts.append(float(shares.sum() ** 2 / (shares @ shares)))
    return min(counts)


def can_bootstrap(moments: Moments) -> bool:
    """Whether there are so few clusters or rows, and instruments, that signs are worth drawing."""
    few = moments.design.units <= _MAX_UNITS and moments.z.shape[1] <= _MAX_INSTRUMENTS
    # Signs on the errors would leave out the error in estimated latents.
    return few and moments.design.drift is None


class WildBootstrap:
    """An Anderson-Rubin test under the null-imposed wild bootstrap.

    Each cluster's y − βx gets a random sign, and the controls are partialled out again. With two
    ways the signs follow the one with fewer clusters, and the two-way test must reject too.
    """

    def __init__(self, moments: Moments) -> None:
        self.moments, self.angles, way = moments, Angles(moments), moments.design.ways[0]
        errors = self.angles.errors
        parts = np.stack([_contributions(moments, way, error) for error in errors.T])
        # Ordered by content, so that the order of the rows does not decide who gets which sign.
        order = np.argsort(way.sums(errors[:, 0] ** 2))
        self._drawn = np.tensordot(_signs(way.units), parts[:, order], (1, 1)).swapaxes(0, 1)
        self._two_way = None if moments.design.crossed is None else AndersonRubin(moments)

    def confidence_set(self, level: float) -> tuple[Interval, ...]:
        """The effects that the test keeps."""
        # When one or two clusters hold the variation the statistic is tiny, yet tops its draws.
        least = stats.chi2.isf(2 * (1 - level), self.moments.z.shape[1])

        def excess(angle: float) -> float:
            statistics = self._statistics(angle)
            critical = max(least, np.quantile(statistics, level, method="inverted_cdf"))
            return float(statistics[0] - critical * (1 + 1e-9))

        two_way = self._two_way.confidence_set(level) if self._two_way else ()
        return merged([*self.angles.kept(excess), *two_way])

    def p_value(self, effect: float) -> float:
        """One less the level at which the set's end reaches this effect."""
        statistics = self._statistics(self.angles.of(effect).item())
        drawn = np.mean(statistics * (1 + 1e-9) >= statistics[0])
        asymptotic = stats.chi2.sf(statistics[0], self.moments.z.shape[1]) / 2
        return float(max(drawn, asymptotic, self._two_way.p_value(effect) if self._two_way else 0))

    def _statistics(self, angle: float) -> Array:
        """The observed statistic, and then those drawn."""
        scores = np.cos(angle) * self._drawn[0] + np.sin(angle) * self._drawn[1]
        return quadratic_form(scores.sum(axis=1), scores.swapaxes(1, 2) @ scores)


def _contributions(moments: Moments, way: SamplingDesign, errors: Array) -> Array:
    """What the errors of each cluster add to the scores (from, to, instruments) of every one."""
    unit = np.arange(way.rows) if way.clusters is None else way.clusters
    parts = []
    for batch in np.array_split(np.arange(way.units), way.units // _BATCH + 1):
        left = moments.span.partial((unit[:, None] == batch) * (errors / way.root)[:, None])
        parts.append(np.stack([way.sums(left * z[:, None]).T for z in moments.z.T], axis=-1))
    return np.concatenate(parts)


def _signs(units: int) -> Array:
    """Every pattern of signs or a fixed sample of them, starting with the observed one."""
    if 2 ** (units - 1) <= _DRAWS:
        return np.array([(1, *rest) for rest in product((1.0, -1.0), repeat=units - 1)])
    drawn = np.random.default_rng(0).choice([1.0, -1.0], (_DRAWS - 1, units))
    return np.vstack([np.ones(units), drawn])
