"""Whole fits on the real tables that have an accepted instrument, beside two other libraries."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from linearmodels.iv import IV2SLS

from experiments.runner import Record
from experiments.studies import Case, catalogue
from pyro_cocoiv import CoCoIV
from pyro_cocoiv.findings.effect import Effect


def questions(data: Path | None) -> dict[str, Case]:
    """The tables with instruments. Card's two are declared one at a time, as he used them."""
    cases = {name: case for name, case in catalogue(data).items() if case.instruments}
    card = cases.pop("card")
    each = {
        f"card, {z}": replace(card, instruments=(z,), controls="(?!near).*")
        for z in card.instruments
    }
    return cases | each


def analyse(name: str, data: Path | None) -> Record:
    """The default, the linear model, and how far that is from the other libraries' answers."""
    case = questions(data)[name]
    question = case.question(data)
    fit = CoCoIV(progress=False).fit(**question, instruments=case.instruments)
    effect, linear, added = fit.effect(), fit.effect(using="linear"), fit.findings.additions
    assert effect.estimate is not None
    assert linear.estimate is not None
    assert linear.std_error is not None
    assert added is not None
    columns = _columns(case, question)
    return {
        "verdict": effect.verdict,
        "estimate": effect.estimate,
        "confidence_set": " ".join(f"[{a:.4g}, {b:.4g}]" for a, b in effect.confidence_set),
        "method": effect.method,
        "first_stage_f": effect.first_stage_f,
        "linear": linear.estimate,
        "linear_std_error": linear.std_error,
        "gap": (effect.estimate - linear.estimate) / linear.std_error,
        "responsible": "; ".join(added.loc[added["responsible"], "term"]),
        **_differences("linearmodels", linear, *_linearmodels(case, *columns)),
        **(_differences("pyfixest", linear, *_pyfixest(case, *columns)) if case.absorb else {}),
    }


def _differences(library: str, ours: Effect, estimate: float, std_error: float) -> Record:
    ratios = np.divide(np.array([ours.estimate, ours.std_error]), [estimate, std_error])
    return dict(zip((library, f"{library}_std_error"), np.abs(ratios - 1), strict=True))


def _columns(
    case: Case, question: dict[str, Any]
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """The complete rows, and their instruments and controls as numbers."""
    rows = question["frame"].dropna(subset=[case.treatment, case.outcome, *question["covariates"]])
    for name in case.absorb:
        rows = rows[rows[name].duplicated(keep=False)]
    controls = [name for name in question["covariates"] if name not in case.instruments]
    parts = (rows[list(names)] for names in (case.instruments, controls))
    z, w = (pd.get_dummies(part, drop_first=True).astype(float) for part in parts)
    return rows, z, w.loc[:, w.nunique() > 1]


def _linearmodels(
    case: Case, rows: pd.DataFrame, z: pd.DataFrame, w: pd.DataFrame
) -> tuple[float, float]:
    effects = [pd.get_dummies(rows[n], prefix=n, drop_first=True, dtype=float) for n in case.absorb]
    exogenous = pd.concat([w.assign(intercept=1.0), *effects], axis=1)
    weights = rows[case.weights] if case.weights else None
    model = IV2SLS(rows[case.outcome], exogenous, rows[case.treatment], z, weights=weights)
    clusters: dict[str, Any] = {}
    if case.cluster:
        clusters = {"cov_type": "clustered", "clusters": pd.factorize(rows[case.cluster])[0]}
    fitted = model.fit(debiased=True, **clusters)
    return fitted.params[case.treatment], fitted.std_errors[case.treatment]


def _pyfixest(
    case: Case, rows: pd.DataFrame, z: pd.DataFrame, w: pd.DataFrame
) -> tuple[float, float]:
    from pyfixest import feols

    parts = (" + ".join(names) for names in (w, case.absorb, z))
    formula = "{y} ~ {} | {} | {x} ~ {}".format(*parts, x=case.treatment, y=case.outcome)
    vcov: Any = {"CRV1": case.cluster} if case.cluster else "hetero"
    fitted: Any = feols(formula, rows.assign(**w, **z), vcov=vcov, weights=case.weights)
    return fitted.coef()[case.treatment], fitted.se()[case.treatment]
