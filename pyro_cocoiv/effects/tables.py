"""Results as DataFrames, in the user's units."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from pyro_cocoiv.data.columns import Level
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.effects.effect import Effect
from pyro_cocoiv.effects.findings import BOUNDED, TEXTBOOK
from pyro_cocoiv.estimators.linear import least_squares
from pyro_cocoiv.estimators.problem import Estimate, Problem
from pyro_cocoiv.estimators.response import Curve
from pyro_cocoiv.roles.identification import Identification
from pyro_cocoiv.roles.profile import profile


def roles_table(study: Study, found: Identification | None) -> pd.DataFrame:
    """Each covariate's probability of being an instrument, how it was used, and its profile."""
    table = pd.DataFrame(index=pd.RangeIndex(len(study.schema.covariates)))
    table["instrument_probability"] = found.roles.instrument_probability if found else np.nan
    table["role"] = "control" if found else "unchecked"
    table.loc[sorted(found.split if found else ()), "role"] = "instrument"
    table.loc[sorted(study.controls), "role"] = "control"
    table["declared"] = table.index.isin(study.instruments | study.controls)
    table = table.join(profile(study))
    keys = table.assign(
        open=~table.index.isin(study.held_fixed),
        given=table.index.isin(study.instruments),
        # Probabilities come from draws, so closer ones than this are ranked by strength.
        rounded=table["instrument_probability"].round(2),
    )
    order = keys.sort_values(["open", "given", "rounded", "first_stage_f"], ascending=False).index
    table.insert(3, "rank", order.argsort() + 1)
    rows = dict(zip(study.schema.names, table.to_dict("records"), strict=True))
    for rank, name in enumerate(sorted(study.unused, key=str), len(rows) + 1):
        rows[name] = {
            "instrument_probability": 0.0,
            "role": "unused",
            "declared": False,
            "rank": rank,
        }
    return pd.DataFrame([rows[name] for name in study.covariates], study.labels, table.columns)


def adjusted_ols(study: Study, effect: Effect) -> Problem:
    """The problem of OLS with the controls, in which the treatment is its own instrument.

    Adjusting for an instrument magnifies OLS's bias. Columns that only may be instruments stay
    in, since leaving out a confounder is worse.
    """
    known = study.instruments or effect.verdict == "identified"
    split = [j for j, name in enumerate(study.schema.names) if known and name in effect.instruments]
    controls = np.delete(study.d, study.schema.values(split), axis=1)
    return Problem(study.y, study.x, study.x[:, None], controls, study.design)


def comparisons_table(study: Study, effect: Effect, textbook: Estimate | None) -> pd.DataFrame:
    """OLS without and with the controls, and the stated model's 2SLS."""
    plain = Problem(study.y, study.x, study.x[:, None], study.d[:, :0], study.design)
    rows = {}
    for name, problem in {
        "OLS, plain": plain,
        "OLS, adjusted": adjusted_ols(study, effect),
    }.items():
        found = least_squares(problem)
        rows[name] = np.multiply([found.value, *found.interval], study.schema.effect_unit)
    if textbook is not None:
        rows[TEXTBOOK] = np.array([textbook.value, *textbook.interval])
    return pd.DataFrame.from_dict(rows, "index", columns=BOUNDED)


def response_table(
    study: Study,
    curve: Curve,
    effect: Effect,
    grid: ArrayLike,
    critical: float,
    straight: bool,
    std_error: float,
) -> pd.DataFrame:
    """The curve with a band that covers the same doubts as the headline interval.

    ``std_error`` is the part of the effect's that the curve's own errors already hold.
    """
    assert effect.estimate is not None
    schema, values = study.schema, pd.Series(np.atleast_1d(grid), name=study.schema.treatment.name)
    x = schema.treatment.encode(values)[:, 0]
    estimate, error = curve.curve(x)
    # Whatever the headline interval adds to the Wald one tilts the curve about its centre.
    beyond = np.subtract(effect.interval, effect.estimate) ** 2 - (critical * std_error) ** 2
    beyond = np.sqrt(beyond.clip(min=0)) / schema.effect_unit
    offset = (x - study.design.mean(study.x))[:, None]
    tilt = np.abs(offset).clip(min=1e-300) * np.where(offset > 0, beyond, beyond[::-1])
    margins = np.hypot(critical * error[:, None], tilt)
    if not straight:
        margins[(x < study.x.min() - 1e-9) | (x > study.x.max() + 1e-9)] = np.inf
    band = np.column_stack([estimate, estimate - margins[:, 0], estimate + margins[:, 1]])
    band = band * schema.outcome.scale + schema.outcome.center
    return pd.DataFrame(band, index=pd.Index(values), columns=BOUNDED)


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
