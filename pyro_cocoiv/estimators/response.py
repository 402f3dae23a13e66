"""The response curve: a 2SLS slope, plus the bend if there is one."""

from dataclasses import replace

import numpy as np

from pyro_cocoiv.estimators.curvature import Curvature
from pyro_cocoiv.estimators.linear import instrument_weights, two_stage_least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.linalg import Array

# Confounding is never exactly linear in the first-stage error, and the rest leaks into a bend.
# The band allows for this many standard deviations of the outcome's noise.
_BENT_CONFOUNDING = 0.1


def straighten(problem: Problem, curvature: Curvature | None) -> Problem:
    """The same problem with the bend taken out of its outcome."""
    return problem if curvature is None else replace(problem, outcome=curvature.straightened)


class Response:
    """E[y] if every row were given the treatment x, with errors from both stages."""

    def __init__(self, problem: Problem, curvature: Curvature | None) -> None:
        self.curvature, self._treatment = curvature, problem.treatment
        rows = len(problem.treatment)
        # How the straightened outcome moves with each coefficient of the bend.
        bends = np.empty((rows, 0)) if curvature is None else curvature.exposure
        bend = np.empty(0) if curvature is None else curvature.coefficients
        bend_influence = np.empty((rows, 0)) if curvature is None else curvature.influence
        self.straightened = straighten(problem, curvature)
        self.slope = two_stage_least_squares(self.straightened)
        self._coefficients = np.array([self.slope.value, *bend])

        weights = instrument_weights(self.straightened)
        errors = self.straightened.y - self.slope.value * self.straightened.x
        untreated = self.straightened.outcome - self.slope.value * problem.treatment
        slope_influence = weights * errors - bend_influence @ (weights @ bends)
        self._level, self._noise = untreated.mean(), errors.var()
        level_influence = (untreated - self._level) / rows - bend_influence @ bends.mean(axis=0)
        level_influence -= slope_influence * problem.treatment.mean()
        influence = np.column_stack([level_influence, slope_influence, bend_influence])
        self._covariance = problem.covariance(influence)
        runner_up = None if curvature is None else curvature.runner_up
        self._runner_up = None if runner_up is None else Response(problem, runner_up)

    def average_derivative(self) -> Estimate:
        """The mean slope at the observed treatments."""
        if self.curvature is None:
            return self.slope
        slopes = self.curvature.spline.slopes(self._treatment)
        loadings = np.array([1.0, *slopes.mean(axis=0)])
        variance = loadings @ self._covariance[1:, 1:] @ loadings
        value = loadings @ self._coefficients
        if self._runner_up is not None:
            variance += (value - self._runner_up.average_derivative().value) ** 2
        # The slope at the two outermost rows is a guess, which matters if the curve is steep there.
        ends = slopes[[self._treatment.argmin(), self._treatment.argmax()]]
        variance += np.sum((ends @ self._coefficients[1:] / len(slopes) / 2) ** 2)
        return Estimate.wald(value, variance, self.straightened)

    def curve(self, grid: Array) -> tuple[Array, Array]:
        """The curve on ``grid``, and its standard error."""
        basis = self._basis(grid)
        loadings = np.column_stack([np.ones(len(grid)), basis])
        variance = ((loadings @ self._covariance) * loadings).sum(axis=1)
        values = self._level + basis @ self._coefficients
        if self._runner_up is not None:
            variance += (values - self._runner_up.curve(grid)[0]) ** 2
            variance += _BENT_CONFOUNDING**2 * self._noise
        return values, np.sqrt(variance)

    def _basis(self, x: Array) -> Array:
        bends = [] if self.curvature is None else [self.curvature.spline.basis(x)]
        return np.column_stack([x, *bends])
