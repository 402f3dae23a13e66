"""Score an answer on a simulated table, beside OLS, naive 2SLS and an oracle."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from experiments.runner import Record
from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.moments.linear import least_squares, two_stage_least_squares
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.moments.response import Response
from pyro_cocoiv.roles.regressors import Regressors


def score(answer: Answer, truth: Simulation) -> Record:
    """The verdict, and errors, lengths and coverage. No estimate counts as an infinite error."""
    effect = answer.effect()
    low, high = effect.conditional_interval or (np.nan, np.nan)
    return {
        "verdict": effect.verdict,
        **errors("", effect.estimate, effect.interval, truth.effect),
        "conditional_covered": float(low <= truth.effect <= high),
        **_yardsticks(answer, truth),
    }


def errors(prefix: str, estimate: float | None, interval: Sequence[float], truth: float) -> Record:
    """One estimate and its interval against the truth."""
    return {
        f"{prefix}error": np.inf if estimate is None else abs(estimate - truth),
        f"{prefix}length": interval[1] - interval[0],
        f"{prefix}covered": float(interval[0] <= truth <= interval[1]),
    }


def accuracy_table(scores: pd.DataFrame, by: Sequence[str] = ("design",)) -> pd.DataFrame:
    """Median errors and lengths, and rates, for each design."""
    verdicts = ("identified", "unconfirmed", "ambiguous", "no_instrument")
    scores = scores.assign(**{name: scores["verdict"] == name for name in verdicts})
    scores["identified_and_wrong"] = scores["identified"] & (scores["covered"] == 0)
    draws = scores.groupby(list(by), sort=False)
    medians = ["ols_error", "all_columns_error", "oracle_error", "error", "length", "oracle_length"]
    rates = ["covered", "conditional_covered", "oracle_covered", *verdicts, "identified_and_wrong"]
    table = pd.concat(
        [draws.size().rename("draws"), draws[medians].median(), draws[rates].mean()], axis=1
    )
    table["error_ratio"] = table["error"] / table["oracle_error"]
    table["length_ratio"] = table["length"] / table["oracle_length"]
    return table


def _yardsticks(answer: Answer, truth: Simulation) -> Record:
    study, roles = answer.study, answer.estimation.roles
    naive = Moments.of(study.y, study.x, study.d, study.d[:, :0], study.design)
    unit = study.schema.effect_unit
    record = {
        "ols_error": abs(least_squares(naive).value * unit - truth.effect),
        "all_columns_error": abs(two_stage_least_squares(naive).value * unit - truth.effect),
        **dict.fromkeys(["oracle_error", "oracle_length", "oracle_covered"], np.nan),
    }
    names = study.schema.names
    if split := frozenset(j for j, name in enumerate(names) if name in truth.instruments):
        z, w = Regressors.of(study, roles.terms, split).values(study)
        curve = roles.nonlinearity
        y = study.y if curve is None else study.y - curve(study.x)
        oracle = Response(Moments.of(y, study.x, z, w, study.design), curve).average_derivative()
        low, high = (end * unit for end in oracle.interval())
        record |= errors("oracle_", oracle.value * unit, (low, high), truth.effect)
    return record
