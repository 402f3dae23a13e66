"""Estimators that do not lean towards OLS when the instruments are many, as 2SLS does."""

import numpy as np
from scipy import linalg

from pyro_cocoiv.moments.first_stage import FirstStage
from pyro_cocoiv.moments.jackknife import score_of
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments


def ujive(stage: FirstStage) -> Estimate:
    """Kolesár's (2013) unbiased jackknife estimator of the first treatment's effect.

    Its instrument is each cluster's prediction of x from the other clusters, less the same from
    the controls alone. Its error is the score's, which allows for the instruments being many, plus
    its gap from the score's estimate: unlike ẑ, its instrument is not quite net of the controls.
    """
    moments, (alone, errors) = stage.moments, stage.left_out_errors
    slopes = Moments.solve((alone - errors).T @ moments.targets)
    score = score_of(moments, stage.index)
    variance = score.std_errors[0] ** 2 + (slopes[0] - score.estimates[0]) ** 2
    return Estimate.of(slopes[0], variance, moments)


def liml(stage: FirstStage) -> Estimate:
    """Limited-information maximum likelihood, with the robust error that linearmodels gives.

    Its instrument is x − κ·R₁·x, where κ is the least ratio of the residual sums of squares of
    y − x·β without the instruments and with them.
    """
    moments, targets = stage.moments, stage.moments.targets
    # As 1/κ, which stays finite when the instruments fit a treatment exactly.
    kept = linalg.eigvalsh(targets.T @ stage.residual(targets), targets.T @ moments.net)[-1]
    cross = (moments.net[:, 1:] - stage.errors / kept).T @ targets
    slopes, bread = Moments.solve(cross), np.linalg.pinv(cross[:, 1:])
    influence = stage.fitted @ bread[0] * (moments.net @ np.append(1, -slopes))
    return Estimate.of(slopes[0], moments.variance(influence), moments)
