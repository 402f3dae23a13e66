"""Coverage on simulated tables: of the default, of the linear model and of every estimator."""

import numpy as np
import pandas as pd

from experiments.declared import curves, designs, inference
from experiments.declared.measures import bounded, covers, effects, instability, length
from experiments.designs import simulate
from experiments.runner import Record
from pyro_cocoiv import CoCoIV, Effect, InputError, screen

ALL_DESIGNS = designs.DESIGNS | inference.DESIGNS | curves.DESIGNS
_CURVES = ("poly2sls", "kernel_iv")
ESTIMATORS = ("2sls", "liml", "ujive", "gmm", "dml", "ortho", *_CURVES)

_GRID = np.linspace(0.01, 0.99, 15)
_RATES = ["covered", "identified", "unbounded"]


def score_design(design: str, networks: bool, seed: int) -> Record:
    """The default and the linear model on one draw, for each treatment."""
    draw = ALL_DESIGNS[design](np.random.default_rng(seed))
    truths = {"x": draw.effect} | draw.other_effects
    try:
        answer = (
            CoCoIV(seed=seed, progress=False).fit(**draw.question)
            if networks
            else screen(**draw.question, seed=seed, progress=False)
        )
    except InputError as error:
        return {"refusal": str(error), "scores": {name: {"refused": True} for name in truths}}
    default, linear = (effects(answer, list(truths), using) for using in ("both", "linear"))
    return {"scores": {x: _scores(default[x], linear[x], truth) for x, truth in truths.items()}}


def _scores(default: Effect, linear: Effect, truth: float) -> Record:
    test = default.overidentification
    record: Record = {
        "refused": False,
        "j_rejects": np.nan if test is None else float(test.p_value < 0.05),
        "wald_length": 2 * 1.96 * (linear.std_error or np.nan),
    }
    for prefix, effect in (("", default), ("linear_", linear)):
        record |= {
            f"{prefix}covered": covers(effect, truth),
            f"{prefix}identified": effect.verdict == "identified",
            f"{prefix}unbounded": not bounded(effect),
            f"{prefix}length": length(effect),
            f"{prefix}error": np.nan if effect.estimate is None else abs(effect.estimate - truth),
        }
    return record


def design_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Rates, and the default's median length and worst error over the linear model's.

    A design with several treatments has a row for each. A refused draw does not cover.
    """
    rates = ["refused", *_RATES, *(f"linear_{rate}" for rate in _RATES)]
    lengths, errors = ["length", "linear_length", "wald_length"], ["error", "linear_error"]
    rows = pd.DataFrame(
        {"design": design if len(by_treatment) == 1 else f"{design}: {treatment}", **scores}
        for design, by_treatment in zip(draws["design"], draws["scores"], strict=True)
        for treatment, scores in by_treatment.items()
    )
    numbers = rows.reindex(columns=[*rates, "j_rejects", *lengths, *errors]).astype(float)
    groups = numbers.fillna(dict.fromkeys(rates, 0.0)).groupby(rows["design"], sort=False)
    median, worst = groups[lengths].median(), groups[errors].max()
    table = groups[[*rates, "j_rejects"]].mean()
    table.insert(0, "draws", groups.size())
    return table.assign(
        length=median["length"],
        linear_length=median["linear_length"],
        length_ratio=median["length"] / median["linear_length"],
        wald_ratio=median["length"] / median["wald_length"],
        worst_error_ratio=worst["error"] / worst["linear_error"],
    )


def score_invariance(design: str, seed: int) -> Record:
    """How far another seed, and another order of the rows, move one draw's screening."""
    return instability(ALL_DESIGNS[design](np.random.default_rng(seed)).question)


def score_estimators(design: str, seed: int) -> Record:
    """Whether each estimator covers, and where on the central 98% its band does."""
    truth = simulate(design, seed)
    answer = screen(truth.frame, "x", "y", instruments=truth.instruments, seed=seed)
    record: Record = {name: covers(answer.effect(name), truth.effect) for name in ESTIMATORS}
    x, y = (truth.frame[name].to_numpy() for name in "xy")
    grid = np.quantile(x, _GRID)
    # The band is for E[y(x)], which includes the covariates' mean contribution.
    level = truth.response(grid) + np.mean(y - truth.response(x))
    for name in ("2sls", *_CURVES):
        band = answer.response(grid, name)
        record[f"{name}_band"] = ((band["lower"] <= level) & (level <= band["upper"])).tolist()
    return record


def estimator_table(draws: pd.DataFrame) -> pd.DataFrame:
    """Each interval's coverage, and each band's: on average, and at its worst point."""
    table = draws.groupby("design", sort=False)[list(ESTIMATORS)].mean()
    for name in draws.filter(like="_band"):
        points = pd.DataFrame(draws[name].tolist()).groupby(draws["design"]).mean()
        table[name], table[f"{name}_worst"] = points.mean(axis=1), points.min(axis=1)
    return table
