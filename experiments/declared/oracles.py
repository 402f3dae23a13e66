"""The textbook model's estimates and standard errors, from two other libraries."""

from typing import Any

import numpy as np
import pandas as pd
from linearmodels.iv import IV2SLS
from scipy.linalg import qr

from experiments.studies import Case

# By treatment: the estimate and its standard error.
Estimates = dict[str, tuple[float, float]]

# linearmodels holds about ten copies of its columns, which at this size is under a gigabyte.
_MAX_CELLS = 10_000_000


def textbook_answers(case: Case, question: dict[str, Any]) -> dict[str, Estimates]:
    """By library. One is left out if it lacks the model, or its dummies would be too large."""
    x, covariates = np.atleast_1d(question["treatment"]).tolist(), question["covariates"]
    rows = question["frame"].dropna(subset=[*x, case.outcome, *covariates])
    for name in case.absorb:
        rows = rows[rows[name].duplicated(keep=False)]
    labels = rows[covariates].select_dtypes(exclude=["number", "bool"])
    width = len(covariates) + labels.nunique().sum()
    if len(rows) * width > _MAX_CELLS:
        return {}
    controls = [name for name in covariates if name not in case.instruments]
    z, w = (
        pd.get_dummies(rows[list(names)], drop_first=True).astype(float)
        for names in (case.instruments, controls)
    )
    answers = {}
    if len(rows) * (width + rows[list(case.absorb)].nunique().sum()) <= _MAX_CELLS:
        answers["linearmodels"] = _linearmodels(case, rows, x, z, w)
    # pyfixest takes one treatment only.
    if case.absorb and len(x) == 1:
        answers["pyfixest"] = _pyfixest(case, rows, z, w.loc[:, w.nunique() > 1])
    return answers


def _independent(columns: pd.DataFrame, given: pd.DataFrame | None = None) -> pd.DataFrame:
    """As many of the columns as add to the span of ``given``. linearmodels refuses the rest."""
    values = columns.to_numpy() / np.linalg.norm(columns, axis=0).clip(min=1e-300)
    if given is not None:
        basis = qr(given.to_numpy(), mode="economic")[0]
        values -= basis @ (basis.T @ values)
    _, triangle, order = qr(values, mode="economic", pivoting=True)
    return columns.iloc[:, np.sort(order[: np.sum(np.abs(np.diag(triangle)) > 1e-9)])]


def _linearmodels(
    case: Case, rows: pd.DataFrame, x: list[str], z: pd.DataFrame, w: pd.DataFrame
) -> Estimates:
    effects = [pd.get_dummies(rows[n], prefix=n, drop_first=True, dtype=float) for n in case.absorb]
    exogenous = _independent(pd.concat([w.assign(intercept=1.0), *effects], axis=1))
    weights = rows[case.weights] if case.weights else None
    excluded = _independent(z, exogenous)
    model = IV2SLS(rows[case.outcome], exogenous, rows[x], excluded, weights=weights)
    clusters: dict[str, Any] = {}
    if case.cluster:
        clusters = {"cov_type": "clustered", "clusters": pd.factorize(rows[case.cluster])[0]}
    fitted = model.fit(debiased=True, **clusters)
    return {name: (fitted.params[name], fitted.std_errors[name]) for name in x}


def _pyfixest(case: Case, rows: pd.DataFrame, z: pd.DataFrame, w: pd.DataFrame) -> Estimates:
    from pyfixest import feols

    parts = (" + ".join(names) for names in (w, case.absorb, z))
    formula = "{y} ~ {} | {} | {x} ~ {}".format(*parts, x=case.treatment, y=case.outcome)
    vcov: Any = {"CRV1": case.cluster} if case.cluster else "hetero"
    table = pd.concat([rows.drop(columns=[*w, *z], errors="ignore"), w, z], axis=1)
    fitted: Any = feols(formula, table, vcov=vcov, weights=case.weights)
    return {case.treatment: (fitted.coef()[case.treatment], fitted.se()[case.treatment])}
