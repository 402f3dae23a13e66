"""Linear estimators, from linearmodels."""

from typing import Any

from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.regression.linalg import Array

_FEW_INSTRUMENTS = 8


def two_stage_least_squares(problem: Problem) -> Estimate:
    """2SLS with an intercept, and robust or clustered errors."""
    from linearmodels.iv import IV2SLS

    # Many instruments and their first-stage fit give the same answer, and the fit is one column.
    few = problem.z.shape[1] <= _FEW_INSTRUMENTS
    return _fit(IV2SLS, problem, problem.z if few else problem.moved[:, None] / problem.moved.std())


def gmm(problem: Problem) -> Estimate:
    """Two-step efficient GMM, with a robust or clustered weight matrix."""
    from linearmodels.iv import IVGMM

    weighting = _errors(problem)
    return _fit(IVGMM, problem, problem.z, weight_type=weighting.pop("cov_type"), **weighting)


def least_squares(problem: Problem) -> Estimate:
    """OLS of the outcome on the treatment and the controls. The instruments are ignored."""
    from linearmodels.iv import IV2SLS

    return _fit(IV2SLS, problem, problem.x[:, None] / problem.x.std())


def _fit(estimator: Any, problem: Problem, instruments: Array, **options: Any) -> Estimate:
    # The intercept and controls are already partialled out, which keeps the matrices narrow.
    scale = problem.x.std()
    model = estimator(problem.y, None, problem.x / scale, instruments, **options)
    result = model.fit(**_errors(problem))
    variance = problem.small_sample * result.cov.iloc[0, 0] / scale**2
    return Estimate.wald(result.params.iloc[0] / scale, variance, problem)


def _errors(problem: Problem) -> dict[str, Any]:
    if problem.design.clusters is None:
        return {"cov_type": "robust"}
    return {"cov_type": "clustered", "clusters": problem.design.clusters}
