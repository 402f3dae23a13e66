"""Linear estimators. Their errors come from the design, which may be two-way."""

from typing import Any

import numpy as np

from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.regression.linalg import Array


def two_stage_least_squares(problem: Problem) -> Estimate:
    """2SLS with an intercept, and robust or clustered errors."""
    # The instruments and their first-stage fit give the same answer, and the fit is one column.
    return _just_identified(problem, problem.moved)


def gmm(problem: Problem) -> Estimate:
    """Two-step efficient GMM, with a robust or clustered weight matrix."""
    from linearmodels.iv import IVGMM

    z, design = problem.z, problem.design
    weighting: dict[str, Any] = {"weight_type": "robust"}
    # A weight matrix from hardly more clusters than instruments is noise, or singular.
    if design.clusters is not None and design.units > 2 * z.shape[1]:
        weighting = {"weight_type": "clustered", "clusters": design.clusters}
    fitted: Any = IVGMM(problem.y, None, problem.x / problem.x.std(), z, **weighting).fit()
    return _just_identified(problem, z @ (np.asarray(fitted.weight_matrix) @ (z.T @ problem.x)))


def least_squares(problem: Problem) -> Estimate:
    """OLS of the outcome on the treatment and the controls. The instruments are ignored."""
    return _just_identified(problem, problem.x)


def _just_identified(problem: Problem, instrument: Array) -> Estimate:
    # The intercept and controls are already partialled out, which leaves a ratio.
    x = problem.x
    value = float((instrument @ problem.y) / (instrument @ x))
    influence = instrument * (problem.y - value * x) / (instrument @ x)
    return Estimate.wald(value, problem.variance(influence), problem)
