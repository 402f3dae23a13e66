"""Coverage on simulated tables: of the default, of the linear model and of every estimator."""

from typing import Any

import numpy as np
import pandas as pd

from experiments.declared.designs import DESIGNS
from experiments.designs import simulate
from experiments.runner import Record
from pyro_cocoiv import CoCoIV, screen
from pyro_cocoiv.api.answer import Answer
from pyro_cocoiv.estimators import NAMES
from pyro_cocoiv.estimators.registry import CURVES
from pyro_cocoiv.findings.effect import Effect

_GRID = np.linspace(0.01, 0.99, 15)


def analyse(networks: bool, seed: int, **question: Any) -> Answer:
    """A whole fit, or a screening."""
    if networks:
        return CoCoIV(seed=seed, progress=False).fit(**question)
    return screen(**question, seed=seed)


def covers(effect: Effect, truth: float) -> bool:
    """Whether one of the set's pieces holds the truth."""
    return any(low <= truth <= high for low, high in effect.confidence_set)


def score_design(design: str, networks: bool, seed: int) -> Record:
    """The default and the linear model on one draw."""
    draw = DESIGNS[design](np.random.default_rng(seed))
    answer = analyse(networks, seed, **draw.question)
    effect, linear = answer.effect(), answer.effect(using="linear")
    test = effect.overidentification
    return {
        "covered": covers(effect, draw.effect),
        "identified": effect.verdict == "identified",
        "unbounded": bool(np.isinf(effect.interval).any()),
        "j_rejects": np.nan if test is None else float(test.p_value < 0.05),
        "uses_z": effect.estimate != answer.effect(using="terms").estimate,
        "linear_covered": covers(linear, draw.effect),
        "length": effect.interval[1] - effect.interval[0],
        "linear_length": linear.interval[1] - linear.interval[0],
    }


def design_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Rates and median lengths."""
    groups = draws.drop(columns="seed").groupby("design", sort=False)
    lengths = groups[["length", "linear_length"]].median()
    return groups.mean().assign(**lengths, draws=groups.size())


def score_estimators(design: str, seed: int) -> Record:
    """Whether each estimator covers, and where on the central 98% its band does."""
    truth = simulate(design, seed)
    answer = screen(truth.frame, "x", "y", instruments=truth.instruments, seed=seed)
    record: Record = {name: covers(answer.effect(name), truth.effect) for name in NAMES}
    x, y = (truth.frame[name].to_numpy() for name in "xy")
    grid = np.quantile(x, _GRID)
    # The band is for E[y(x)], which includes the covariates' mean contribution.
    level = truth.response(grid) + np.mean(y - truth.response(x))
    for name in ("2sls", *CURVES):
        band = answer.response(grid, name)
        record[f"{name}_band"] = ((band["lower"] <= level) & (level <= band["upper"])).tolist()
    return record


def estimator_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Each interval's coverage, and each band's: on average, and at its worst point."""
    table = draws.groupby("design", sort=False)[list(NAMES)].mean()
    for name in draws.filter(like="_band"):
        points = pd.DataFrame(draws[name].tolist()).groupby(draws["design"]).mean()
        table[name], table[f"{name}_worst"] = points.mean(axis=1), points.min(axis=1)
    return table
