"""Regression on many columns of many rows, without ever copying the whole matrix."""

from collections.abc import Callable, Iterator

import numpy as np

from pyro_cocoiv.linalg import Array, whitener
from pyro_cocoiv.sample import Sample

Source = Callable[[slice], Array]


class Span:
    """Some columns, standardised and passed through :meth:`Sample.within`, a chunk at a time.

    ``source`` gives the raw columns for a slice of rows.

    Attributes
    ----------
    scale
        Each raw column's standard deviation, or infinity for a constant.
    gram
        The mean products of the standardised columns.
    weights
        Takes the standardised columns to an orthonormal basis.
    """

    def __init__(self, sample: Sample, source: Source) -> None:
        self.sample, self._source, self._slices = sample, source, sample.chunks()
        self._whole: Array | None = None
        # Measuring from the first row keeps the sums of squares accurate in any units.
        origin = source(slice(0, 1))[0]
        sums = np.zeros((3, len(origin)))
        for rows in self._slices:
            shifted = source(rows) - origin
            sums += [shifted.sum(0), (shifted**2).sum(0), sample.root[rows] ** 2 @ shifted]
        variance = sums[1] / sample.rows - (sums[0] / sample.rows) ** 2
        self.scale = np.where(variance > 0, np.sqrt(variance.clip(min=0)), np.inf)
        self.center = origin + sums[2] / np.sum(sample.root**2)
        if len(self._slices) == 1:
            self._whole = sample.within((source(self._slices[0]) - self.center) / self.scale)
        self.gram: Array = np.sum([chunk.T @ chunk for _, chunk in self.chunks()], 0) / sample.rows
        self.weights = whitener(self.gram)

    @classmethod
    def of(cls, sample: Sample, matrix: Array) -> "Span":
        """The span of a matrix that is already in memory."""
        return cls(sample, matrix.__getitem__)

    @property
    def rank(self) -> int:
        """The number of independent columns."""
        return self.weights.shape[1]

    def chunks(self) -> Iterator[tuple[slice, Array]]:
        """The rows of each chunk, and its columns."""
        for rows in self._slices:
            if self._whole is not None:
                yield rows, self._whole
            else:
                factors = self.sample.root[rows, None]
                yield rows, (self._source(rows) - self.center) / self.scale * factors

    def combine(self, coefficients: Array) -> Array:
        """The columns times ``coefficients``, for every row."""
        result = np.empty((self.sample.rows, *coefficients.shape[1:]))
        for rows, chunk in self.chunks():
            result[rows] = chunk @ coefficients
        return result

    def slopes(self, values: Array) -> Array:
        """The least-squares coefficients of ``values``, which have been through ``within``."""
        products = np.sum([chunk.T @ values[rows] for rows, chunk in self.chunks()], axis=0)
        return self.weights @ (self.weights.T @ products) / self.sample.rows

    def remove_from(self, values: Array) -> Array:
        """Subtract what these columns explain from ``values``, in place."""
        slopes = self.slopes(values)
        for rows, chunk in self.chunks():
            values[rows] -= chunk @ slopes
        return values
