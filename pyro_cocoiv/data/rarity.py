"""The values that too few rows have for anything about them to be shared."""

from collections.abc import Hashable
from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, Indices, Mask


def is_common(values: Array) -> Mask:
    """Whether enough rows share each value for it to be kept."""
    _, inverse, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[inverse] >= MIN_POOLED_ROWS


def pooled_mean(values: Array, common: Mask) -> float:
    """The mean of some rows' values, less a few among ``common`` ones, which it would give away."""
    few = common.any() and np.sum(~common) < MIN_POOLED_ROWS
    return float(np.mean(values[common] if few else values))


def hardly_varies(values: Array) -> bool:
    """Whether only a few rows are recorded, or differ from a value that the others share."""
    known = values[~np.isnan(values)]
    if len(known) < MIN_POOLED_ROWS:
        return True
    same = int(np.sum(known == np.median(known)))
    return same > 1 and len(known) - same < MIN_POOLED_ROWS


def pool_of(counts: Indices) -> Mask:
    """Which levels, with so many rows each, can only be shown together.

    They are the rare ones. If those are few in all, the smallest other level joins them, since
    they would otherwise be what the other levels leave of a total.
    """
    pool = counts < MIN_POOLED_ROWS
    if 0 < counts[pool].sum() < MIN_POOLED_ROWS:
        pool[np.where(pool, np.inf, counts).argmin()] = True
    return pool


@dataclass(frozen=True)
class Rarity:
    """What is rare among a study's covariates.

    Attributes
    ----------
    schema
        The study's, with the rare levels and the columns of numbers that hardly vary withheld.
    features, usual
        The features of ``d`` that are withheld or flag a few gaps, and what most rows have there.
    categories
        The features of each categorical column that has some of those.
    columns
        The names of the covariates that hardly vary at all.
    """

    schema: Schema
    features: Indices
    usual: Array
    categories: tuple[Indices, ...]
    columns: frozenset[Hashable]

    @classmethod
    def of(cls, study: Study) -> "Rarity":
        """Count the rows that have each value."""
        schema, d = study.schema, study.d
        shown, features, categories, constant = [], list[int](), [], set()
        for j, column in enumerate(schema.covariates):
            own = schema.features([j])
            column, rare = _withheld(column, d[:, own])
            shown.append(column)
            features += own[rare].tolist()
            if rare.any() and column.kind == "categorical":
                categories.append(own)
            if rare.any() and hardly_varies(column.decode(d[:, own])):
                constant.add(column.name)
        found = np.array(features, np.intp)
        return cls(
            replace(schema, covariates=tuple(shown)),
            found,
            np.array([np.median(d[:, feature]) for feature in found]),
            tuple(categories),
            frozenset(constant),
        )

    def __bool__(self) -> bool:
        return bool(len(self.features)) or any(own.withheld for own in self.schema.covariates)

    def merges(self, d: Array) -> Indices:
        """Pairs (any, 2) of a rare level's feature and that of the commonest level in ``d``."""
        pairs = []
        for own in self.categories:
            if (commonest := own[d[:, own].sum(axis=0).argmax()]) not in self.features:
                pairs += [(feature, commonest) for feature in np.intersect1d(own, self.features)]
        return np.array(pairs, np.intp).reshape(-1, 2)

    def ordinary(self, d: Array) -> Array:
        """The rows ``d`` with each rare value replaced by its column's commonest.

        A category that has only rare levels is at its mean.
        """
        rows = merged(d, self.merges(d))
        rows[:, self.features] = self.usual
        for own in (own for own in self.categories if np.isin(own, self.features).all()):
            rows[:, own] = d[:, own].mean(axis=0)
        return rows

    def linear(self, features: Indices, center: Array, weights: Array) -> tuple[Array, Array]:
        """The ``center`` and ``weights`` (features, any) of sums, without their rare features."""
        rare = np.isin(features, self.features)
        center, weights = np.where(rare, 0.0, center), np.where(rare[:, None], 0.0, weights)
        for own in self.categories:
            # Least squares makes a category's weights sum to zero, which would give the rest away.
            if np.isin(own, features).all() and (common := np.isin(features, own) & ~rare).any():
                weights[common] -= np.average(weights[common], axis=0, weights=center[common])
        return center, weights


def merged(d: Array, merges: Indices) -> Array:
    """A copy of ``d`` in which the first level of each pair in ``merges`` has become the second."""
    rows = d.copy()
    for rare, commonest in merges:
        rows[:, commonest] += rows[:, rare]
        rows[:, rare] = 0.0
    return rows


def _withheld(column: Column, block: Array) -> tuple[Column, Mask]:
    """The column as it may be shared, and which of its features ``block`` (rows, any) are rare."""
    rare = np.zeros(column.width, bool)
    if column.kind == "image":
        return column, rare
    if column.kind == "continuous":
        values = column.decode(block)
        rare[:] = hardly_varies(values), *map(hardly_varies, block.T[1:])
        return column.withholding_value(values) if rare[0] else column, rare
    codes = block.argmax(axis=1) if column.kind == "categorical" else block[:, 0].astype(np.intp)
    few = np.bincount(codes, minlength=len(column.levels) + column.has_gaps) < MIN_POOLED_ROWS
    if column.kind != "coded":
        rare[:] = few if column.kind == "categorical" else few.any()
    return column.withholding(np.flatnonzero(few[: len(column.levels)]).tolist()), rare
