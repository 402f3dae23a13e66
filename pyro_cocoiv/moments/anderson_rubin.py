"""Tests that impose their null, and so hold however weak the instruments are."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.intervals import Interval
from pyro_cocoiv.regression.linalg import Array, quadratic_form

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 81)


class Angles:
    """Effects as angles, so that a finite grid is fine near 2SLS and reaches infinity.

    For β = ``center`` + ``scale``·tan θ, y − x·β is a multiple of ``errors`` @ :meth:`direction`.
    ``errors`` (n, 1 + p) is [y, x] @ ``mixing``.
    """

    def __init__(self, moments: Moments) -> None:
        noise = moments.residuals.std()
        self.center, self.scale = moments.slopes, noise / np.linalg.norm(moments.fitted, axis=0)
        self.mixing = np.diag([1, *-self.scale]) / noise
        self.mixing[1:, 0] = -self.center / noise
        self.errors = np.column_stack([moments.y, moments.x]) @ self.mixing

    def of(self, effects: ArrayLike) -> Array:
        """The θ (p,) of this β."""
        return np.arctan((np.asarray(effects) - self.center) / self.scale)

    @staticmethod
    def direction(angles: ArrayLike) -> Array:
        """The unit vector (1 + p,) along (1, tan θ)."""
        direction = np.append(1.0, np.tan(angles))
        return direction / np.linalg.norm(direction)

    def kept(self, excess: Callable[[float], float]) -> tuple[Interval, ...]:
        """One treatment's effects at whose angles ``excess`` is not positive, as ordered pieces."""
        (center,), (scale,) = self.center, self.scale
        inside = np.array([excess(angle) <= 0 for angle in _ANGLES])
        crossings = (_ANGLES[k : k + 2] for k in np.flatnonzero(np.diff(inside)))
        angles = [optimize.brentq(excess, *ends, xtol=1e-11) for ends in crossings]
        edges = [-np.inf, *(float(center + scale * np.tan(angle)) for angle in angles), np.inf]
        return tuple(pairwise(edges))[0 if inside[0] else 1 :: 2]


class AndersonRubin:
    """The statistic s(β)ᵀ·V(β)⁻¹·s(β) for s(β) = zᵀ(y − x·β), which is χ²(k) at the true β.

    V is taken at the β under test. One from a regression's residuals is too small for rare
    categories and few clusters, which that regression fits.
    """

    def __init__(self, moments: Moments) -> None:
        z, design, self._angles = moments.z, moments.design, Angles(moments)
        self._count, self._units, errors = z.shape[1], design.units, self._angles.errors
        scores = (
            (rows, np.hstack([z[rows] * error[rows, None] for error in errors.T]))
            for rows in design.chunks()
        )
        covariance = design.outer(scores) * design.rows / max(2, moments.span.dof)
        targets = np.column_stack([moments.outcome, moments.treatments]) @ self._angles.mixing
        covariance += design.drifted(z, targets)
        self._sums = z.T @ errors
        self._covariance = covariance.reshape(self._sums.T.shape * 2).swapaxes(1, 2)

    def confidence_set(self, level: float) -> tuple[Interval, ...]:
        """The effects of one treatment that the test keeps."""
        critical = stats.chi2.ppf(level, self._count)
        return self._angles.kept(lambda angle: self._statistic(angle) - critical)

    def p_value(self, effects: ArrayLike) -> float:
        """The p-value for β (p,) being these effects."""
        return float(stats.chi2.sf(self._statistic(self._angles.of(effects)), self._count))

    def overidentification(self) -> ChiSquaredTest | None:
        """Hansen's J, continuously updated: the statistic's minimum over β, which is χ²(k − p).

        It is None without a spare instrument, or with too few clusters to estimate V.
        """
        treatments = len(self._angles.center)
        if not treatments < self._count < self._units / 2:
            return None
        starts = (angle * axis for axis in np.eye(treatments) for angle in _ANGLES[::2])
        best = optimize.minimize(self._statistic, min(starts, key=self._statistic)).fun
        dof = self._count - treatments
        return ChiSquaredTest(float(best), dof, float(stats.chi2.sf(best, dof)))

    def _statistic(self, angles: ArrayLike) -> float:
        direction = Angles.direction(angles)
        covariance = np.tensordot(np.outer(direction, direction), self._covariance)
        return float(quadratic_form(self._sums @ direction, covariance))
