"""The response curve in the user's units, with a band that has the doubts of the effect."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.columns import Level
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.registry import CURVES, solve
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation, Posterior
from pyro_cocoiv.findings.findings import BOUNDED
from pyro_cocoiv.regression.intervals import central
from pyro_cocoiv.regression.linalg import Array

_POSTERIOR_DRAWS = 400


def response_table(
    estimation: Estimation, effect: Effect, grid: ArrayLike, estimator: str | None = None
) -> pd.DataFrame:
    """``estimate``, ``lower`` and ``upper`` of the mean outcome at each treatment in ``grid``.

    ``effect`` is the same estimator's answer, and sets the band's level. With no ``estimator``
    the curve is the headline's.

    Raises
    ------
    InputError
        If there is no instrument, or the estimator fits no curve.
    """
    treatment = estimation.study.schema.treatment
    values = pd.Series(np.atleast_1d(grid), name=treatment.name)
    x = treatment.encode(values)[:, 0]
    if estimator is None and estimation.posterior is not None:
        x = x if treatment.kind == "binary" else treatment.decode(x[:, None])
        band = _posterior_band(estimation.posterior, effect, x)
    else:
        band = _moment_band(estimation, effect, x, estimator or "2sls")
    return pd.DataFrame(band, pd.Index(values), BOUNDED)


def central_grid(study: Study) -> list[Level]:
    """Both arms of a binary treatment, or the central 98% of a continuous one."""
    treatment = study.schema.treatment
    if treatment.kind == "binary":
        return list(treatment.levels)
    x = treatment.decode(study.x[:, None])
    low, high = np.quantile(x, [0.01, 0.99])
    # Round ends, since saved fits keep the grid and a quantile can be somebody's value.
    step = 10 ** np.floor(np.log10((high - low or x.std()) / 20))
    return np.linspace(np.ceil(low / step) * step, np.floor(high / step) * step, 100).tolist()


def _moment_band(estimation: Estimation, effect: Effect, x: Array, estimator: str) -> Array:
    study, specification = estimation.study, estimation.specifications["both"]
    slope, curve = solve(estimator, specification.response, specification.stage, estimation.seed)
    if curve is None:
        raise InputError(f"{estimator!r} fits no curve. 2sls, {' and '.join(CURVES)} do.")
    assert effect.estimate is not None
    schema, offset = study.schema, (x - study.design.mean(study.x))[:, None]
    critical, unit = slope.critical_value(effect.level), schema.effect_unit
    values, error = curve.curve(x)
    if effect.method == "posterior":
        # The prior is about the slope, so it turns the curve about its centre.
        values = values + (effect.estimate / unit - slope.value) * offset[:, 0]
    # Whatever the effect's interval adds to the Wald one tilts the curve about its centre too.
    reach = np.subtract(effect.interval, effect.estimate) / unit
    beyond = np.sqrt((reach**2 - (critical * slope.std_error) ** 2).clip(min=0))
    tilt = np.abs(offset).clip(min=1e-300) * np.where(offset > 0, beyond, beyond[::-1])
    margins = np.hypot(critical * error[:, None], tilt)
    if estimator != "2sls" or specification.curvature is not None:
        margins[(x < study.x.min() - 1e-9) | (x > study.x.max() + 1e-9)] = np.inf
    band = np.column_stack([values, values - margins[:, 0], values + margins[:, 1]])
    return band * schema.outcome.scale + schema.outcome.center


def _posterior_band(posterior: Posterior, effect: Effect, x: Array) -> Array:
    quantiles = central(effect.level)
    low, middle, high = np.quantile(posterior.response(x, _POSTERIOR_DRAWS), quantiles, 0)
    stretch = np.ptp(effect.interval) / np.ptp(np.quantile(posterior.effect(), quantiles))
    return np.column_stack([middle, *(middle + stretch * (end - middle) for end in (low, high))])
