"""The products of a wide table's columns, worked out once for all the regressions on them."""

from collections.abc import Callable, Iterable
from functools import reduce

import numpy as np

from pyro_cocoiv.regression.linalg import LARGE, Array

Chunks = Callable[[], Iterable[Array]]

_PROBES = 4
_DECIMALS = 11


class Grams:
    """Keeps the first wide Gram matrix, and lends it to later ones that share its columns.

    A column of order one is known by a few random projections. So it is recognised when rounding
    is all that has changed it, as when it is standardised again.
    """

    def __init__(self) -> None:
        self._kept: tuple[dict[bytes, int], Array] | None = None

    def __call__(self, chunks: Chunks, width: int) -> Array:
        """Σ chunkᵀ · chunk."""
        if width <= LARGE:
            return _gram(chunks)
        marks = _marks(chunks)
        if self._kept is None:
            self._kept = {mark: place for place, mark in enumerate(marks)}, _gram(chunks)
        known, kept = self._kept
        places = np.array([known.get(mark, -1) for mark in marks])
        new = np.flatnonzero(places < 0)
        if len(new) > width / 2:
            return _gram(chunks)
        gram = kept[places][:, places]
        if len(new):
            gram[new] = sum(chunk[:, new].T @ chunk for chunk in chunks())
            gram[:, new] = gram[new].T
        return gram


def _gram(chunks: Chunks) -> Array:
    return reduce(np.add, (chunk.T @ chunk for chunk in chunks()))


def _marks(chunks: Chunks) -> list[bytes]:
    """A fingerprint of each column: its random projections, rounded."""
    rng = np.random.default_rng(0)
    parts = [rng.normal(size=(_PROBES, len(rows))) @ rows / np.sqrt(len(rows)) for rows in chunks()]
    return [mark.tobytes() for mark in np.sum(parts, axis=0).round(_DECIMALS).T]
