"""Instrument strength, and tests that impose their null: Anderson-Rubin's and Hansen's J."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import optimize, stats

from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array

# Montiel Olea and Pflueger's 5% critical value for a bias of 10% of the worst case.
WEAK_F = 23.1
_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 81)


@dataclass(frozen=True)
class ChiSquaredTest:
    """A test statistic, its degrees of freedom and its p-value."""

    statistic: float
    dof: int
    p_value: float


def effective_f(problem: Problem) -> float:
    """The effective F of Montiel Olea and Pflueger; with one instrument, the robust F."""
    z, noise = problem.z, problem.x - problem.moved
    scores = ((rows, z[rows] * noise[rows, None]) for rows in problem.design.chunks())
    correction = problem.small_sample * problem.dof / max(1, problem.dof + 1 - z.shape[1])
    variance = correction * problem.design.squares(scores).sum()
    variance += np.trace(problem.design.drifted(z, problem.treatment[:, None]))
    return float(np.sum((z.T @ problem.x) ** 2) / max(variance, 1e-300))


def endogeneity(problem: Problem) -> ChiSquaredTest:
    """Do OLS and 2SLS differ? Durbin, Wu and Hausman's test, in Wooldridge's robust form.

    It is the Wald test of the first stage's residual, added to the regression of y on x.
    """
    x, y, noise = problem.x, problem.y, problem.x - problem.moved
    added = noise - x * (x @ noise) / (x @ x)
    if added @ added <= 1e-12 * (x @ x):
        return ChiSquaredTest(0.0, 1, 1.0)
    slope = added @ y / (added @ added)
    errors = y - x * (x @ y) / (x @ x) - slope * added
    variance = problem.variance(added * errors) * problem.dof / max(1, problem.dof - 1)
    variance /= float(added @ added) ** 2
    # The slope is the gap between the two estimates, over the residual's share of x.
    variance += problem.drift_variance(problem.slope) * float(x @ x / (noise @ noise)) ** 2
    statistic = float(slope**2 / variance)
    return ChiSquaredTest(statistic, 1, float(stats.f.sf(statistic, 1, problem.design.units - 1)))


class Effects:
    """Every effect as an angle, so that a finite grid is fine near 2SLS and reaches infinity.

    For β = ``center`` + ``scale``·tan θ, y − βx is a multiple of ``errors`` @ (cos θ, sin θ).
    """

    def __init__(self, problem: Problem) -> None:
        errors = problem.errors
        self.center = problem.slope
        self.scale = float(errors.std() / np.linalg.norm(problem.moved))
        self.mixing = np.array([[1, 0], [-self.center, -self.scale]]) / errors.std()
        self.errors = np.column_stack([problem.y, problem.x]) @ self.mixing

    def angle(self, effect: float) -> float:
        """The θ of this β."""
        return float(np.arctan((effect - self.center) / self.scale))

    def kept(self, excess: Callable[[float], float]) -> tuple[Interval, ...]:
        """The effects at whose angles ``excess`` is not positive, as disjoint, ordered pieces."""
        inside = np.array([excess(angle) <= 0 for angle in _ANGLES])
        crossings = (_ANGLES[k : k + 2] for k in np.flatnonzero(np.diff(inside)))
        angles = [optimize.brentq(excess, *ends, xtol=1e-11) for ends in crossings]
        edges = [-np.inf, *(float(self.center + self.scale * np.tan(a)) for a in angles), np.inf]
        return tuple(pairwise(edges))[0 if inside[0] else 1 :: 2]


class Moments:
    """The instruments' products with y − βx, which have mean zero however weak they are.

    Their covariance is taken at the β under test. One from a regression's residuals is too small
    for rare categories and few clusters, which that regression fits.
    """

    def __init__(self, problem: Problem) -> None:
        z, design, self.effects = problem.z, problem.design, Effects(problem)
        self.count, self.units, errors = z.shape[1], design.units, self.effects.errors
        scores = (
            (rows, np.hstack([z[rows] * own[rows, None] for own in errors.T]))
            for rows in design.chunks()
        )
        self._sums, self._level = z.T @ errors, design.level
        covariance = design.outer(scores) * design.rows / (problem.dof + 1)
        targets = np.column_stack([problem.outcome, problem.treatment]) @ self.effects.mixing
        covariance += design.drifted(z, targets)
        self._covariance = covariance.reshape(2, self.count, 2, self.count).swapaxes(1, 2)

    def anderson_rubin_set(self) -> tuple[Interval, ...]:
        """The effects that an Anderson-Rubin test keeps."""
        critical = stats.chi2.ppf(self._level, self.count)
        return self.effects.kept(lambda angle: self._statistic(angle) - critical)

    def p_value(self, effect: float) -> float:
        """Anderson and Rubin's, for this effect."""
        return float(stats.chi2.sf(self._statistic(self.effects.angle(effect)), self.count))

    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J, continuously updated: do the instruments agree? None if it cannot be told."""
        if not 1 < self.count < self.units / 2:
            return None
        start, step = min(_ANGLES[::2], key=self._statistic), _ANGLES[2] - _ANGLES[0]
        best = optimize.minimize_scalar(
            self._statistic, bounds=(start - step, start + step), options={"xatol": 1e-8}
        )
        dof = self.count - 1
        return ChiSquaredTest(float(best.fun), dof, float(stats.chi2.sf(best.fun, dof)))

    def _statistic(self, angle: float) -> float:
        direction = np.array([np.cos(angle), np.sin(angle)])
        covariance = np.tensordot(np.outer(direction, direction), self._covariance)
        return float(quadratic_form(self._sums @ direction, covariance))


def quadratic_form(sums: Array, covariance: Array) -> Array:
    """sᵀ·V⁻¹·s over the last axes. A slight ridge covers a V from too few clusters."""
    ridge = 1e-12 * np.trace(covariance, axis1=-2, axis2=-1)[..., None, None] + 1e-300
    solved = np.linalg.solve(covariance + ridge * np.eye(sums.shape[-1]), sums[..., None])
    return np.sum(sums * solved[..., 0], axis=-1)
