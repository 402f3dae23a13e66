"""Where there are more curves and pairs than can be weighed, find those worth offering."""

from collections.abc import Sequence

import numpy as np
from scipy import special

from pyro_cocoiv.regression.linalg import (
    RANK_TOLERANCE,
    Array,
    Indices,
    side_by_side,
    standardized,
    unit_columns,
)
from pyro_cocoiv.roles.terms import Polynomial

FeaturePair = tuple[int, int]

_CURVE_DEGREE, _MAX_PAIRS = 8, 100
# The chance that any idle pair is put on offer.
_CHANCE = 0.1
# Two columns whose ranks correlate this closely are one variable, and get no surface.
_ALIKE = 0.95


def ranked(d: Array, columns: Indices, targets: Array) -> list[int]:
    """The columns by how well they and their squares go with the targets, whatever their order."""
    targets = (targets - targets.mean(axis=0)) / targets.std(axis=0).clip(min=RANK_TOLERANCE)
    scores = []
    for j in columns:
        centered = d[:, j] - d[:, j].mean()
        shapes = centered, centered**2
        scores.append(sum(np.sum((f @ targets) ** 2) / (f @ f or np.inf) for f in shapes))
    return columns[np.argsort(scores)[::-1]].tolist()


def most_curved(d: Array, columns: list[int], residuals: Array, count: int) -> list[int]:
    """The ``count`` columns whose curves explain most of ``residuals`` (n, any), in their order."""
    if len(columns) <= count:
        return columns
    residuals = unit_columns(residuals)
    scores = [np.sum((_polynomials(d, j, _CURVE_DEGREE).T @ residuals) ** 2) for j in columns]
    return [columns[k] for k in np.sort(np.argsort(scores)[::-1][:count])]


def paired_off(
    d: Array, columns: Sequence[int], residuals: Array, degree: int
) -> list[FeaturePair]:
    """The pairs of columns that stand out in explaining ``residuals`` (n, any), best first.

    At ``degree`` 1 that is by their product. Above it, it is by the further products of their
    polynomials.
    """
    if len(columns := [j for j in columns if np.ptp(d[:, j])]) < 2:
        return []
    sides = [
        standardized(d[:, [j]]) if degree == 1 else _polynomials(d, j, degree) for j in columns
    ]
    w, starts = side_by_side(sides, len(d)), np.cumsum([0, *(s.shape[1] for s in sides[:-1])])
    counted, pairs = np.ones((w.shape[1],) * 2), np.triu_indices(len(columns), 1)
    counted[np.ix_(starts, starts)] = degree == 1
    if degree > 1:
        # A surface in age and its square is a curve in age.
        ranks, owner = w[:, starts], np.repeat(range(len(sides)), [s.shape[1] for s in sides])
        counted *= (np.abs(ranks.T @ ranks) < _ALIKE * len(d))[np.ix_(owner, owner)]

    def by_pair(cells: Array) -> Array:
        return np.add.reduceat(np.add.reduceat(cells * counted, starts), starts, axis=1)[pairs]

    dof, squares = by_pair(counted).clip(min=1), w**2
    limit, scores = special.chdtri(dof, _CHANCE / dof.size / residuals.shape[1]), 0 * dof
    for column in unit_columns(residuals).T:
        weighted = w * column[:, None]
        variances = ((weighted**2).T @ squares).clip(min=RANK_TOLERANCE)
        scores = np.maximum(scores, by_pair((weighted.T @ w) ** 2 / variances) / limit)
    best = np.argsort(-scores)[: min(_MAX_PAIRS, np.sum(scores > 1))]
    return [(columns[pairs[0][k]], columns[pairs[1][k]]) for k in best]


def _polynomials(d: Array, column: int, degree: int) -> Array:
    """Orthonormal polynomials of a column's rank, by rising degree and with mean square one."""
    values = standardized(Polynomial.fitted(d, column, degree)(d))
    return np.linalg.qr(values)[0] * np.sqrt(len(d))
