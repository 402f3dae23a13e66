"""Regression on many columns of many rows, without ever copying a large matrix whole."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import FAINTEST, Array, Indices, subtracted, whitener

ChunkReader = Callable[[Any], Array]

# A span of at most so many values keeps them. A larger one reads its chunks again at each use.
_HELD_CELLS = 40_000_000

# An analysis meets the same controls many times. A span holds its design and its matrix, so their
# ids are not reused.
_IN_USE: WeakValueDictionary[tuple[int, int, bytes | None], "Span"] = WeakValueDictionary()


class Span:
    """Standardised columns, passed through :meth:`SamplingDesign.within` a chunk at a time.

    ``read`` gives the raw columns for some rows.

    Attributes
    ----------
    scale
        Each raw column's standard deviation, or infinity for a constant.
    gram
        The mean products of the standardised columns.
    """

    def __init__(self, design: SamplingDesign, read: ChunkReader) -> None:
        # Measuring from the first row keeps the sums of squares accurate in any units.
        origin = read(slice(0, 1))[0]
        self.design, self.read, self._slices = design, read, design.chunks(len(origin))
        self._whole: Array | None = None
        self._effects: Array | None = None
        held = None
        if design.rows * len(origin) <= _HELD_CELLS:
            held = np.empty((design.rows, len(origin)), order="F")
            for rows in self._slices:
                held[rows] = read(rows)
            read = held.__getitem__
        self._read = read
        sums = np.zeros((3, len(origin)))
        for rows in self._slices:
            shifted = read(rows) - origin
            sums += [
                np.ones(len(shifted)) @ shifted,
                np.einsum("ij,ij->j", shifted, shifted),
                design.root[rows] ** 2 @ shifted,
            ]
        variance = sums[1] / design.rows - (sums[0] / design.rows) ** 2
        self.scale = np.where(variance > 0, np.sqrt(variance.clip(min=0)), np.inf)
        self.center = origin + sums[2] / np.sum(design.root**2)
        if design.absorber is not None and len(origin):
            self._effects = design.absorber.effects(
                (rows, self._scaled(rows)) for rows in self._slices
            )
        if held is not None:
            for rows in self._slices:
                held[rows] = self._within(rows)
            self._whole = held
        products = design.grams(lambda: (chunk for _, chunk in self.chunks()), len(origin))
        self.gram = products / design.rows

    @classmethod
    def of(cls, design: SamplingDesign, matrix: Array, columns: Indices | None = None) -> "Span":
        """The span of some ``columns`` of a matrix, or of all. It is shared while it is in use."""
        chosen = slice(None) if columns is None else columns
        key = id(design), id(matrix), None if columns is None else columns.tobytes()
        if (span := _IN_USE.get(key)) is None:
            span = _IN_USE[key] = cls(design, lambda rows: matrix[rows][:, chosen])
        return span

    @property
    def rank(self) -> int:
        """The number of independent columns."""
        return self.weights.shape[1]

    @property
    def dof(self) -> int:
        """The rows, less these columns and the intercept or fixed effects."""
        return self.design.rows - self.rank - self.design.absorbed_dof

    @cached_property
    def weights(self) -> Array:
        """Takes the standardised columns to an orthonormal basis."""
        return whitener(self.gram)

    @cached_property
    def basis(self) -> Array:
        """The orthonormal basis (n, rank) itself, with columns of length one."""
        return self.combine(self.weights / np.sqrt(self.design.rows))

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        """The rows of each chunk, and its columns."""
        for rows in self._slices:
            yield rows, self._within(rows) if self._whole is None else self._whole[rows]

    def combine(self, coefficients: Array) -> Array:
        """The columns times ``coefficients``, for every row."""
        result = np.empty((self.design.rows, *coefficients.shape[1:]), order="F")
        for rows, chunk in self.chunks():
            np.matmul(coefficients.T, chunk.T, out=result[rows].T)
        return result

    def moments(self, values: Array) -> Array:
        """Xᵀ·values (columns, m), for ``values`` (n, m) that have been through ``within``."""
        return np.sum([chunk.T @ values[rows] for rows, chunk in self.chunks()], axis=0)

    def slopes(self, values: Array) -> Array:
        """(XᵀX)⁺·Xᵀ·values (columns, m), for ``values`` that have been through ``within``."""
        return self.weights @ (self.weights.T @ self.moments(values)) / self.design.rows

    def remove_from(self, values: Array) -> Array:
        """Subtract what these columns explain from ``values``, in place."""
        slopes = self.slopes(values)
        for rows, chunk in self.chunks():
            subtracted(values[rows], chunk, slopes)
        return values

    def partial(self, values: Array) -> Array:
        """:meth:`SamplingDesign.within`, less what these columns explain."""
        return self.remove_from(self.design.within(values))

    def regression(self, values: Array) -> tuple[Array, Array]:
        """The slopes (columns, m) and intercepts (m,) of ``values`` (n, m), in their own units."""
        slopes = self.slopes(self.design.within(values)) / self.scale[:, None]
        return slopes, self.design.mean(values) - self.center @ slopes

    def excluded(self, instruments: Array) -> tuple[Array, Array]:
        """A basis z (n, k) of what ``instruments`` add to these columns, and its weights.

        z is :meth:`partial` of ``instruments @ weights``, and zᵀz = n·I.

        Raises
        ------
        InputError
            If they add nothing.
        """
        given = Span.of(self.design, instruments)
        z = self.remove_from(given.combine(np.eye(len(given.scale))))
        gram = z.T @ z / len(z)
        weights = whitener(gram)
        if gram.diagonal().max(initial=0.0) < FAINTEST:
            raise InputError("The instruments are constant once the controls are held fixed.")
        for rows in self._slices:
            z[rows, : weights.shape[1]] = z[rows] @ weights
        return z[:, : weights.shape[1]], weights / given.scale[:, None]

    def _scaled(self, rows: slice) -> Array:
        chunk = self._read(rows) - self.center
        chunk /= self.scale
        return chunk

    def _within(self, rows: slice) -> Array:
        chunk, design = self._scaled(rows), self.design
        if design.absorber is not None and self._effects is not None:
            chunk -= design.absorber.by_row(self._effects, rows)
        if design.weights is not None:
            chunk *= design.root[rows, None]
        return chunk
