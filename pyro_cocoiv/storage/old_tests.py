"""The plan, degrees of freedom and tests of releases 0.1 to 0.3, which their files do not hold."""

from functools import cached_property

import numpy as np
from scipy import optimize, stats

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.plan import Plan
from pyro_cocoiv.estimators.diagnostics import ChiSquaredTest, Effects
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.estimators.problem import Problem
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import residual
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.regressors import Regressors


def old_plan(study: Study, found: Identification, weak: bool) -> Plan:
    """Every term that reads an instrument was one, and Z was used unless those were weak."""
    instruments = tuple(term for term in found.terms if term.columns & found.split)
    controls = tuple(term for term in found.terms if not term.columns & found.split)
    features = study.schema.features(study.schema.positions - found.split)
    regressors = Regressors(instruments, tuple(t for t in controls if not t.linear), features)
    if len(features) * 5 > study.rows:
        regressors = Regressors(instruments, controls, features[:0])
    refusal = "the instruments are weak" if weak else ""
    return Plan(regressors, None, ("z_prediction", "z_contrast"), (), refusal)


class OldDesign(SamplingDesign):
    """Each effect cost its levels, unless it was nested in the clusters."""

    @cached_property
    def absorbed_dof(self) -> int:
        dof = 1
        for codes in () if self.absorbed is None else self.absorbed.T:
            levels = len(np.unique(codes))
            pairs = None if self.clusters is None else codes * self.units + self.clusters
            dof += 0 if pairs is not None and len(np.unique(pairs)) == levels else levels - 1
        return dof


class OldMoments:
    """Tests whose covariance came from the residuals of y and x on the instruments."""

    def __init__(self, problem: Problem) -> None:
        z, design, self._effects = problem.z, problem.design, Effects(problem)
        self.count, self._units, errors = z.shape[1], design.units, self._effects.errors
        scores = np.hstack([z * own[:, None] for own in residual(errors, z).T])
        covariance = problem.covariance(scores) * design.rows / (design.rows - self.count)
        self._covariance = covariance.reshape(2, self.count, 2, self.count).swapaxes(1, 2)
        self._sums = z.T @ errors
        self.first_stage_f = float(np.sum(self._sums[:, 1] ** 2) / np.trace(self._covariance[1, 1]))

    def anderson_rubin_set(self) -> tuple[Interval, ...]:
        count, units = self.count, self._units
        if count >= units - 1:
            return ((-np.inf, np.inf),)
        critical = stats.f.isf(0.05, count, units - count) * count * (units - 1) / (units - count)
        return self._effects.kept(lambda angle: self._statistic(angle) - critical)

    def overidentification(self) -> ChiSquaredTest | None:
        dof, units = self.count - 1, self._units
        if not 1 < self.count < units / 2:
            return None
        start = min(np.linspace(-np.pi / 2, np.pi / 2, 101), key=self._statistic)
        bounds = start - np.pi / 100, start + np.pi / 100
        best = optimize.minimize_scalar(self._statistic, bounds=bounds, options={"xatol": 1e-8}).fun
        p_value = stats.f.sf(best / dof * (units - dof) / (units - 1), dof, units - dof)
        return ChiSquaredTest(float(best), dof, float(p_value))

    def _statistic(self, angle: float) -> float:
        direction = np.array([np.cos(angle), np.sin(angle)])
        covariance = np.tensordot(np.outer(direction, direction), self._covariance)
        misfit = self._sums @ direction
        return float(misfit @ np.linalg.solve(covariance, misfit))
