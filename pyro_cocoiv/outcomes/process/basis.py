"""The features of a Gaussian process: products of lines and waves from up to three axes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.regression.gaussian import totals
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.regression.waves import Axis

# So many columns at a time stay in the cache, where a matrix of them all would be fresh memory.
_BLOCK = 16

# A matrix (factors, n), or its rows.
Factors = Array | Sequence[Array]


def saved_axis(inputs: Array, columns: Indices, waves: int, direction: Array | None = None) -> Axis:
    """:meth:`Axis.of` for an axis that a saved fit keeps, whose ends must not show an outlier."""
    return Axis.of(inputs, columns, waves, direction, MIN_POOLED_ROWS)


def in_blocks(matrix: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """The columns of a matrix, a few at a time."""
    return (matrix[:, start : start + _BLOCK] for start in range(0, matrix.shape[1], _BLOCK))


def joined(blocks: Iterable[Array], rows: int, width: int) -> Array:
    """Blocks of columns as one matrix (rows, width). Each is dropped before the next is made."""
    matrix, start = np.empty((width, rows)).T, 0
    for block in blocks:
        matrix[:, start : start + block.shape[1]] = block
        start += block.shape[1]
    assert start == width
    return matrix


@dataclass(frozen=True)
class Basis:
    """Features of inputs (n, any) whose first column is the argument, such as the treatment.

    The *factors* are a constant and then each axis's lines and waves. They fall into *pieces*:
    2j is the line of axis j, 2j + 1 is its curve, and the last is the constant.

    Attributes
    ----------
    terms
        The three factors (terms, 3) that each feature multiplies. Zero is the constant.
    propensity
        A function of the inputs, which the axes read as one more of them.
    """

    axes: tuple[Axis, ...]
    terms: Indices = field(default_factory=lambda: np.zeros((0, 3), np.intp))
    propensity: "Expansion | None" = None

    @property
    def constant(self) -> int:
        """The piece that the constant is."""
        return 2 * len(self.axes)

    @cached_property
    def pieces(self) -> Indices:
        """Each factor's piece."""
        counts = [count for axis in self.axes for count in (axis.lines, axis.waves)]
        return np.append(self.constant, np.repeat(np.arange(self.constant), counts)).astype(np.intp)

    @cached_property
    def frequencies(self) -> Array:
        """Each factor's, which is zero but for the waves."""
        each = (part for axis in self.axes for part in (np.zeros(axis.lines), axis.frequencies))
        return np.concatenate([[0.0], *each])

    @cached_property
    def variances(self) -> Array:
        """Each factor's mean square over the rows."""
        each = ((np.full(axis.lines, 1 / axis.lines), axis.variances) for axis in self.axes)
        return np.concatenate([[1.0], *(part for parts in each for part in parts)])

    @cached_property
    def moving(self) -> Indices:
        """For each piece, 1 if it moves with the argument and otherwise 0."""
        return np.append(np.repeat([axis.pull != 0 for axis in self.axes], 2), 0).astype(np.intp)

    def extended(self, inputs: Array) -> Array:
        """The inputs as the axes read them."""
        if self.propensity is None:
            return inputs
        return np.column_stack([inputs, self.propensity(inputs)])

    def factors(self, inputs: Array) -> Array:
        """All the factors (factors, n)."""
        inputs = self.extended(inputs)
        blocks = chain([np.ones((len(inputs), 1))], (axis.factors(inputs).T for axis in self.axes))
        return joined(blocks, len(inputs), len(self.pieces)).T

    def moved(self, factors: Array, inputs: Array, shifts: Array | None = None) -> list[Array]:
        """The ``factors`` of the same rows, at ``inputs`` that differ only in the argument.

        They are averaged over any ``shifts`` (any,) of that argument. Those that do not move are
        shared, and not copied.
        """
        rows, start = list(factors), 1
        for axis in self.axes:
            end = start + axis.lines + axis.waves
            if axis.pull:
                rows[start:end] = axis.factors(inputs, shifts)
            start = end
        return rows

    def blocks(self, factors: Factors) -> Iterator[Array]:
        """The features (n, any) a few at a time, given the :meth:`factors`."""
        for terms in in_blocks(self.terms.T):
            block = np.empty((terms.shape[1], len(factors[0])))
            for feature, (first, second, third) in zip(block, terms.T.tolist(), strict=True):
                np.multiply(factors[first], factors[second], out=feature)
                if third:
                    feature *= factors[third]
            yield block.T

    def products(self, factors: Factors) -> Array:
        """All the features (n, terms)."""
        return joined(self.blocks(factors), len(factors[0]), len(self.terms))

    def weighted(self, factors: Factors, weights: Array) -> Array:
        """The sum (n,) of the features times their ``weights`` (terms,)."""
        pairs = zip(self.blocks(factors), in_blocks(weights[None]), strict=True)
        return sum((block @ own[0] for block, own in pairs), np.zeros(len(factors[0])))

    def __call__(self, inputs: Array) -> Array:
        return self.products(self.factors(inputs))

    def means(self, inputs: Array, grid: Array, shares: Array) -> Array:
        """The features (groups, grid, terms) at each argument in ``grid``, averaged over rows.

        ``shares`` (groups, n) are the rows' weights. No term has two factors that move.
        """
        factors, inputs = self.factors(inputs), self.extended(inputs)
        moves = self.moving[self.pieces].astype(bool)
        factors[moves] = 1.0
        rest, mover = self.products(factors), (self.terms * moves[self.terms]).sum(axis=1)
        means = np.repeat((shares @ rest)[:, None], len(grid), axis=1)
        for j, axis in ((j, axis) for j, axis in enumerate(self.axes) if axis.pull):
            own = np.flatnonzero(self.pieces[mover] // 2 == j)
            place = mover[own] - np.flatnonzero(self.pieces == 2 * j)[0]
            start = axis.line(inputs)[0] - axis.pull * inputs[:, 0]
            # Rows that start close together share one evaluation of the waves.
            cell = np.unique(start.round(2), return_inverse=True)[1]
            starts = np.bincount(cell, start) / np.bincount(cell)
            sums = np.array([totals(rest[:, own], cell, weights) for weights in shares])
            for k, value in enumerate(grid):
                waves = axis.along(starts[None] + axis.pull * value)[place]
                means[:, k, own] = np.einsum("gct,tc->gt", sums, waves)
        return means

    def trimmed(self) -> "Basis":
        """The same features, from axes without the waves beyond any that a term uses.

        The first axis keeps one in any case, so that it still knows its domain.
        """
        used, kept, axes = np.isin(np.arange(len(self.pieces)), self.terms), [0], []
        for j, axis in enumerate(self.axes):
            lines, waves = (np.flatnonzero(self.pieces == piece) for piece in (2 * j, 2 * j + 1))
            count = max(np.flatnonzero(used[waves]) + 1, default=int(j == 0))
            axes.append(axis.first(int(count)))
            kept += [*lines, *waves[:count]]
        return replace(self, axes=tuple(axes), terms=np.searchsorted(kept, self.terms))

    def among(self, axes: range) -> tuple["Basis", Indices]:
        """The basis of the terms that read only these consecutive axes, and their positions."""
        owner = self.pieces[self.terms] // 2
        kept = np.flatnonzero(np.isin(owner, [*axes, len(self.axes)]).all(axis=1))
        skipped = np.sum(self.pieces // 2 < axes.start)
        terms = (self.terms[kept] - skipped).clip(min=0)
        return replace(self, axes=self.axes[axes.start : axes.stop], terms=terms), kept


@dataclass(frozen=True)
class Expansion:
    """A fitted function: ``slopes`` on the inputs, plus ``weights`` on a basis."""

    slopes: Array
    basis: Basis
    weights: Array

    def __call__(self, inputs: Array) -> Array:
        return inputs @ self.slopes + self.basis.weighted(self.basis.factors(inputs), self.weights)
