"""The response curve in the user's units, with a band that has the doubts of the effect."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.columns import Column, Level
from pyro_cocoiv.data.limits import MIN_POOLED_ROWS
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.registry import CURVES, solve
from pyro_cocoiv.findings.effect import Effect
from pyro_cocoiv.findings.estimation import Estimation
from pyro_cocoiv.findings.findings import BOUNDED, Findings
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.findings.tables.groups import groups_of
from pyro_cocoiv.regression.intervals import central
from pyro_cocoiv.regression.linalg import Array, Indices

_POSTERIOR_DRAWS, _CURVES = 400, 4


def response_table(
    estimation: Estimation, effect: Effect, grid: ArrayLike, estimator: str | None = None
) -> pd.DataFrame:
    """``estimate``, ``lower`` and ``upper`` of the mean outcome at each treatment in ``grid``.

    ``effect`` is the same estimator's answer, and sets the band's level. With no ``estimator``
    the curve is the outcome model's, or else the fitted surface's, or else that of 2SLS.

    Raises
    ------
    InputError
        If there is no instrument, or the estimator fits no curve.
    """
    study = estimation.study
    values, x = _treatments(study, grid)
    if estimator is None and estimation.posterior is not None:
        band = _posterior_band(estimation, effect, x)
    elif estimator is None and estimation.surface is not None:
        band = estimation.surface.means(x, np.zeros(study.rows, np.intp), effect)[0]
    else:
        encoded = study.schema.treatment.encode(values)[:, 0]
        band = _moment_band(estimation, effect, encoded, estimator or "2sls")
    return pd.DataFrame(band, pd.Index(values), BOUNDED)


def response_by(
    estimation: Estimation, effect: Effect, grid: ArrayLike, groups: Indices, labels: pd.Index
) -> pd.DataFrame:
    """The fitted surface's :func:`response_table` in each group of rows, under its label."""
    assert estimation.surface is not None
    values, x = _treatments(estimation.study, grid)
    bands = estimation.surface.means(x, groups, effect)
    index = pd.MultiIndex.from_product([labels, values])
    return pd.DataFrame(bands.reshape(-1, len(BOUNDED)), index, BOUNDED)


def response_by_modifier(estimation: Estimation, findings: Findings) -> pd.DataFrame | None:
    """A report's curves: for the largest groups of the control that the slope varies most with."""
    study, shape = estimation.study, findings.shape
    if shape is None or shape.modifier is None or estimation.surface is None:
        return None
    try:
        groups, _, labels = groups_of(study, shape.modifier, None, None)
    except InputError:
        # It has too many levels, or so many ties that its quantiles leave a single group.
        return None
    counts = np.bincount(groups)
    shown = np.sort(np.argsort(-counts, kind="stable")[:_CURVES])
    if len(shown := shown[counts[shown] >= MIN_POOLED_ROWS]) < 2:
        return None
    effect = effect_of(estimation, "2sls", level=findings.effect.level)
    groups = pd.Index(shown).get_indexer(pd.Index(groups))
    return response_by(estimation, effect, central_grid(study), groups, labels[shown])


def central_grid(study: Study) -> list[Level]:
    """Both arms of a binary treatment, or the central 98% of a continuous one.

    At least five rows lie at or beyond each end.
    """
    treatment = study.schema.treatment
    if treatment.kind == "binary":
        return list(treatment.levels)
    x = treatment.decode(study.x[:, None])
    share = np.clip((MIN_POOLED_ROWS - 1) / (len(x) - 1), 0.01, 0.5)
    low, high = np.quantile(x, [share, 1 - share])
    if len(x) < 2 * MIN_POOLED_ROWS:
        low, high = x.mean() - x.std(), x.mean() + x.std()
    # Round ends, since saved fits keep the grid and a quantile can be somebody's value.
    step = 10 ** np.floor(np.log10((high - low or x.std()) / 20))
    return np.linspace(np.ceil(low / step) * step, np.floor(high / step) * step, 100).tolist()


def as_treatments(treatment: Column, values: pd.Series) -> Array:
    """The user's values as numbers in the user's units, with two arms as 0 and 1."""
    x = treatment.encode(values)
    return x[:, 0] if treatment.kind == "binary" else treatment.decode(x)


def _treatments(study: Study, grid: ArrayLike) -> tuple[pd.Series, Array]:
    """The grid as it was given, and as numbers."""
    values = pd.Series(np.atleast_1d(grid), name=study.schema.treatment.name)
    return values, as_treatments(study.schema.treatment, values)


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
    if estimator != "2sls" or specification.nonlinearity is not None:
        margins[(x < study.x.min() - 1e-9) | (x > study.x.max() + 1e-9)] = np.inf
    band = np.column_stack([values, values - margins[:, 0], values + margins[:, 1]])
    return band * schema.outcome.scale + schema.outcome.center


def _posterior_band(estimation: Estimation, effect: Effect, x: Array) -> Array:
    """The posterior's band, turned about its centre by whatever the effect's interval adds."""
    posterior, study, quantiles = estimation.posterior, estimation.study, central(effect.level)
    assert posterior is not None
    low, middle, high = np.quantile(posterior.response(x, _POSTERIOR_DRAWS), quantiles, 0)
    start, median, end = np.quantile(posterior.effect(), quantiles)
    treatment = study.schema.treatment
    offset = x - (study.design.mean(study.x) * treatment.scale + treatment.center)
    beyond = np.array([start - effect.interval[0], effect.interval[1] - end]).clip(min=0)
    tilt = np.abs(offset).clip(min=1e-300)[:, None]
    tilt = tilt * np.where(offset[:, None] > 0, beyond, beyond[::-1])
    turned = middle + (effect.estimate - median) * offset
    return np.column_stack([turned, low - tilt[:, 0], high + tilt[:, 1]])
