"""Linear estimators, from linearmodels."""

from typing import Any

import numpy as np

from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.linalg import Array, residual


def two_stage_least_squares(problem: Problem) -> Estimate:
    """2SLS with an intercept, and robust or clustered errors."""
    return _fit(problem, problem.z)


def least_squares(problem: Problem) -> Estimate:
    """OLS of the outcome on the treatment and the controls. The instruments are ignored."""
    return _fit(problem, problem.x[:, None])


def instrument_weights(problem: Problem) -> Array:
    """The weights w for which the 2SLS estimate is w · y."""
    fitted = problem.x - residual(problem.x, problem.z)
    return fitted / (fitted @ problem.x)


def _fit(problem: Problem, instruments: Array) -> Estimate:
    from linearmodels.iv import IV2SLS

    # The controls are already partialled out, which gives the same estimate and sandwich and
    # keeps linearmodels' matrices narrow.
    scale = problem.x.std()
    model = IV2SLS(problem.y, np.ones(len(problem.x)), problem.x / scale, instruments)
    result = model.fit(**_errors(problem))
    variance = problem.small_sample * result.cov.iloc[-1, -1] / scale**2
    return Estimate.wald(result.params.iloc[-1] / scale, variance, problem)


def _errors(problem: Problem) -> dict[str, Any]:
    if problem.clusters is None:
        return {"cov_type": "robust"}
    return {"cov_type": "clustered", "clusters": problem.clusters}
