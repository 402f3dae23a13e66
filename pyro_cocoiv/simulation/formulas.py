"""Find the columns that others determine, such as a square or the last of a set of dummies."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from pyro_cocoiv.regression.linalg import Array

# The search takes a time that grows as the cube of the columns.
MAX_COLUMNS = 100
_PROBE_ROWS = 1000
# A little over the rounding error of single precision.
_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Formula:
    """Σ weight · Π columns, where each of the ``terms`` has the positions of its factors."""

    terms: tuple[tuple[int, ...], ...]
    weights: tuple[float, ...]

    @property
    def inputs(self) -> set[int]:
        """The columns that it reads."""
        return {position for term in self.terms for position in term}

    def __call__(self, values: Array) -> Array:
        factors = np.array([values[:, list(term)].prod(axis=1) for term in self.terms])
        # Twelve places undo the sum's rounding error, so that a zero stays one.
        return (np.array(self.weights) @ factors).round(12)

    def moved(self, place: dict[int, int]) -> "Formula":
        """The same formula for columns that have moved to these places."""
        return Formula(tuple(tuple(place[j] for j in term) for term in self.terms), self.weights)


def find_formulas(values: Array, stages: Array, redundant: Collection[int]) -> dict[int, Formula]:
    """By column of ``values`` (rows, columns): a product of two others, or a sum if ``redundant``.

    A formula holds in every row, reads no column of a later stage, and never leads back to itself.
    """
    probe = np.nan_to_num(values[:: len(values) // _PROBE_ROWS + 1])
    found: dict[int, Formula] = {}

    def reaches(inputs: set[int], target: int) -> bool:
        return target in inputs or any(
            reaches(found[j].inputs, target) for j in inputs & set(found)
        )

    for target, formula in (*_products(probe), *_sums(probe, redundant)):
        inputs, column = formula.inputs, values[:, target]
        if (
            target in found
            or reaches(inputs, target)
            or (stages[list(inputs)] > stages[target]).any()
        ):
            continue
        if np.allclose(formula(values), column, 0, _TOLERANCE * np.nanmax(np.abs(column)), True):
            found[target] = formula
    return found


def _products(probe: Array) -> Iterator[tuple[int, Formula]]:
    sizes = np.linalg.norm(probe, axis=0).clip(min=1e-300)
    for first in np.flatnonzero(np.ptp(probe, axis=0)):
        products = probe[:, first : first + 1] * probe[:, first:]
        lengths = np.linalg.norm(products, axis=0).clip(min=1e-300)
        cosines = (products / lengths).T @ (probe / sizes)
        for second, target in np.argwhere(np.abs(cosines) > 1 - _TOLERANCE**2):
            weight = cosines[second, target] * sizes[target] / lengths[second]
            term = int(first), int(first + second)
            # Under one-sided compliance x = x·z, which says nothing of how x arises.
            if target not in term and np.ptp(probe[:, term[1]]):
                yield int(target), Formula((term,), (float(f"{weight:.7g}"),))


def _sums(probe: Array, redundant: Collection[int]) -> Iterator[tuple[int, Formula]]:
    terms = [(), *((j,) for j in range(probe.shape[1]) if j not in redundant)]
    columns = np.column_stack([probe[:, list(term)].prod(axis=1) for term in terms])
    sizes = np.linalg.norm(columns, axis=0).clip(min=1e-300)
    # With few rows, any column is a sum of the others.
    for target in redundant if len(probe) > 2 * len(terms) else ():
        weights = np.linalg.lstsq(columns / sizes, probe[:, target], rcond=None)[0]
        kept = np.flatnonzero(np.abs(weights) > _TOLERANCE * np.abs(weights).max())
        if len(kept):
            rounded = (float(f"{weights[k] / sizes[k]:.7g}") for k in kept)
            yield target, Formula(tuple(terms[k] for k in kept), tuple(rounded))
