"""What fixed effects do to a sample. Each function takes group codes (rows, fixed effects)."""

from collections.abc import Iterable, Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices, Mask

_TOLERANCE = 1e-11
_MAX_ITERATIONS = 10_000
_LIGHTEST = 1e-12
# The most solved columns that are kept, and the most values in them.
_KEPT_COLUMNS, _KEPT_VALUES = 128, 10_000_000
# Up to so many groups in the coarser of two effects, factoring is quicker than iterating.
_FACTORED = 500
# Columns are solved for so many at a time, since the solver makes several copies of them.
_BATCH = 32


class Absorber:
    """Weighted least squares on fixed effects, at little more than the cost of a group mean.

    Rows with the same groups form a cell, and only cells' means matter. A cell that has a group of
    the finest effect to itself, like a worker who never moves, is fitted exactly. So the solver
    sees only the cells that link groups. With units and periods, or any two effects of which one is
    coarse, it factors their equations once. Otherwise it iterates, and its answers are kept, since
    an analysis meets the same columns many times, in one unit or another.

    Attributes
    ----------
    cell
        The cell of each row.
    """

    def __init__(self, absorbed: Indices, weights: Array) -> None:
        codes = sorted(map(recoded, absorbed.T), key=np.max, reverse=True)
        cell = reduce(lambda cell, group: recoded(cell * (group.max() + 1) + group), codes)
        groups = np.empty((cell.max() + 1, len(codes)), np.uint32)
        groups[cell] = np.column_stack(codes)
        linking = np.bincount(groups[:, 0])[groups[:, 0]] > 1
        self._count, self._linked = len(groups), int(linking.sum())
        # The linking cells come first, so that they are a slice of all the cells.
        self.cell = recoded(np.arange(self._count) + self._count * ~linking)[cell]
        totals = np.bincount(self.cell, weights).astype(float)
        self._shares = weights / totals[self.cell]
        self._groups, self._weights = np.asfortranarray(groups[linking]), totals[: self._linked]
        self._factored = len(codes) == 2 and codes[1].max() < _FACTORED
        none = np.empty((0, self._linked))
        # Columns of length one, and what the effects leave of them, each as (any, linked cells).
        self._solved = none, none

    def effects(self, chunks: Iterable[tuple[slice, Array]]) -> Array:
        """What the effects fit (columns, cells), from chunks of centred columns."""
        means = reduce(np.add, (self._means(rows, chunk) for rows, chunk in chunks))
        unexplained = self._solve if self._factored else self._recall_or_solve
        for start in range(0, len(means), _BATCH) if self._linked else ():
            batch = means[start : start + _BATCH, : self._linked]
            batch -= unexplained(np.ascontiguousarray(batch))
        return means

    def by_row(self, effects: Array, rows: slice) -> Array:
        """The result of :meth:`effects` for some rows, as (rows, columns)."""
        return effects.take(self.cell[rows], axis=1).T

    def _means(self, rows: slice, chunk: Array) -> Array:
        cell, shares = self.cell[rows], self._shares[rows]
        means = np.empty((chunk.shape[1], self._count))
        for mean, column in zip(means, chunk.T, strict=True):
            mean[:] = np.bincount(cell, shares * column, self._count)
        return means

    def _recall_or_solve(self, means: Array) -> Array:
        lengths = np.linalg.norm(means, axis=1, keepdims=True)
        units, (known, answers) = means / np.where(lengths > 0, lengths, 1), self._solved
        result, new = np.empty_like(means), np.ones(len(means), bool)
        for j, k in np.argwhere(units @ known.T > 1 - _TOLERANCE):
            if np.linalg.norm(units[j] - known[k]) < _TOLERANCE / 100:
                result[j], new[j] = answers[k], False
        if new.any():
            result[new] = self._solve(units[new])
            room = min(_KEPT_COLUMNS, _KEPT_VALUES // self._linked) - len(known)
            if len(kept := np.flatnonzero(new)[:room]):
                self._solved = np.vstack([known, units[kept]]), np.vstack([answers, result[kept]])
        return result * lengths

    def _solve(self, means: Array) -> Array:
        from within import LsmrOptions

        options = LsmrOptions(_TOLERANCE, _MAX_ITERATIONS)
        result = self._solver.solve_batch(means.T, options)
        if not all(result.converged):
            raise InputError("The absorbed effects cannot be told apart. Absorb fewer of them.")
        return result.demeaned.T

    @cached_property
    def _solver(self) -> Any:
        from within import PreconditionerConfig, Solver, config

        # New rows may weigh next to nothing, and the solver stalls on weights that rounding hides.
        weights = self._weights.clip(min=_LIGHTEST * self._weights.max())
        if not self._factored:
            return Solver(self._groups, weights)
        exact = config.LocalSolverConfig(schur=config.Schur.exact(), dense_threshold=_FACTORED)
        return Solver(self._groups, weights, PreconditionerConfig.Additive(exact))

    def __getstate__(self) -> dict[str, Any]:
        # The solver is compiled code, which cannot be pickled.
        return {name: value for name, value in vars(self).items() if name != "_solver"}


def recoded(codes: Indices) -> Indices:
    """The same groups, numbered from 0 with no number left out."""
    if len(codes) and codes.min() >= 0 and codes.max() < 4 * len(codes):
        return (np.cumsum(np.bincount(codes) > 0) - 1)[codes]
    return pd.factorize(codes, sort=True)[0]


def singletons(absorbed: Indices) -> Mask:
    """The rows that their own fixed effects fit exactly. Removing one can expose another."""
    kept = np.arange(len(absorbed))
    while len(kept):
        shared = np.all([np.bincount(codes)[codes] > 1 for codes in absorbed[kept].T], axis=0)
        if shared.all():
            break
        kept = kept[shared]
    return ~np.isin(np.arange(len(absorbed)), kept)


def degrees_of_freedom(absorbed: Indices, clusters: Sequence[Indices] = ()) -> int:
    """The parameters that the effects use, intercept included.

    Two effects share a parameter for each set of groups that rows connect, so a nested one adds
    nothing. Effects nested in ``clusters`` are free, since clustered errors allow for them.
    """
    finest_first = sorted(map(recoded, absorbed.T), key=np.max, reverse=True)
    total = 1
    for position, codes in enumerate(finest_first):
        if not any(nested(codes, cluster) for cluster in clusters):
            finer = finest_first[:position]
            shared = max((_components(codes, other) for other in finer), default=1)
            total += int(codes.max()) + 1 - shared
    return total


def nested(inner: Indices, outer: Indices) -> bool:
    """Whether each group of ``inner``, numbered from 0, lies in one group of ``outer``."""
    last = np.zeros(inner.max() + 1, outer.dtype)
    last[inner] = outer
    return bool((last[inner] == outer).all())


def _components(first: Indices, second: Indices) -> int:
    size = first.max() + second.max() + 2
    links = sparse.coo_array((np.ones(len(first)), (first, first.max() + 1 + second)), (size, size))
    return int(connected_components(links, directed=False)[0])
