"""The first-stage F, Anderson-Rubin set and J test of releases 0.1 and 0.2."""

from itertools import pairwise

import numpy as np
from scipy import optimize, stats

from pyro_cocoiv.storage.legacy.regression import Array, FirstStage, Interval
from pyro_cocoiv.storage.legacy.study import Content


class Moments:
    """The sums zᵀ(y − βx), with a covariance from the residuals of y and x on the instruments.

    ``y`` (rows,) is net of the controls. Each β is an angle θ, by β = 2SLS + scale · tan θ, so
    that a finite grid is fine near 2SLS and reaches infinity.
    """

    def __init__(self, stage: FirstStage, y: Array) -> None:
        z, rows, self._units = stage.z, stage.design.rows, stage.design.units
        self.count, self._center = z.shape[1], stage.slope_weights @ y
        errors = y - self._center * stage.x
        self._scale = errors.std() / np.linalg.norm(stage.fitted)
        targets = np.column_stack([errors, -self._scale * stage.x]) / errors.std()
        self._sums = z.T @ targets
        scores = np.hstack([z * each[:, None] for each in (targets - z @ self._sums / rows).T])
        covariance = stage.covariance(scores) * rows / (rows - self.count)
        self._covariance = covariance.reshape(2, self.count, 2, self.count).swapaxes(1, 2)
        self.first_stage_f = float(np.sum(self._sums[:, 1] ** 2) / np.trace(self._covariance[1, 1]))

    def anderson_rubin_set(self) -> list[Interval]:
        """The slopes that the 5% test keeps, as disjoint intervals in order."""
        count, units = self.count, self._units
        if count >= units - 1:
            return [(-np.inf, np.inf)]
        critical = stats.f.isf(0.05, count, units - count) * count * (units - 1) / (units - count)
        grid = np.linspace(-np.pi / 2, np.pi / 2, 81)
        kept = np.array([self._statistic(angle) <= critical for angle in grid])
        crossings = [
            optimize.brentq(lambda a: self._statistic(a) - critical, *grid[k : k + 2], xtol=1e-11)
            for k in np.flatnonzero(np.diff(kept))
        ]
        edges = [-np.inf, *(self._center + self._scale * np.tan(crossings)), np.inf]
        return list(pairwise(edges))[0 if kept[0] else 1 :: 2]

    def overidentification(self) -> Content | None:
        """Hansen's continuously updated J. None for one instrument, or for too few clusters."""
        dof, units = self.count - 1, self._units
        if not 1 < self.count < units / 2:
            return None
        start = min(np.linspace(-np.pi / 2, np.pi / 2, 101), key=self._statistic)
        bounds = start - np.pi / 100, start + np.pi / 100
        best = optimize.minimize_scalar(self._statistic, bounds=bounds, options={"xatol": 1e-8}).fun
        p_value = stats.f.sf(best / dof * (units - dof) / (units - 1), dof, units - dof)
        return {"statistic": float(best), "dof": dof, "p_value": float(p_value)}

    def _statistic(self, angle: float) -> float:
        direction = np.array([np.cos(angle), np.sin(angle)])
        covariance = np.tensordot(np.outer(direction, direction), self._covariance)
        misfit = self._sums @ direction
        return float(misfit @ np.linalg.solve(covariance, misfit))
