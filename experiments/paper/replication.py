"""One method on one of the paper's data sets, scored as the paper scores it."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
import torch
from sklearn.feature_selection import mutual_info_regression

from experiments.paper import methods
from experiments.paper.cases import Case, Sources
from experiments.paper.protocol import ESTIMATORS, Curve, Rows, reported
from experiments.runner import Record
from pyro_cocoiv import Fit, InputError, TrainingError
from pyro_cocoiv.estimators.registry import CURVES
from pyro_cocoiv.regression.linalg import Array
from pyro_cocoiv.training.sites import AtMeans

INFORMATION_PAIRS = ("Z vs C", "Z vs D1", "Z vs D2", "C vs D2", "C vs D1")


def replicate(
    data: str, origin: str, method: str, seed: int, *, sources: Sources, quick: bool
) -> Record:
    """Each estimator's published metric. ``origin`` only keeps different data's runs apart."""
    case = sources.load(data)
    try:
        if method not in methods.VARIANTS:
            return _scores(case, _answers(case, *_rival(case, method, seed, quick)))
        estimator = methods.cocoiv(method, seed, quick, case.settings)
        fit = estimator.fit(case.train, "x", "y", covariates=case.covariates)
    except TrainingError as error:
        return {"failure": str(error)}
    record = _scores(case, _answers(case, fit.instruments(case.test)))
    return record | (_inspected(fit, case, method) if data.endswith("independent") else {})


def replicate_default(
    data: str, origin: str, seeds: int, *, sources: Sources, quick: bool
) -> Record:
    """The default method's records, as ``runs``. Its seeds train faster as one batch."""
    case, runs = sources.load(data), []
    # It cross-fits, so it needs no test rows of its own.
    rows, design = (
        pd.concat([case.train, case.test]),
        {"covariates": case.covariates, **case.design},
    )
    estimator = methods.cocoiv(methods.DEFAULT, 0, quick)
    for fit in estimator.replicate(rows, "x", "y", seeds=range(seeds), **design):
        effect = fit.effect()
        record = {
            "data": data,
            "origin": origin,
            "method": methods.DEFAULT,
            "verdict": effect.verdict,
        }
        if effect.estimate is not None:
            record |= _scores(case, partial(_default_answer, fit, case))
            record |= _inspected(fit, case, methods.DEFAULT) if data.endswith("independent") else {}
        runs.append(record)
    return {"runs": runs}


def _rival(case: Case, method: str, seed: int, quick: bool) -> tuple[pd.DataFrame, ...]:
    """Instruments and controls for the test rows. OLS and a constant are there for reference."""
    if method in ("OLS", "constant"):
        return (case.test[["x"]] if method == "OLS" else case.test[[]].assign(one=1.0),)
    # The authors take WAS's weights from the rows that it is scored on.
    rows = case.test if method == "WAS" else case.train
    rival = methods.rival(method, seed, quick, standardize=False)
    fit = rival.fit(rows, "x", "y", covariates=case.covariates)
    return fit.instruments(case.test), fit.controls(case.test)


def _answers(
    case: Case, z: pd.DataFrame, controls: pd.DataFrame | None = None
) -> Callable[[str], float | Curve]:
    parts = case.test["y"], case.test["x"], z, z[[]] if controls is None else controls
    rows = Rows(*(part.to_numpy(float) for part in parts))
    return lambda estimator: ESTIMATORS[estimator](rows)


def _default_answer(fit: Fit, case: Case, estimator: str) -> float | Curve:
    """The library's own estimators, intercept and all, in the form that the metric takes."""
    if estimator in CURVES:
        return lambda x: fit.response(x, estimator)["estimate"].to_numpy()
    slope, reference = fit.effect(estimator).estimate, fit.effect().estimate
    assert slope is not None
    assert reference is not None
    if case.response != "nonlinear":
        return slope
    # The metric's target is the step from 0 to 1, and the linear estimators share the response's.
    return slope - reference + fit.response([0, 1])["estimate"].diff().iloc[1]


def _scores(case: Case, answer: Callable[[str], float | Curve]) -> Record:
    x, record = case.test["x"].to_numpy(float), {}
    for estimator in ESTIMATORS:
        try:
            record[estimator] = reported(estimator, answer(estimator), x, case.response)
        except InputError:
            # Beside an intercept a constant is no instrument. The tables count such runs out.
            record[estimator] = np.nan
    return record


def _inspected(fit: Fit, case: Case, method: str) -> Record:
    """What Figure 3 and Table 9 say about the latents."""
    record = fit.influence(case.test).add_prefix("influence ").to_dict()
    return record | (_information(fit, case) if method in (methods.PAPER, methods.DEFAULT) else {})


@torch.no_grad()
def _information(fit: Fit, case: Case) -> Record:
    """Nearest-neighbour mutual information on the test rows, averaged over pairs of columns."""
    networks, confounded = fit.networks, [n for n in case.covariates if n not in case.instruments]
    with AtMeans():
        z, c = networks.pairs[0].draw(networks.tensor(fit.study.schema.encode(case.test)))
    groups: dict[str, Array] = {
        "Z": z.cpu().numpy(),
        "C": c.cpu().numpy(),
        "D1": case.test[list(case.instruments)].to_numpy(),
        "D2": case.test[confounded].to_numpy(),
    }
    record = {}
    for pair in INFORMATION_PAIRS:
        first, second = (groups[name] for name in pair.split(" vs "))
        each = [mutual_info_regression(first, column, random_state=0) for column in second.T]
        record[pair] = np.mean(each)
    return record
