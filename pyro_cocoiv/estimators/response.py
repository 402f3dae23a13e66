"""The response curve: a 2SLS slope, plus the bend if there is one."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.estimators.curvature import Curvature
from pyro_cocoiv.estimators.linear import two_stage_least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.series import SeriesCurve
from pyro_cocoiv.regression.linalg import Array

# Confounding is never exactly linear in the first-stage error, and the rest leaks into a bend.
# The band allows for this many standard deviations of the outcome's noise.
_BENT_CONFOUNDING = 0.1


def straighten(problem: Problem, curvature: Curvature | None) -> Problem:
    """The same problem with the bend taken out of its outcome."""
    return problem if curvature is None else replace(problem, outcome=curvature.straightened)


class Response:
    """E[y] if every row were given the treatment x, with errors from both stages."""

    def __init__(self, problem: Problem, curvature: Curvature | None) -> None:
        self.curvature, self.problem = curvature, straighten(problem, curvature)
        problem, design = self.problem, problem.design
        self.slope = two_stage_least_squares(problem)
        no_bend = np.empty((design.rows, 0))
        exposure = no_bend if curvature is None else curvature.exposure
        bend_influence = no_bend if curvature is None else curvature.influence
        bend = () if curvature is None else curvature.coefficients
        self._coefficients = np.array([self.slope.value, *bend])

        weights = problem.slope_weights
        errors = problem.y - self.slope.value * problem.x
        slope_influence = weights * errors - bend_influence @ ((weights * design.root) @ exposure)
        untreated = problem.outcome - self.slope.value * problem.treatment
        self._level, self._noise = design.mean(untreated), errors.var()
        level_influence = design.root**2 * (untreated - self._level) / design.rows
        level_influence -= bend_influence @ design.mean(exposure)
        level_influence -= slope_influence * design.mean(problem.treatment)
        influence = np.column_stack([level_influence, slope_influence, bend_influence])
        self._covariance = problem.covariance(influence)
        runner_up = None if curvature is None else curvature.runner_up
        self._runner_up = None if runner_up is None else Response(problem, runner_up)

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        if self.curvature is None:
            return self.slope
        x = self.problem.treatment
        slopes = self.curvature.spline.slopes(x)
        loadings = np.array([1.0, *self.problem.design.mean(slopes)])
        variance = loadings @ self._covariance[1:, 1:] @ loadings
        value = loadings @ self._coefficients
        if self._runner_up is not None:
            variance += (value - self._runner_up.average_derivative().value) ** 2
        # The slope at the two outermost rows is a guess, which matters if the curve is steep there.
        ends = slopes[[x.argmin(), x.argmax()]]
        variance += np.sum((ends @ self._coefficients[1:] / len(x) / 2) ** 2)
        return Estimate.wald(value, variance, self.problem)

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid``, and its standard error."""
        bends = [] if self.curvature is None else [self.curvature.spline.basis(grid)]
        loadings = np.column_stack([np.ones(len(grid)), grid, *bends])
        variance = ((loadings @ self._covariance) * loadings).sum(axis=1)
        values = self._level + loadings[:, 1:] @ self._coefficients
        if self._runner_up is not None:
            variance += (values - self._runner_up.curve(grid)[0]) ** 2
            variance += _BENT_CONFOUNDING**2 * self._noise
        return values, np.sqrt(variance)

    def with_bend(self, estimate: Estimate) -> Estimate:
        """Another estimator's answer to ``problem``, with the bend and its error added."""
        whole = self.average_derivative()
        variance = max(0.0, whole.std_error**2 - self.slope.std_error**2)
        return estimate.shifted(whole.value - self.slope.value, variance, self.problem)


class BentSeries:
    """A series that was fitted to a straightened outcome, with the bend put back.

    On its own, a quadratic or a kernel cannot follow a steep tail, and its error hides that.
    """

    def __init__(self, series: SeriesCurve, response: Response) -> None:
        self.series, self.response = series, response

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        return self.response.with_bend(self.series.average_derivative())

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid``, and its standard error."""
        values, error = self.series.curve(grid)
        bent, bent_error = self.response.curve(grid)
        line, line_error = Response(self.response.problem, None).curve(grid)
        return values + bent - line, np.sqrt(error**2 + (bent_error**2 - line_error**2).clip(min=0))


class Turned:
    """A curve, turned about ``center`` until its average derivative is ``slope``."""

    def __init__(self, curve: "Curve", slope: float, center: float) -> None:
        self._curve, self._center = curve, center
        self._turn = slope - curve.average_derivative().value

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments, with the error that it had before."""
        estimate = self._curve.average_derivative()
        low, high = (end + self._turn for end in estimate.interval)
        return Estimate(estimate.value + self._turn, estimate.std_error, (low, high))

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid``, and its standard error."""
        values, error = self._curve.curve(grid)
        return values + self._turn * (grid - self._center), error


Curve = Response | SeriesCurve | BentSeries | Turned
