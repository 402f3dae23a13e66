"""How the rows were sampled: their clusters, their weights and the fixed effects to absorb."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from pyro_cocoiv.regression.linalg import (
    RANK_TOLERANCE,
    Array,
    Indices,
    orthonormal,
    residual,
    standardized,
    whitener,
)

CHUNK_ROWS = 50_000
_MANY_GROUPS = 10_000


@dataclass(frozen=True)
class SamplingDesign:
    """The study design. Every regression goes through it, so none can forget a part of it.

    Attributes
    ----------
    clusters
        A code from 0 up for each row.
    weights
        Positive, with mean one.
    absorbed
        Group codes, of shape (rows, fixed effects).
    """

    rows: int
    clusters: Indices | None = None
    weights: Array | None = None
    absorbed: Indices | None = None

    @property
    def units(self) -> int:
        """The number of independent rows or clusters."""
        return self.rows if self.clusters is None else int(self.clusters.max()) + 1

    @cached_property
    def root(self) -> Array:
        """The square roots of the weights."""
        return np.ones(self.rows) if self.weights is None else np.sqrt(self.weights)

    @cached_property
    def absorbed_dof(self) -> int:
        """The degrees of freedom that the intercept or the fixed effects use up.

        Effects nested in clusters are free, since clustered errors already allow for them.
        """
        if self.absorbed is None:
            return 1
        dof = 1
        for codes in self.absorbed.T:
            levels = len(np.unique(codes))
            pairs = None if self.clusters is None else codes * self.units + self.clusters
            dof += 0 if pairs is not None and len(np.unique(pairs)) == levels else levels - 1
        return dof

    def chunks(self) -> list[slice]:
        """Runs of rows to work through in turn. Absorbing needs all the rows at once."""
        size = CHUNK_ROWS if self.absorbed is None else self.rows
        return [slice(start, start + size) for start in range(0, self.rows, size)]

    def mean(self, values: Array) -> Any:
        """The weighted mean over rows."""
        if self.weights is None:
            return values.mean(axis=0)
        return self.weights @ values / self.weights.sum()

    def demeaned(self, values: Array) -> Array:
        """``values`` less their weighted mean, or less the fixed effects."""
        if self.absorbed is None or not values.size:
            return values - self.mean(values)
        # The absorber's tolerance is absolute, so it gets columns of order one.
        matrix = values.reshape(self.rows, -1)
        weights = None if self.weights is None else self.weights[:, None]
        demeaned = self._absorber.residualize(standardized(matrix), weights) * matrix.std(axis=0)
        return demeaned.reshape(values.shape)

    def within(self, values: Array) -> Array:
        """Demeaned and weighted, so that plain least squares with no intercept is right."""
        demeaned = self.demeaned(values)
        return demeaned if self.weights is None else (demeaned.T * self.root).T

    def basis(self, matrix: Array) -> Array:
        """An orthonormal basis of :meth:`within` for columns in any units."""
        return orthonormal(self.within(standardized(matrix)))

    def partial(self, values: Array, basis: Array) -> Array:
        """:meth:`within`, less what a :meth:`basis` explains."""
        return residual(self.within(values), basis)

    def sums(self, scores: Array) -> Array:
        """Add up rows within clusters, so that the rows of the result are independent."""
        return scores if self.clusters is None else self._membership @ scores

    def outer(self, scores: Iterable[tuple[slice, Array]]) -> Array:
        """Σ s·sᵀ over independent units, from chunks of the rows' scores."""
        return np.sum([chunk.T @ chunk for chunk in self._by_unit(scores)], axis=0)

    def squares(self, scores: Iterable[tuple[slice, Array]]) -> Array:
        """The diagonal of :meth:`outer`."""
        return np.sum([(chunk**2).sum(axis=0) for chunk in self._by_unit(scores)], axis=0)

    def _by_unit(self, scores: Iterable[tuple[slice, Array]]) -> Iterable[Any]:
        if self.clusters is None:
            return (chunk for _, chunk in scores)
        return [sum(self._membership[:, rows] @ chunk for rows, chunk in scores)]

    def score_statistic(self, scores: Array) -> tuple[float, int]:
        """The robust chi-squared statistic that ``scores`` have mean zero, and its rank."""
        sums = self.sums(scores)
        gram = sums.T @ sums
        whitened = sums.sum(axis=0) @ whitener(gram, RANK_TOLERANCE * np.trace(gram))
        return float(whitened @ whitened), len(whitened)

    def folds(self, count: int, seed: int) -> Indices:
        """A random fold for each row. Clusters stay whole."""
        fold = np.random.default_rng(seed).permutation(self.units) % count
        return fold if self.clusters is None else fold[self.clusters]

    def thinned(self, limit: int) -> Indices:
        """About ``limit`` rows at random. Large tables of small groups lose whole groups."""
        groups = self.clusters if self.absorbed is None else self.absorbed[:, 0]
        if groups is None or groups.max() < _MANY_GROUPS:
            groups = np.arange(self.rows)
        draws = np.random.default_rng(0).random(groups.max() + 1)
        return np.flatnonzero(draws[groups] < limit / self.rows)

    def subset(self, rows: Indices) -> "SamplingDesign":
        """The design of some of the rows."""
        return SamplingDesign(
            len(rows),
            None
            if self.clusters is None
            else np.unique(self.clusters[rows], return_inverse=True)[1],
            None if self.weights is None else self.weights[rows] / self.weights[rows].mean(),
            None if self.absorbed is None else self.absorbed[rows],
        )

    def reweighted(self, factors: Array) -> "SamplingDesign":
        """The same design with each weight multiplied by a factor."""
        return replace(self, weights=self.root**2 * factors)

    @cached_property
    def _membership(self) -> sparse.csc_array:
        return sparse.csc_array((np.ones(self.rows), (self.clusters, np.arange(self.rows))))

    @cached_property
    def _absorber(self) -> Any:
        import pyhdfe

        assert self.absorbed is not None
        options = {"tol": 1e-10} if self.absorbed.shape[1] > 1 else None
        return pyhdfe.create(
            self.absorbed, drop_singletons=False, compute_degrees=False, options=options
        )
