"""Hansen's J test: do the instruments agree on one effect?"""

import numpy as np
from scipy import optimize, special

from pyro_cocoiv.moments.diagnostics import ChiSquaredTest
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array, quadratic_form

_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 41)


def overidentification(moments: Moments) -> ChiSquaredTest | None:
    """J = min over β of s(β)ᵀ·V(β)⁻¹·s(β), for s(β) = zᵀ(y − x·β). It is χ²(k − p).

    V is taken at the β under test, since one from a regression's residuals is too small for rare
    categories and few clusters. It is None without a spare instrument, or with too few clusters
    to estimate V.
    """
    z, design, treatments = moments.z, moments.design, moments.x.shape[1]
    if not treatments < z.shape[1] < design.units / 2:
        return None
    # β is the estimate plus tan θ standard errors, so that a grid in θ reaches infinity.
    noise = moments.residuals.std()
    mixing = np.diag([1 / noise, *(-1 / np.linalg.norm(moments.fitted, axis=0))])
    mixing[1:, 0] = -moments.slopes / noise
    errors = np.column_stack([moments.y, moments.x]) @ mixing
    scores = (
        (rows, np.hstack([z[rows] * error[rows, None] for error in errors.T]))
        for rows in design.chunks()
    )
    covariance = design.outer(scores) * design.rows / (moments.dof + treatments)
    covariance += design.drifted(z, np.column_stack([moments.outcome, moments.treatments]) @ mixing)
    sums, direct = z.T @ errors, z.T @ moments.partial(moments.direct) / noise
    covariance = covariance.reshape(sums.T.shape * 2).swapaxes(1, 2)
    covariance[0, 0] += direct @ direct.T

    def statistic(angles: Array) -> float:
        direction = np.append(1.0, np.tan(angles))
        direction /= np.linalg.norm(direction)
        variance = np.tensordot(np.outer(direction, direction), covariance)
        return float(quadratic_form(sums @ direction, variance))

    starts = (angle * axis for axis in np.eye(treatments) for angle in _ANGLES)
    best = optimize.minimize(statistic, min(starts, key=statistic)).fun
    dof = z.shape[1] - treatments
    return ChiSquaredTest(float(best), dof, float(special.chdtrc(dof, max(best, 0))))
