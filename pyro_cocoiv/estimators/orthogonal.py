"""Double machine learning estimators, from econml, with linear nuisance models.

econml's intervals know nothing of clusters, and DMLIV has none without a bootstrap. Both
estimators solve one moment condition, so their errors come from its sandwich.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.regression.linalg import Array

_FOLDS = 5


def dml(problem: Problem, seed: int = 0) -> Estimate:
    """:func:`plain_dml` on what the 2SLS line leaves of the outcome, plus that line's slope.

    Noise in the cross-fitted first stage shrinks DMLIV by about one part in F. Its interval does
    not allow for that, so the shrinking is aimed at the line and not at zero.
    """
    slope = problem.slope
    rest = replace(problem, outcome=problem.outcome - slope * problem.treatment)
    return plain_dml(rest, seed).shifted(slope, 0.0, problem)


def plain_dml(problem: Problem, seed: int = 0) -> Estimate:
    """DMLIV: the outcome's residual on E[x | z, controls] − E[x | controls]."""
    from econml.iv.dml import DMLIV

    fitted = _fit(DMLIV, problem, seed)
    return _estimate(fitted, problem, instrument=fitted.residuals_[1])


def ortho(problem: Problem, seed: int = 0) -> Estimate:
    """OrthoIV, with that same difference as the instrument for the treatment's residual."""
    from econml.iv.dml import OrthoIV

    fitted = _fit(OrthoIV, problem, seed, projection=True)
    return _estimate(fitted, problem, instrument=fitted.residuals_[2])


def _fit(estimator: Any, problem: Problem, seed: int, **options: Any) -> Any:
    from sklearn.linear_model import LinearRegression

    design = problem.design
    fold = design.folds(_FOLDS, seed)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    models = {name: LinearRegression() for name in ("model_y_xw", "model_t_xw", "model_t_xwz")}
    return estimator(**models, cv=splits, random_state=seed, **options).fit(
        design.within(problem.outcome),
        design.within(problem.treatment),
        Z=problem.z,
        W=problem.span.combine(problem.span.weights) if problem.span.rank else None,
        cache_values=True,
    )


def _estimate(fitted: Any, problem: Problem, instrument: Array) -> Estimate:
    value, instrument = float(np.squeeze(fitted.ate())), instrument.ravel()
    influence = instrument * (problem.y - value * problem.x) / (instrument @ problem.x)
    return Estimate.wald(value, problem.variance(influence), problem)
