"""Instrument strength, the Anderson-Rubin confidence set and the over-identification test."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import linalg, optimize, stats

from pyro_cocoiv.estimators.intervals import MISS_RATE, Interval, merged, scaled
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.linalg import Array, residual


@dataclass(frozen=True)
class ChiSquaredTest:
    """A test statistic, its degrees of freedom and its p-value."""

    statistic: float
    dof: int
    p_value: float


class Moments:
    """The instruments' coefficients for y and for x, with their robust joint covariance.

    At the true effect β, the coefficients for y − βx are zero however weak the instruments are.
    """

    def __init__(self, problem: Problem) -> None:
        z, rows = problem.z, len(problem.z)
        self.count, self.units = z.shape[1], problem.design.units
        # Work on a scale where the effect is of order one.
        self.unit = problem.y.std() / problem.x.std()
        targets = [values / values.std() for values in (problem.y, problem.x)]
        self.outcome, self.treatment = (z.T @ values / rows for values in targets)
        errors = [residual(values, z)[:, None] for values in targets]
        scores = (
            (own, np.hstack([z[own] * error[own] for error in errors]))
            for own in problem.design.chunks()
        )
        covariance = (
            problem.design.outer(scores) * problem.small_sample / rows / (rows - self.count)
        )
        (self._yy, yx), (xy, self._xx) = (np.hsplit(half, 2) for half in np.vsplit(covariance, 2))
        self._cross = yx + xy

    @property
    def first_stage_f(self) -> float:
        """The effective F of Montiel Olea and Pflueger; with one instrument, the robust F."""
        return float(self.treatment @ self.treatment / np.trace(self._xx))

    def anderson_rubin_set(self) -> tuple[Interval, ...]:
        """The effects that a 95% Anderson-Rubin test keeps, as disjoint, ordered pieces.

        The statistic equals its critical value where a matrix quadratic in β is singular, so
        the ends are eigenvalues and no grid is needed.
        """
        if self.count >= self.units - 1:
            return ((-np.inf, np.inf),)
        # Hotelling's form allows for estimating the covariance from few units.
        critical = stats.f.isf(MISS_RATE, self.count, self.units - self.count)
        critical *= self.count * (self.units - 1) / (self.units - self.count)
        a, b = self.outcome, self.treatment
        constant = critical * self._yy - np.outer(a, a)
        linear = np.outer(a, b) + np.outer(b, a) - critical * self._cross
        quadratic = critical * self._xx - np.outer(b, b)
        unit, zero = np.eye(self.count) * np.trace(self._xx), np.zeros_like(constant)
        roots = linalg.eigvals(
            np.block([[zero, unit], [-constant, -linear]]),
            np.block([[unit, zero], [zero, quadratic]]),
        )
        real = np.sort(roots[np.isfinite(roots) & (np.abs(roots.imag) < 1e-9)].real)
        return merged(
            [
                scaled(piece, self.unit)
                for piece in pairwise([-np.inf, *real, np.inf])
                if self._statistic(np.tan(np.arctan(piece).mean())) <= critical
            ]
        )

    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J, continuously updated: do the instruments agree? None if there is one."""
        if not 1 < self.count < self.units / 2:
            return None
        angles = np.linspace(-np.pi / 2, np.pi / 2, 41)[1:-1]
        two_stage = np.arctan(self.treatment @ self.outcome / (self.treatment @ self.treatment))
        start = min([two_stage, *angles], key=lambda angle: self._statistic(np.tan(angle)))
        best = optimize.minimize_scalar(
            lambda angle: self._statistic(np.tan(angle)),
            bounds=(start - np.pi / 40, start + np.pi / 40),
            options={"xatol": 1e-8},
        )
        dof = self.count - 1
        scaled = best.fun / dof * (self.units - dof) / (self.units - 1)
        return ChiSquaredTest(
            float(best.fun), dof, float(stats.f.sf(scaled, dof, self.units - dof))
        )

    def _statistic(self, effect: float) -> float:
        misfit: Array = self.outcome - effect * self.treatment
        covariance = self._yy - effect * self._cross + effect**2 * self._xx
        return float(misfit @ np.linalg.solve(covariance, misfit))
