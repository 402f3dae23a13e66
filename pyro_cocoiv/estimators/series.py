"""Curves that are a weighted sum of features of the treatment, and Poly2SLS as one of them."""

from collections.abc import Callable

import numpy as np

from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array, orthonormal, standardized

# An instrument that keeps less than this share of its variance is a copy of the others.
_NEW_INSTRUMENT = 1e-6

_STEP = 1e-4


class SeriesCurve:
    """h(x) = level + features(x) · θ, for any estimator with θ = operatorᵀ · y."""

    def __init__(
        self, moments: Moments, features: Callable[[Array], Array], operator: Array
    ) -> None:
        self.moments, self._features = moments, features
        design, observed = moments.design, features(moments.treatments[:, 0])
        self._coefficients = operator.T @ moments.y
        untreated = moments.outcome - observed @ self._coefficients
        influence = operator * moments.partial(untreated)[:, None]
        self._level = design.mean(untreated)
        level_influence = design.root**2 * (untreated - self._level) / design.rows
        level_influence -= influence @ design.mean(observed)
        self._covariance = moments.covariance(np.column_stack([level_influence, influence]))
        # A penalised estimator would not return its own fit. That gap stands for its bias.
        gap = influence.sum(axis=0)
        gap = np.array([-gap @ design.mean(observed), *gap])
        self._covariance += np.outer(gap, gap)

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments, or the step between two arms."""
        x = self.moments.treatments[:, 0]
        if len(np.unique(x)) == 2:
            low, high = np.full_like(x, x.min()), np.full_like(x, x.max())
        else:
            low, high = x - _STEP * x.std(), x + _STEP * x.std()
        slopes = (self._features(high) - self._features(low)) / (high - low)[:, None]
        loadings = self.moments.design.mean(slopes)
        variance = loadings @ self._covariance[1:, 1:] @ loadings
        return Estimate.of(loadings @ self._coefficients, variance, self.moments)

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid``, and its standard error."""
        loadings = np.column_stack([np.ones(len(grid)), self._features(grid)])
        variance = ((loadings @ self._covariance) * loadings).sum(axis=1)
        return self._level + loadings[:, 1:] @ self._coefficients, np.sqrt(variance.clip(min=0))


def poly2sls(moments: Moments, degree: int = 2) -> SeriesCurve:
    """2SLS on powers of the treatment, each projected on a polynomial of the instruments.

    Powers of the first-stage fit are not E[xᵏ | z], so they serve only as instruments. The
    degree is lowered where the instruments or the treatment take too few values for it.
    """
    x, root = moments.treatments[:, 0], moments.design.root
    center, scale = x.mean(), x.std()
    moved = moments.fitted[:, 0] / root / scale
    unmoved = (moments.baseline[:, 0] - center) / scale
    products = [moved**j * unmoved**k for j in range(1, degree + 1) for k in range(degree + 1 - j)]
    # Without controls ``unmoved`` is constant, up to rounding that scaling would blow up.
    products = products if moments.span.rank else [moved**j for j in range(1, degree + 1)]
    extra = moments.partial(standardized(np.column_stack(products)))
    instruments = orthonormal(np.hstack([moments.z, extra]), _NEW_INSTRUMENT)
    powers = np.arange(1, min(degree, instruments.shape[1], len(np.unique(x)) - 1) + 1)

    def features(values: Array) -> Array:
        return ((values[:, None] - center) / scale) ** powers

    fitted = instruments @ (instruments.T @ moments.partial(features(x))) / len(x)
    return SeriesCurve(moments, features, np.linalg.pinv(fitted).T.astype(float))
