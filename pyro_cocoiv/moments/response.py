"""The response curve that the moments give: a 2SLS line, plus the Gaussian layer's curve."""

from typing import Protocol

import numpy as np

from pyro_cocoiv.moments.linear import Estimate, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.nonlinearity import Nonlinearity

# Confounding is never exactly linear in the first stage's error, and the rest leaks into a curve.
# The band allows for this many standard deviations of the outcome's noise.
_LEAK = 0.1


class Curve(Protocol):
    """E[y] if every row were given the treatment x, in encoded units."""

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid`` (m,), and its standard error."""


class Line:
    """The :class:`Curve` level + β·x, by 2SLS."""

    def __init__(self, moments: Moments) -> None:
        self.moments, self.slope = moments, two_stage_least_squares(moments)

    def average_derivative(self) -> Estimate:
        """β."""
        return self.slope

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The line on ``grid`` (m,), and its standard error."""
        moments, design = self.moments, self.moments.design
        x = moments.treatments[:, 0]
        untreated = moments.outcome - self.slope.value * x
        level = design.mean(untreated)
        influence = design.root**2 * (untreated - level) / design.rows, moments.influence[:, 0]
        loadings = np.column_stack([np.ones(len(grid)), grid - design.mean(x)])
        variance = loadings @ moments.covariance(np.column_stack(influence)) * loadings
        return level + self.slope.value * grid, np.sqrt(variance.sum(axis=1))


class Response:
    """A :class:`Curve` that was fitted to y less a ``nonlinearity``, with that put back.

    The outcome of ``moments`` is that difference. ``base`` is 2SLS unless another is given.
    """

    def __init__(
        self, moments: Moments, nonlinearity: Nonlinearity | None, base: Curve | None = None
    ) -> None:
        self.moments, self.nonlinearity, line = moments, nonlinearity, Line(moments)
        self.slope, self.base = line.slope, base or line
        self.shift, self._variance = 0.0, 0.0
        if nonlinearity is None:
            return
        design, x = moments.design, moments.treatments[:, 0]
        features, by_row = nonlinearity.features(x), nonlinearity.slopes(x)
        slopes = design.mean(by_row)
        # The line takes back what it can of an error in the curve.
        self._center = design.mean(features)
        self._leak = (moments.layer.whitened(moments.slope_weights[:, 0]) * design.root) @ features
        self.shift = float(nonlinearity.weight * slopes @ nonlinearity.mean)
        # The slope at the two outermost rows is a guess, which matters if the curve is steep there.
        ends = nonlinearity.weight * by_row[[x.argmin(), x.argmax()]] @ nonlinearity.mean
        either = np.sqrt(nonlinearity.weight * (1 - nonlinearity.weight))
        variance = nonlinearity.variance(slopes - self._leak, either)
        self._variance = float(variance + np.sum((ends / len(x) / 2) ** 2))

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        return self.shifted(self.base.average_derivative())

    def shifted(self, estimate: Estimate) -> Estimate:
        """A slope for ``moments``, with the nonlinearity's mean slope and its error added."""
        return estimate.shifted(self.shift, self._variance)

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid`` (m,), and its standard error."""
        values, error = self.base.curve(grid)
        if (nonlinearity := self.nonlinearity) is None:
            return values, error
        offset = grid - self.moments.design.mean(self.moments.treatments[:, 0])
        loadings = nonlinearity.features(grid) - self._center - np.outer(offset, self._leak)
        variance = error**2 + nonlinearity.variance(loadings, nonlinearity.doubt)
        variance += nonlinearity.weight * _LEAK**2 * self.moments.residuals.var()
        return values + nonlinearity(grid), np.sqrt(variance)
