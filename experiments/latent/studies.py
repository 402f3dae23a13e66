"""One job of each study."""

from pathlib import Path

import numpy as np
import pandas as pd

from experiments.latent.designs import simulate
from experiments.runner import Record
from experiments.scoring import errors
from experiments.studies import catalogue
from pyro_cocoiv import CoCoIV, InputError, screen
from pyro_cocoiv.baselines import AutoIV
from pyro_cocoiv.estimators import estimate
from pyro_cocoiv.regression.linalg import standardized

_CONFOUNDED = 4


def latent_split(design: str, seed: int, mnist: Path | None) -> Record:
    """A whole fit, beside OLS on the columns and 2SLS on the true latents."""
    truth = simulate(design, seed, mnist)
    assert truth.latents is not None
    frame, (z, c) = truth.frame, np.hsplit(truth.latents, [-_CONFOUNDED])
    fit = CoCoIV(split="latent", seed=seed, progress=False).fit(frame, "x", "y")
    effect = fit.effect()
    oracle = estimate("2sls", outcome=frame["y"], treatment=frame["x"], instruments=z, controls=c)
    low, high = effect.conditional_interval or (np.nan, np.nan)
    return {
        "verdict": effect.verdict,
        **errors("", effect.estimate, effect.interval, truth.effect),
        "conditional_covered": float(low <= truth.effect <= high),
        "oracle_error": abs(oracle.estimate - truth.effect),
        "ols_error": abs(fit.comparisons["estimate"]["OLS, adjusted"] - truth.effect),
    }


def rivals(design: str, seed: int) -> Record:
    """The errors of the methods that do not unmix. No estimate is an infinite error."""
    truth = simulate(design, seed, None)
    question = truth.frame, "x", "y"
    effects = {
        "columns": screen(*question, seed=seed).effect(),
        "paper": CoCoIV.paper(seed=seed, progress=False).fit(*question).effect(),
        "autoiv": AutoIV(seed=seed).fit(*question).effect(),
    }
    return {
        f"{name}_error": errors("", own.estimate, own.interval, truth.effect)["error"]
        for name, own in effects.items()
    }


def scrambled(name: str, instruments: str, seed: int, data: Path | None) -> Record:
    """A real table with its covariates multiplied by a random matrix."""
    case = catalogue(data)[name]
    question = case.question(data, drop_instruments=instruments == "dropped")
    covariates, absorbed = question.pop("covariates"), list(question.pop("absorb"))
    frame = question.pop("frame").dropna(subset=[*covariates, case.treatment, case.outcome])
    d = standardized(pd.get_dummies(frame[covariates], drop_first=True).to_numpy(float))
    mixing = np.random.default_rng(seed).normal(size=(d.shape[1], d.shape[1]))
    mixed = pd.DataFrame(d @ mixing, frame.index).add_prefix("mixed ")
    groups = frame[absorbed].astype("category").add_prefix("group ")
    table = pd.concat([frame, mixed, groups], axis=1)
    try:
        fit = CoCoIV(split="latent", seed=seed, progress=False).fit(
            table, **question, covariates=list(mixed), controls=list(groups)
        )
    except InputError:
        return {"verdict": "refused"}
    effect = fit.effect()
    record = {"verdict": effect.verdict, "estimate": effect.estimate, "std_error": effect.std_error}
    if instruments == "kept" and effect.estimate is not None:
        record["correlation"] = abs(fit.instruments(table)["z"].corr(frame[case.instruments[0]]))
    return record
