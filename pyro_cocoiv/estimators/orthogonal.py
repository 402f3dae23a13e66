"""Double machine learning estimators, from econml, with linear nuisance models.

econml's intervals know nothing of clusters, and DMLIV has none without a bootstrap. Both
estimators solve one moment condition, so their errors come from its sandwich.
"""

from typing import Any

import numpy as np

from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array

_FOLDS = 5
# The inputs are orthonormal, so this matters only for a direction that a fold's rows lack.
_RIDGE = 1e-10


def dml(moments: Moments, seed: int = 0) -> Estimate:
    """:func:`plain_dml` on what the 2SLS line leaves of the outcome, plus that line's slope.

    Noise in the cross-fitted first stage shrinks DMLIV by about one part in F. Its interval does
    not allow for that, so the shrinking is aimed at the line and not at zero.
    """
    rest = moments.with_outcome(moments.outcome - moments.treatments @ moments.slopes)
    return plain_dml(rest, seed).shifted(moments.slopes.item())


def plain_dml(moments: Moments, seed: int = 0) -> Estimate:
    """DMLIV: the outcome's residual on E[x | z, controls] − E[x | controls]."""
    from econml.iv.dml import DMLIV

    fitted = _fit(DMLIV, moments, seed)
    return _estimate(fitted, moments, instrument=fitted.residuals_[1])


def ortho(moments: Moments, seed: int = 0) -> Estimate:
    """OrthoIV, with that same difference as the instrument for the treatment's residual."""
    from econml.iv.dml import OrthoIV

    fitted = _fit(OrthoIV, moments, seed, projection=True)
    return _estimate(fitted, moments, instrument=fitted.residuals_[2])


def _fit(estimator: Any, moments: Moments, seed: int, **options: Any) -> Any:
    from sklearn.linear_model import Ridge

    design = moments.design
    fold = design.folds(_FOLDS, seed)
    splits = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)]
    # LinearRegression decomposes the rows, which is several times slower with many controls.
    names = "model_y_xw", "model_t_xw", "model_t_xwz"
    models = {name: Ridge(_RIDGE * design.rows, solver="cholesky") for name in names}
    # econml takes out the linear controls, and so gets the targets less the layer's curves.
    linear = moments.span.basis
    targets = np.column_stack([moments.y, moments.x]) + linear @ (linear.T @ moments.targets)
    return estimator(**models, cv=splits, random_state=seed, **options).fit(
        *targets.T,
        Z=moments.z,
        W=linear * np.sqrt(design.rows) if moments.span.rank else None,
        cache_values=True,
    )


def _estimate(fitted: Any, moments: Moments, instrument: Array) -> Estimate:
    value, instrument, x = float(np.squeeze(fitted.ate())), instrument.ravel(), moments.x[:, 0]
    influence = instrument * (moments.y - value * x) / (instrument @ x)
    return Estimate.of(value, moments.variance(influence), moments)
