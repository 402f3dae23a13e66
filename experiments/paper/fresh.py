"""The same comparison on new draws of the paper's design, with an intercept and with coverage."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from experiments.paper import methods
from experiments.paper.protocol import ESTIMATORS
from experiments.runner import Record
from pyro_cocoiv import Effect, datasets
from pyro_cocoiv.baselines import METHODS
from pyro_cocoiv.estimators import Result, estimate

# For a binary treatment, the nonlinear response is the linear one with another effect.
SETTINGS = ("binary_linear", "continuous_linear", "continuous_nonlinear")
REGRESSIONS = ("OLS", "OLS given D")
ROWS = (*REGRESSIONS, *METHODS, methods.PAPER, methods.DEFAULT)
# No setting was tuned on these draws, and no other study reports them.
_FIRST_SEED = 3000


def score_draw(setting: str, method: str, draw: int, *, rows: int, quick: bool) -> Record:
    """Each estimator's error in the average derivative, and whether its interval covers it.

    The interval is the one given the method's instruments, as every rival's is. "No instrument"
    counts as an infinite error and an infinite interval.
    """
    design: dict[str, Any] = dict(zip(("treatment", "response"), setting.split("_"), strict=True))
    truth = datasets.paper(rows, seed=_FIRST_SEED + draw, **design)
    answer, record = _fit(truth.frame, method, draw, quick), {}
    for estimator in ESTIMATORS:
        effect = answer(estimator)
        error = np.inf if effect.estimate is None else abs(effect.estimate - truth.effect)
        low, high = getattr(effect, "conditional_interval", None) or effect.interval
        record[estimator] = error, low <= truth.effect <= high, high - low
    return record


def fresh_table(runs: pd.DataFrame) -> pd.DataFrame:
    """Median errors and lengths, and coverage, by setting, method and estimator."""
    long = runs.melt(["setting", "method"], list(ESTIMATORS), "estimator", ignore_index=False)
    long = long.sort_index(kind="stable")
    long[["error", "covered", "length"]] = np.array(long["value"].tolist(), dtype=float)
    return long.groupby(["setting", "method", "estimator"], sort=False).agg(
        draws=("error", "size"),
        error=("error", "median"),
        coverage=("covered", "mean"),
        length=("length", "median"),
    )


def _fit(
    frame: pd.DataFrame, method: str, seed: int, quick: bool
) -> Callable[[str], Effect | Result]:
    if method in REGRESSIONS:
        # With the treatment as its own instrument, each estimator is a plain regression.
        arrays = {"outcome": frame["y"], "treatment": frame["x"], "instruments": frame["x"]}
        controls = None if method == "OLS" else frame.drop(columns=["x", "y"])
        return lambda estimator: estimate(estimator, **arrays, controls=controls, seed=seed)
    build = methods.rival if method in METHODS else methods.cocoiv
    return build(method, seed, quick).fit(frame, "x", "y").effect
