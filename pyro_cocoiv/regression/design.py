"""How the rows were sampled: their clusters, their weights and the fixed effects to absorb."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

import numpy as np
from scipy import sparse

from pyro_cocoiv.regression.absorbing import Absorber, degrees_of_freedom, recoded
from pyro_cocoiv.regression.drift import Drift
from pyro_cocoiv.regression.grams import Grams
from pyro_cocoiv.regression.leverage import EffectsHat
from pyro_cocoiv.regression.linalg import (
    RANK_TOLERANCE,
    Array,
    Indices,
    any_whitener,
    orthonormal,
    residual,
    standardized,
)

CHUNK_ROWS, _CHUNK_CELLS = 50_000, 2_000_000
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
    crossed
        The codes of a second way of clustering, which has at least as many groups as the first.
    drift
        The error in the covariates, if they are latents that were estimated from these rows.
    """

    rows: int
    clusters: Indices | None = None
    weights: Array | None = None
    absorbed: Indices | None = None
    crossed: Indices | None = None
    drift: Drift | None = None

    @classmethod
    def of(
        cls, rows: int, clusters: Sequence[Indices], weights: Array | None, absorbed: Indices | None
    ) -> "SamplingDesign":
        """A design from up to two ways of clustering in any order, and weights on any scale."""
        first, second, *_ = *sorted(clusters, key=np.max), None, None
        scaled = None if weights is None else weights / weights.mean()
        return cls(rows, first, scaled, absorbed, second)

    @property
    def units(self) -> int:
        """The number of independent rows or clusters."""
        return self.rows if self.clusters is None else int(self.clusters.max()) + 1

    @cached_property
    def root(self) -> Array:
        """The square roots of the weights."""
        return np.ones(self.rows) if self.weights is None else np.sqrt(self.weights)

    @property
    def ways(self) -> list["SamplingDesign"]:
        """This design under each way of clustering alone."""
        if self.crossed is None:
            return [self]
        return [replace(self, clusters=way, crossed=None) for way in (self.clusters, self.crossed)]

    @cached_property
    def absorbed_dof(self) -> int:
        """The degrees of freedom that the intercept or the fixed effects cost a standard error."""
        clusters = [way for way in (self.clusters, self.crossed) if way is not None]
        if self.absorbed is None or not clusters:
            return self.absorbed_rank
        return degrees_of_freedom(self.absorbed, clusters)

    @cached_property
    def absorbed_rank(self) -> int:
        """The number of parameters in the intercept or the fixed effects."""
        return 1 if self.absorbed is None else degrees_of_freedom(self.absorbed)

    @cached_property
    def absorber(self) -> Absorber | None:
        """What fits the fixed effects, if there are any."""
        return None if self.absorbed is None else Absorber(self.absorbed, self.root**2)

    @cached_property
    def hat(self) -> EffectsHat:
        """The hat matrix of the intercept or the fixed effects."""
        return EffectsHat.of(self.absorbed, self.root, self.absorbed_rank)

    @cached_property
    def partitions(self) -> list[Indices | None]:
        """The clusters, or None for rows. Two ways add the second's codes, and the cells'."""
        if self.clusters is None or self.crossed is None:
            return [self.clusters]
        return [self.clusters, self.crossed, recoded(self.crossed * self.units + self.clusters)]

    @cached_property
    def grams(self) -> Grams:
        """The cache of XᵀX for wide matrices X that have been through :meth:`within`."""
        return Grams()

    def small_sample(self, dof: int) -> float:
        """The CR1 factor on a sandwich: (n − 1) / dof · G / (G − 1), for n rows in G units."""
        return (self.rows - 1) / dof * self.units / (self.units - 1)

    def chunks(self, width: int = 1) -> list[slice]:
        """Consecutive slices of the rows, which bound the memory in use for so many columns."""
        # The products of a chunk's columns should be small beside the chunk.
        step = min(CHUNK_ROWS, max(_CHUNK_CELLS // max(width, 1), 8 * width))
        return [slice(start, start + step) for start in range(0, self.rows, step)]

    def mean(self, values: Array) -> Any:
        """The weighted mean over rows."""
        if self.weights is None:
            return values.mean(axis=0)
        return self.weights @ values / self.weights.sum()

    def demeaned(self, values: Array) -> Array:
        """``values`` less their weighted mean, or less the fixed effects."""
        return self._absorbed(values - self.mean(values))

    def within(self, values: Array) -> Array:
        """√weight · :meth:`demeaned`, so that plain least squares with no intercept is right."""
        return self._weighted(self.demeaned(values))

    def sweep(self, values: Array) -> Array:
        """:meth:`within`, in place."""
        values -= self.mean(values)
        return self._weighted(self._absorbed(values))

    def _absorbed(self, centered: Array) -> Array:
        if self.absorber is not None and centered.size:
            columns = centered[:, None] if centered.ndim == 1 else centered
            effects = self.absorber.effects([(slice(None), columns)])
            for rows in self.chunks(columns.shape[1]):
                columns[rows] -= self.absorber.by_row(effects, rows)
        return centered

    def _weighted(self, values: Array) -> Array:
        if self.weights is not None:
            np.multiply(values.T, self.root, out=values.T)
        return values

    def basis(self, matrix: Array) -> Array:
        """An orthonormal basis of :meth:`within` for columns in any units."""
        return orthonormal(self.within(standardized(matrix)))

    def partial(self, values: Array, basis: Array) -> Array:
        """:meth:`within`, less what a :meth:`basis` explains."""
        return residual(self.within(values), basis)

    def sums(self, scores: Array) -> Array:
        """Sum ``scores`` (rows, k) within ``clusters``, to (units, k)."""
        return scores if self.clusters is None else self._memberships[0] @ scores

    def outer(self, scores: Iterable[tuple[slice, Array]]) -> Array:
        """Σ s·sᵀ over independent units, from chunks of the rows' scores.

        Two ways add up, less the cells that they share (Cameron, Gelbach and Miller 2011). Where
        that is no covariance the cells stay in, which errs on the wide side.
        """
        grams = (total.T @ total for total in self._totals(scores))
        if self.crossed is None:
            return reduce(np.add, grams)
        first, second, cells = grams
        lowest = np.linalg.eigvalsh(first + second - cells).min(initial=np.inf)
        return first + second - cells * (lowest > 0)

    def squares(self, scores: Iterable[tuple[slice, Array]]) -> Array:
        """Σ s² (k,) over independent units: :meth:`outer` for one column at a time."""
        squares = ((total**2).sum(axis=0) for total in self._totals(scores))
        if self.crossed is None:
            return reduce(np.add, squares)
        first, second, cells = squares
        return first + second - cells * (first + second > cells)

    def drifted(self, instruments: Array, targets: Array) -> Any:
        """What estimated latents add to :meth:`outer` of each target's error × each instrument.

        ``instruments`` have been through :meth:`within`, and ``targets`` (rows, any) have not.
        """
        if self.drift is None:
            return np.zeros((instruments.shape[1] * targets.shape[1],) * 2)
        return self.outer([(slice(None), self.drift.scores(instruments, self.within(targets)))])

    def _totals(self, scores: Iterable[tuple[slice, Array]]) -> Iterable[Any]:
        """The chunks as they are, or the clusters' sums under each of ``_memberships``."""
        if self.clusters is None:
            return (chunk for _, chunk in scores)
        totals: list[Any] = [0.0] * len(self._memberships)
        for rows, chunk in scores:
            for position, membership in enumerate(self._memberships):
                totals[position] += membership[:, rows] @ chunk
        return totals

    def score_statistic(self, scores: Array) -> tuple[float, int]:
        """(Σ s)ᵀ·(Σ s·sᵀ)⁻¹·(Σ s) and its rank: χ² if ``scores`` (rows, k) have mean zero."""
        gram = self.outer([(slice(None), scores)])
        whitened = scores.sum(axis=0) @ any_whitener(gram, RANK_TOLERANCE * np.trace(gram))
        return float(whitened @ whitened), len(whitened)

    def folds(self, count: int, seed: int) -> Indices:
        """A random fold for each row. Clusters stay whole."""
        fold = np.random.default_rng(seed).permutation(self.units) % count
        return fold if self.clusters is None else fold[self.clusters]

    def thinned(self, limit: int, key: Array) -> Indices:
        """About ``limit`` rows at random. Large tables of small groups lose whole groups.

        Lots are drawn in the order of ``key`` (rows,), so the order of the rows changes nothing.
        """
        groups = self.clusters if self.absorbed is None else self.absorbed[:, 0]
        if groups is None or groups.max() < _MANY_GROUPS:
            groups = np.arange(self.rows)
        draws = np.empty(groups.max() + 1)
        draws[np.bincount(groups, key).argsort()] = np.random.default_rng(0).random(len(draws))
        return np.flatnonzero(draws[groups] < limit / self.rows)

    def subset(self, rows: Indices) -> "SamplingDesign":
        """The design of some of the rows."""
        return SamplingDesign.of(
            len(rows),
            [recoded(way[rows]) for way in (self.clusters, self.crossed) if way is not None],
            None if self.weights is None else self.weights[rows],
            None if self.absorbed is None else self.absorbed[rows],
        )

    def absorbing(self, codes: Indices) -> "SamplingDesign":
        """The same design with one more fixed effect."""
        absorbed = codes[:, None] if self.absorbed is None else np.c_[self.absorbed, codes]
        return replace(self, absorbed=absorbed)

    def reweighted(self, factors: Array) -> "SamplingDesign":
        """The same design with each weight multiplied by a factor."""
        return replace(self, weights=self.root**2 * factors)

    @cached_property
    def _memberships(self) -> list[sparse.csc_array]:
        """Which rows are in each cluster; with two ways, also in the second's and in each cell."""
        ones, rows = np.ones(self.rows), np.arange(self.rows)
        return [sparse.csc_array((ones, (codes, rows))) for codes in self.partitions]
