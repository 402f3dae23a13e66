"""Fixed functions of the covariates: linear, smooth and pairwise terms.

A term is a transform, so that it can be evaluated on new rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.polynomial.legendre import legvander
from numpy.polynomial.polynomial import polyvander

from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.rarity import Rarity, is_common, pooled_mean
from pyro_cocoiv.regression.linalg import Array, Indices, combined, principal_axes, products

# The positions of the covariates that are instruments.
Split = frozenset[int]

_RANK_POINTS = 512
_KEPT_FEATURES = 16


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
        weights = principal_axes(scaled.T @ scaled / len(d))[:, :components]
        return cls(features, center, weights / spread[:, None])

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        return self.weights.shape[1]

    def __call__(self, d: Array) -> Array:
        return combined(d[:, self.features] - self.center, self.weights)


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
        kept = np.linspace(0, len(values) - 1, min(len(values), _RANK_POINTS)).round().astype(int)
        return cls(feature, values[kept], ranks[kept], min(degree, len(values) - 1))

    def pooled(self, d: Array) -> "Polynomial":
        """Nearly the same function, with knots that are means of rows and so nobody's value."""
        column = np.sort(d[:, self.feature])
        pools = np.array_split(np.arange(len(d)), min(len(d) // MIN_POOLED_ROWS, _RANK_POINTS))
        common, ranks = is_common(column), np.interp(column, self.values, self.ranks)
        means = [[pooled_mean(own[at], common[at]) for at in pools] for own in (column, ranks)]
        values, first = np.unique(means[0], return_index=True)
        return replace(self, values=values, ranks=np.take(means[1], first))

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        return self.degree

    def __call__(self, d: Array) -> Array:
        # Sorted values are looked up so much faster that the sort pays.
        ranks, order = np.empty(len(d)), (column := d[:, self.feature]).argsort()
        ranks[order] = np.interp(column[order], self.values, self.ranks)
        unit_variance = np.sqrt(2 * np.arange(1, self.degree + 1) + 1)
        return np.multiply(legvander(ranks, self.degree)[:, 1:], unit_variance, dtype=np.float64)


@dataclass(frozen=True)
class Powers:
    """The square and higher powers of one linear combination. Ranks would miss their tails."""

    base: Linear
    degree: int

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        return self.degree - 1

    def __call__(self, d: Array) -> Array:
        return np.asarray(polyvander(self.base(d)[:, 0], self.degree)[:, 2:], np.float64)


@dataclass(frozen=True)
class Squashed:
    """Legendre polynomials of a standardised combination, squashed so that no outlier dominates.

    There is one for each entry of ``center``, which is taken off it.
    """

    base: Linear
    center: Array

    @classmethod
    def fitted(cls, d: Array, base: Linear, degree: int) -> "Squashed":
        """The polynomials up to ``degree``, each with mean zero on these rows."""
        return cls(base, cls(base, np.zeros(degree))(d).mean(axis=0))

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        return len(self.center)

    def __call__(self, d: Array) -> Array:
        return legvander(np.tanh(self.base(d)[:, 0] / 2), self.width)[:, 1:] - self.center


@dataclass(frozen=True)
class Step:
    """Whether a feature is above a threshold."""

    feature: int
    threshold: float
    width = 1

    def pooled(self, d: Array) -> "Step":
        """Nearly the same step, at the mean of the rows on either side, or none if one has few."""
        values = np.sort(d[:, self.feature])
        below = int(np.searchsorted(values, self.threshold))
        if min(below, len(values) - below) < MIN_POOLED_ROWS:
            return replace(self, threshold=-np.inf if 2 * below < len(values) else np.inf)
        window = slice(below - MIN_POOLED_ROWS, below + MIN_POOLED_ROWS)
        return replace(self, threshold=pooled_mean(values[window], is_common(values)[window]))

    def __call__(self, d: Array) -> Array:
        return (d[:, [self.feature]] > self.threshold).astype(float)


@dataclass(frozen=True)
class Product:
    """Every product of a column of one transform with a column of another."""

    first: "Transform"
    second: "Transform"

    @property
    def width(self) -> int:
        """The number of columns that it gives."""
        return self.first.width * self.second.width

    def __call__(self, d: Array) -> Array:
        return products(self.first(d), self.second(d))


# Each maps encoded covariates (rows, features) to a few columns (rows, width).
Transform = Linear | Polynomial | Powers | Squashed | Step | Product


def anonymized(transform: Transform, d: Array) -> Transform:
    """Nearly the same transform, holding no value of the rows ``d`` that it was fitted to."""
    if isinstance(transform, Product):
        return Product(anonymized(transform.first, d), anonymized(transform.second, d))
    return transform.pooled(d) if isinstance(transform, Polynomial | Step) else transform


def without_rare(transform: Transform, rarity: Rarity) -> Transform:
    """The transform as it is on most rows, with nothing of the rare features."""
    if isinstance(transform, Product):
        return Product(*(without_rare(own, rarity) for own in (transform.first, transform.second)))
    if isinstance(transform, Linear):
        return _linear_without_rare(transform, rarity)
    if isinstance(transform, Powers | Squashed):
        return replace(transform, base=_linear_without_rare(transform.base, rarity))
    if transform.feature not in rarity.features:
        return transform
    if isinstance(transform, Step):
        return replace(transform, threshold=np.inf)
    return replace(transform, values=np.zeros(1), ranks=np.zeros(1))


def _linear_without_rare(line: Linear, rarity: Rarity) -> Linear:
    return Linear(line.features, *rarity.linear(line.features, line.center, line.weights))


@dataclass(frozen=True)
class Term:
    """A transform and the positions of the covariates whose values it reads.

    A flag for missing values reads none, so that it is a control whatever its column is.
    """

    columns: frozenset[int]
    transform: Transform
    linear: bool

    @property
    def plain(self) -> bool:
        """Whether it is a sum of columns, as the ``linear`` terms and a wide block's extras are."""
        return isinstance(self.transform, Linear)

    def __mul__(self, other: "Term") -> "Term":
        return Term(self.columns | other.columns, Product(self.transform, other.transform), False)

    def of_degree(self, degree: int) -> "Term":
        """This term, which is a polynomial, at another degree as far as its values allow."""
        curve = self.transform
        assert isinstance(curve, Polynomial)
        return replace(self, transform=replace(curve, degree=min(degree, len(curve.values) - 1)))


class Evaluator:
    """Evaluates transforms on some rows, and keeps the polynomials of the last few features."""

    def __init__(self, d: Array) -> None:
        self._d = d
        # By the id of the knots, which all degrees share, and which the entry keeps alive.
        self._polynomials: dict[int, tuple[Polynomial, Array]] = {}

    def __call__(self, transform: Transform) -> Array:
        """The transform's columns. They may be shared, and must not be changed."""
        if isinstance(transform, Product):
            return products(self(transform.first), self(transform.second))
        if not isinstance(transform, Polynomial):
            return transform(self._d)
        key = id(transform.ranks)
        if key not in self._polynomials or self._polynomials[key][0].degree < transform.degree:
            if len(self._polynomials) > _KEPT_FEATURES:
                del self._polynomials[next(iter(self._polynomials))]
            self._polynomials[key] = transform, transform(self._d)
        return self._polynomials[key][1][:, : transform.degree]

    def joined(self, terms: Sequence[Term]) -> Array:
        """The terms' columns side by side."""
        edges = np.cumsum([0, *(term.transform.width for term in terms)])
        result = np.empty((len(self._d), edges[-1]), order="F")
        for term, (start, stop) in zip(terms, pairwise(edges), strict=True):
            result[:, start:stop] = self(term.transform)
        return result


def evaluate(terms: Sequence[Term], d: Array) -> Array:
    """The terms' columns side by side."""
    return Evaluator(d).joined(terms)
