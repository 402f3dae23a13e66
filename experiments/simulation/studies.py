"""One job each: a real table beside its simulations, and the check's rate of false alarms."""

import time
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.declared.real import all_questions, declared
from experiments.runner import Record
from experiments.simulation.measures import gaussian_copula, likeness
from pyro_cocoiv import CoCoIV, Fit, Screening, datasets, screen

# The priors and the number of steps were chosen on these, and on simulated tables.
TUNED_ON = (
    *("401k, nettfa", "card, nearc4", "fertil2", "jobcorps", "ajr", "adh", "prison"),
    *("light tunnel", "mullahy", "insurance", "michigan", "blp"),
)
_MAX_ROWS = 400_000


def real_table(name: str, data: Path | None) -> Record:
    """How near the table model and a copula come to one table, and the effect that each implies.

    The gaps between effects are in the standard errors of the same estimator on the real table,
    but ``2sls_to_fit`` and ``ols`` are in the fit's.
    """
    question = declared(all_questions(data)[name], data)
    fit = CoCoIV(progress=False, device="cpu").fit(**question)
    start = time.process_time()
    layout, seconds = fit.table_model.layout, time.process_time() - start
    real = question["frame"].loc[fit.study.index, list(layout.names)]
    # At ten times the rows, a simulated table's own error is a third of the real one's.
    rows = min(max(10 * len(real), 20_000), _MAX_ROWS)
    (effect, error), (linear, linear_error), ols = _estimates(fit)
    # The labels of clusters and units are invented, and are not scored.
    invented = [group.name for group in layout.groups if not group.spelling.labels]
    record = {"rows": len(real), "columns": real.shape[1], "seconds": seconds}
    record["confounding"] = (ols - effect) / error
    for method, table in (("", fit.simulate(rows)), ("copula_", gaussian_copula(real, rows, 0))):
        again = screen(**_asked_of(table, question), progress=False)
        (new_effect, _), (new_linear, _), new_ols = _estimates(again)
        scores = likeness(real.drop(columns=invented), table) | {
            "effect": (new_effect - effect) / error,
            "2sls": (new_linear - linear) / linear_error,
            "2sls_to_fit": (new_linear - effect) / error,
            "ols": (new_ols - ols) / error,
        }
        record |= {method + key: value for key, value in scores.items()}
    return record | {"failed_checks": (fit.check(draws=100)["p_value"] < 0.05).mean()}


def false_alarms(seed: int) -> Record:
    """The share of a check's rows under 0.05 on a well-behaved table, and on new rows like it."""
    frame: pd.DataFrame = datasets.strong(4000, seed=seed).frame
    fit = CoCoIV(progress=False, device="cpu").fit(frame[:2000], "x", "y")
    checks = {"own_rows": fit.check(), "new_rows": fit.check(frame[2000:])}
    return {name: (table["p_value"] < 0.05).mean() for name, table in checks.items()}


def _asked_of(table: pd.DataFrame, question: Record) -> Record:
    """The question, less any column that varied in too few rows for the ``table`` to keep it."""
    varied = {
        role: [name for name in question[role] if table[name].nunique(dropna=False) > 1]
        for role in ("instruments", "controls", "covariates")
        if question.get(role)
    }
    return question | varied | {"frame": table}


def _estimates(answer: Fit | Screening) -> tuple[np.ndarray, np.ndarray, float]:
    """The default and the linear estimate, each with its standard error, and OLS with controls."""
    default, linear = (
        np.array([effect.estimate, effect.std_error], float)
        for effect in (answer.effect(), answer.effect(using="linear"))
    )
    return default, linear, answer.comparisons["estimate"].iloc[1]
