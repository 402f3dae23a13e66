"""An effect that varies with known functions of the controls, by econml's doubly robust IV."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.linalg import Array, quadratic_form

_FOLDS = 5


@dataclass(frozen=True)
class EffectSurface:
    """The effect's coefficients on the first of some functions, and their covariance."""

    coefficients: Array
    covariance: Array
    units: int

    def __call__(self, functions: Array) -> tuple[Array, Array]:
        """The effect at each row of ``functions``, and its standard error."""
        used = functions[:, : len(self.coefficients)]
        return used @ self.coefficients, np.sqrt(np.sum(used @ self.covariance * used, axis=1))

    def p_value(self, start: int) -> float:
        """For the coefficients from ``start`` on being zero."""
        tested = self.coefficients[start:]
        statistic = quadratic_form(tested, self.covariance[start:, start:])
        return float(
            scipy.stats.f.sf(statistic / len(tested), len(tested), self.units - len(tested))
        )


def doubly_robust(base: Moments, functions: Array, seed: int) -> EffectSurface:
    """``LinearDRIV`` on ``functions`` (rows, any), which are orthonormal and start with a constant.

    econml knows nothing of clusters or fixed effects. So it gets columns that are already net of
    them, and the covariance is the sandwich of its moment condition.
    """
    from econml.iv.dr import LinearDRIV
    from sklearn.linear_model import LinearRegression

    varying = functions[:, 1:]
    moments = base.with_controls(varying)
    design, root = moments.design, moments.design.root
    instrument, x = moments.fitted[:, 0] / root / moments.fitted.std(), moments.x[:, 0] / root
    exposures = moments.partial(functions * moments.treatments)
    # Each row counts by how far the instrument moves rows like it.
    strength = functions @ design.mean(functions * (instrument * x)[:, None])
    weights = _weights(moments, functions * (instrument * strength)[:, None], exposures)
    # Taking the controls out of y alone would leave in what they explain of θ(w)·x.
    start = moments.y @ weights
    y = (moments.y - exposures @ start) / root + (functions @ start) * x

    fold = design.folds(_FOLDS, seed)
    nuisances = "model_y_xw", "model_t_xw", "model_z_xw", "model_tz_xw"
    fitted: Any = LinearDRIV(
        **{name: LinearRegression() for name in nuisances},
        flexible_model_effect=LinearRegression(fit_intercept=False),
        opt_reweighted=True,
        cv=[(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in np.unique(fold)],
        random_state=seed,
    )
    scale = x.std()
    fitted.fit(y, x / scale, Z=instrument, X=varying, sample_weight=design.weights, inference=None)
    coefficients = np.append(fitted.intercept_, fitted.coef_) / scale
    errors = (y - (functions @ coefficients) * x) * root
    covariance = moments.covariance(weights * errors[:, None])
    covariance *= moments.dof / max(1, moments.dof - varying.shape[1])
    covariance[0, 0] += base.drift_covariance(coefficients[0]).item()
    return EffectSurface(coefficients, covariance, design.units)


def _weights(moments: Moments, instruments: Array, exposures: Array) -> Array:
    """The weights w for which the IV coefficients on the ``exposures`` are y · w."""
    instruments = moments.partial(instruments)
    jacobian = instruments.T @ exposures
    if np.linalg.cond(jacobian) > 1e8:
        raise InputError(
            "The instruments do not move the treatment at some values of these columns, so the "
            "effect there is unknown. effect_by() shows where."
        )
    return instruments @ np.linalg.inv(jacobian).T
