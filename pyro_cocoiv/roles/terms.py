"""Fixed functions of the covariates: linear, smooth and pairwise terms.

A term is a recipe, so that it can be evaluated on new rows.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.polynomial.legendre import legvander

from pyro_cocoiv.linalg import Array, Indices, whitener

_RANK_POINTS = 512


class Recipe(Protocol):
    """Maps encoded covariates (rows, features) to a few columns (rows, width)."""

    def __call__(self, d: Array) -> Array: ...


@dataclass(frozen=True)
class Linear:
    """Uncorrelated combinations of some features, each with mean zero and variance one."""

    features: Indices
    center: Array
    weights: Array

    @classmethod
    def fitted(cls, d: Array, features: Indices, components: int | None = None) -> "Linear":
        """Span the features, or only their leading principal ``components``."""
        values = d[:, features]
        center, spread = values.mean(axis=0), values.std(axis=0)
        spread[spread == 0] = 1.0
        scaled = (values - center) / spread
        weights = whitener(scaled.T @ scaled / len(d))[:, ::-1][:, :components]
        return cls(features, center, weights / spread[:, None])

    def __call__(self, d: Array) -> Array:
        return (d[:, self.features] - self.center) @ self.weights


@dataclass(frozen=True)
class Polynomial:
    """Legendre polynomials of a feature's rank, which outliers cannot dominate."""

    feature: int
    values: Array
    ranks: Array
    degree: int

    @classmethod
    def fitted(cls, d: Array, feature: int, degree: int) -> "Polynomial":
        """Record the feature's mid-ranks, scaled to [−1, 1]."""
        values, counts = np.unique(d[:, feature], return_counts=True)
        ranks = (2 * np.cumsum(counts) - counts) / len(d) - 1
        kept = np.unique(np.linspace(0, len(values) - 1, _RANK_POINTS).round().astype(int))
        return cls(feature, values[kept], ranks[kept], min(degree, len(values) - 1))

    def __call__(self, d: Array) -> Array:
        ranks = np.interp(d[:, self.feature], self.values, self.ranks)
        unit_variance = np.sqrt(2 * np.arange(1, self.degree + 1) + 1)
        return np.multiply(legvander(ranks, self.degree)[:, 1:], unit_variance, dtype=np.float64)


@dataclass(frozen=True)
class Product:
    """Every product of a column of one recipe with a column of another."""

    first: Recipe
    second: Recipe

    def __call__(self, d: Array) -> Array:
        return (self.first(d)[:, :, None] * self.second(d)[:, None, :]).reshape(len(d), -1)


@dataclass(frozen=True)
class Term:
    """A recipe and the positions of the covariates that it reads."""

    columns: frozenset[int]
    recipe: Recipe
    linear: bool
