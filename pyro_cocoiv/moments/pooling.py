"""Moments for fixed terms, and the pooling of many such instruments into one."""

import numpy as np

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.roles.regressors import Regressors

FEW_TERMS = 3
_INDEX_FOLDS = 20


def fixed_moments(study: Study, regressors: Regressors) -> Moments:
    """The study's moments, with these instruments and controls."""
    return Moments.of(study.y, study.x, *regressors.values(study), study.design)


def pooled(moments: Moments, seed: int, few: int = FEW_TERMS) -> tuple[Array, Array]:
    """One treatment's instruments as a few columns, and the weights that do this for new rows.

    2SLS on many terms leans towards OLS, because each row helps to predict its own treatment. So
    more than ``few`` are pooled into one index, fitted without the row's fold.
    """
    terms, design, x = moments.instruments, moments.design, moments.x[:, 0]
    if design.drift is not None and terms.shape[1] > 1:
        weights = _by_precision(moments)
        return terms @ weights, weights
    if terms.shape[1] <= few:
        return terms, np.eye(terms.shape[1])
    z, fold = moments.z, design.folds(_INDEX_FOLDS, seed)
    # The slight ridge covers a rare category that lies wholly in one fold.
    gram, cross = np.eye(z.shape[1]) * (design.rows + 1), z.T @ x
    index = np.empty(design.rows)
    for held_out in (fold == number for number in range(_INDEX_FOLDS)):
        part = z[held_out]
        index[held_out] = part @ np.linalg.solve(gram - part.T @ part, cross - part.T @ x[held_out])
    weights = moments.z_weights @ cross / design.rows
    # Put back what the controls explain, so that old and new rows are on the same footing.
    index = terms @ weights + (index - moments.fitted[:, 0]) / design.root
    return index[:, None], weights[:, None]


def _by_precision(moments: Moments) -> Array:
    """GMM's weights on estimated latents, some of whose directions are far surer than others."""
    z, untreated = moments.z, moments.outcome - moments.treatments @ moments.slopes
    covariance = moments.design.drifted(z, untreated[:, None]) / len(z)
    covariance += moments.residuals.var() * np.eye(len(covariance))
    weights = np.linalg.solve(covariance, z.T @ moments.x)
    return moments.z_weights @ weights / np.linalg.norm(weights)
