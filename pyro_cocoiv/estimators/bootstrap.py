"""Inference when the instruments vary in few clusters or rows, where a sandwich is too small."""

from itertools import product

import numpy as np
from scipy import stats

from pyro_cocoiv.estimators.diagnostics import Effects, Moments, quadratic_form
from pyro_cocoiv.estimators.intervals import MISS_RATE, Interval, merged
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

FEW_UNITS = 30
# Effective counts depend on how errors correlate within a cluster, and assume this much.
_WITHIN_CLUSTER = 0.2
_MAX_UNITS = 100
_MAX_INSTRUMENTS = 5
_DRAWS = 2048
_BATCH = 10


def effective_units(problem: Problem) -> float:
    """How many equal clusters or rows would hold the instruments' variation as evenly.

    It is Carter, Schnepel and Steigerwald's count, for the first-stage fit.
    """
    counts = []
    for way in problem.design.ways:
        apart, together = way.sums(problem.moved**2), way.sums(problem.moved) ** 2
        shares = apart + _WITHIN_CLUSTER * (together - apart)
        counts.append(float(shares.sum() ** 2 / (shares @ shares)))
    return min(counts)


def can_bootstrap(problem: Problem) -> bool:
    """Whether there are so few clusters or rows, and instruments, that signs are worth drawing."""
    few = problem.design.units <= _MAX_UNITS and problem.z.shape[1] <= _MAX_INSTRUMENTS
    # Signs on the errors would leave out the error in estimated latents.
    return few and problem.design.drift is None


def wild_set(problem: Problem) -> tuple[Interval, ...]:
    """The effects that an Anderson-Rubin test keeps under the null-imposed wild bootstrap.

    Each cluster's y − βx gets a random sign, and the controls are partialled out again. With two
    ways the signs follow the one with fewer clusters, and the two-way test must reject too.
    """
    effects, way = Effects(problem), problem.design.ways[0]
    parts = np.stack([_contributions(problem, way, own) for own in effects.errors.T])
    # Ordered by content, so that the order of the rows does not decide who gets which sign.
    order = np.argsort(way.sums(effects.errors[:, 0] ** 2))
    drawn = np.tensordot(_signs(way.units), parts[:, order], (1, 1)).swapaxes(0, 1)
    # When one or two clusters hold the variation the statistic is tiny, yet still tops its draws.
    least = stats.chi2.isf(2 * MISS_RATE, problem.z.shape[1])

    def excess(angle: float) -> float:
        scores = np.cos(angle) * drawn[0] + np.sin(angle) * drawn[1]
        statistics = quadratic_form(scores.sum(axis=1), scores.swapaxes(1, 2) @ scores)
        critical = max(least, np.quantile(statistics, 1 - MISS_RATE, method="inverted_cdf"))
        return float(statistics[0] - critical * (1 + 1e-9))

    two_way = () if problem.design.crossed is None else Moments(problem).anderson_rubin_set()
    return merged([*effects.kept(excess), *two_way])


def _contributions(problem: Problem, way: SamplingDesign, errors: Array) -> Array:
    """What the errors of each cluster add to the scores (from, to, instruments) of every one."""
    unit = np.arange(way.rows) if way.clusters is None else way.clusters
    parts = []
    for batch in np.array_split(np.arange(way.units), way.units // _BATCH + 1):
        left = problem.partial((unit[:, None] == batch) * (errors / way.root)[:, None])
        parts.append(np.stack([way.sums(left * z[:, None]).T for z in problem.z.T], axis=-1))
    return np.concatenate(parts)


def _signs(units: int) -> Array:
    """Every pattern of signs or a fixed sample of them, starting with the observed one."""
    if 2 ** (units - 1) <= _DRAWS:
        return np.array([(1, *rest) for rest in product((1.0, -1.0), repeat=units - 1)])
    drawn = np.random.default_rng(0).choice([1.0, -1.0], (_DRAWS - 1, units))
    return np.vstack([np.ones(units), drawn])
