"""The response curve of one treatment: a 2SLS slope, plus the bend if there is one."""

from typing import Protocol

import numpy as np

from pyro_cocoiv.moments.linear import Estimate, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.curvature import Curvature

# Confounding is never exactly linear in the first-stage error, and the rest leaks into a bend.
# The band allows for this many standard deviations of the outcome's noise.
_BENT_CONFOUNDING = 0.1


class Curve(Protocol):
    """E[y] if every row were given the treatment x, in encoded units."""

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid`` (m,), and its standard error."""


def straighten(moments: Moments, curvature: Curvature | None) -> Moments:
    """The same moments with the bend taken out of their outcome."""
    return moments if curvature is None else moments.with_outcome(curvature.straightened)


class Response:
    """The :class:`Curve` level + β·x + bend(x), with errors from both stages.

    The outcome of ``moments`` must already be free of the bend: see :func:`straighten`.
    """

    def __init__(self, moments: Moments, curvature: Curvature | None) -> None:
        self.moments, self.curvature = moments, curvature
        design, x = moments.design, moments.treatments[:, 0]
        self.slope = two_stage_least_squares(moments)
        no_bend = np.empty((design.rows, 0))
        exposure = no_bend if curvature is None else curvature.exposure
        bend_influence = no_bend if curvature is None else curvature.influence
        bend = () if curvature is None else curvature.coefficients
        self._coefficients = np.array([self.slope.value, *bend])

        leak = (moments.slope_weights[:, 0] * design.root) @ exposure
        slope_influence = moments.influence[:, 0] - bend_influence @ leak
        untreated = moments.outcome - self.slope.value * x
        self._level, self._noise = design.mean(untreated), moments.residuals.var()
        level_influence = design.root**2 * (untreated - self._level) / design.rows
        level_influence -= bend_influence @ design.mean(exposure)
        level_influence -= slope_influence * design.mean(x)
        influence = np.column_stack([level_influence, slope_influence, bend_influence])
        self._covariance = moments.covariance(influence)
        other = None if curvature is None else curvature.runner_up
        self._runner_up = None if other is None else Response(straighten(moments, other), other)

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        if self.curvature is None:
            return self.slope
        x = self.moments.treatments[:, 0]
        slopes = self.curvature.spline.slopes(x)
        loadings = np.array([1.0, *self.moments.design.mean(slopes)])
        variance = loadings @ self._covariance[1:, 1:] @ loadings
        value = loadings @ self._coefficients
        if self._runner_up is not None:
            variance += (value - self._runner_up.average_derivative().value) ** 2
        # The slope at the two outermost rows is a guess, which matters if the curve is steep there.
        ends = slopes[[x.argmin(), x.argmax()]]
        variance += np.sum((ends @ self._coefficients[1:] / len(x) / 2) ** 2)
        return Estimate.of(value, variance, self.moments)

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid`` (m,), and its standard error."""
        bends = [] if self.curvature is None else [self.curvature.spline.basis(grid)]
        loadings = np.column_stack([np.ones(len(grid)), grid, *bends])
        variance = ((loadings @ self._covariance) * loadings).sum(axis=1)
        values = self._level + loadings[:, 1:] @ self._coefficients
        if self._runner_up is not None:
            variance += (values - self._runner_up.curve(grid)[0]) ** 2
            variance += _BENT_CONFOUNDING**2 * self._noise
        return values, np.sqrt(variance)

    def with_bend(self, estimate: Estimate) -> Estimate:
        """Another estimator's slope for ``moments``, with the bend and its error added."""
        whole = self.average_derivative()
        variance = max(0.0, whole.std_error**2 - self.slope.std_error**2)
        return estimate.shifted(whole.value - self.slope.value, variance)


class BentSeries:
    """A :class:`Curve` that was fitted to a straightened outcome, with the bend put back.

    On its own, a quadratic or a kernel cannot follow a steep tail, and its error hides that.
    """

    def __init__(self, series: Curve, response: Response) -> None:
        self.series, self.response = series, response

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        return self.response.with_bend(self.series.average_derivative())

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid`` (m,), and its standard error."""
        values, error = self.series.curve(grid)
        bent, bent_error = self.response.curve(grid)
        line, line_error = Response(self.response.moments, None).curve(grid)
        return values + bent - line, np.sqrt(error**2 + (bent_error**2 - line_error**2).clip(min=0))
