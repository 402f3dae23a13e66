"""One job of each study. They use the fixed instruments, so that none has to train networks."""

import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro import poutine

from experiments.declared.real import questions
from experiments.outcomes.designs import FAMILIES, INSTRUMENTS, simulate
from experiments.runner import Record
from pyro_cocoiv import InputError, outcomes, screen
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.density import in_double
from pyro_cocoiv.outcomes.fitting import with_posterior
from pyro_cocoiv.outcomes.posterior import OutcomeDraws
from pyro_cocoiv.regression.design import SamplingDesign

RANKS = 100


def coverage(family: str, treatment: str, seed: int) -> Record:
    """The outcome model and the default on one draw."""
    truth = simulate(family, treatment, seed)
    base = screen(truth.frame, "x", "y", instruments=INSTRUMENTS, seed=seed).estimation
    record: Record = {}
    for prefix, effect in {
        "": effect_of(with_posterior(base, FAMILIES[family], "laplace")),
        "default_": effect_of(base),
    }.items():
        assert effect.estimate is not None
        assert effect.std_error is not None
        record[f"{prefix}covered"] = effect.interval[0] <= truth.effect <= effect.interval[1]
        record[f"{prefix}bias"] = (effect.estimate - truth.effect) / effect.std_error
    return record


def against_nuts(family: str, treatment: str, seed: int) -> Record:
    """Laplace's mean and spread of the effect, in units of NUTS's spread."""
    frame = simulate(family, treatment, seed).frame
    base = screen(frame, "x", "y", instruments=INSTRUMENTS, seed=seed).estimation
    posteriors: Any = [with_posterior(base, FAMILIES[family], how) for how in ("laplace", "nuts")]
    quick, exact = (estimation.posterior.draws for estimation in posteriors)
    return {
        "gap": (quick.effect.mean() - exact.effect.mean()) / exact.effect.std(),
        "spread_ratio": quick.effect.std() / exact.effect.std(),
        "r_hat": exact.r_hat,
        "divergences": exact.divergences,
    }


def rank(family: str, treatment: str, seed: int, rows: int = 500) -> Record:
    """Where an effect from the model's own prior falls among the posterior's draws.

    The priors are narrowed, since vague ones give tables with one outcome in every row.
    """
    model, binary = copy.copy(FAMILIES[family]), treatment == "binary"
    model.prior_width = 0.6
    inputs = torch.tensor(np.random.default_rng(seed).normal(size=(rows, 5)))
    parts = inputs[:, :4], inputs[:, 4:], torch.ones(rows, dtype=torch.float64)
    given = outcomes.Observations(None, None, *parts, binary, 0.5 * binary, 1, 1, 1, pd.DataFrame())
    with in_double(seed):
        drawn: Any = poutine.trace(model).get_trace(given).nodes
    given = replace(given, treatment=drawn["treatment"]["value"], outcome=drawn["outcome"]["value"])
    draws = OutcomeDraws.infer(model, given, SamplingDesign(rows), "laplace", seed + 1, RANKS - 1)
    return {"rank": int(np.sum(draws.effect < float(drawn["effect"]["value"])))}


def against_2sls(name: str, data: Path | None) -> Record:
    """Normal's posterior beside the default's 2SLS on a real table."""
    case = questions(data)[name]
    base = screen(**case.question(data), instruments=case.instruments).estimation
    linear = effect_of(base)
    if linear.weak:
        return {"weak": True}
    try:
        effect: Any = effect_of(with_posterior(base, outcomes.Normal(), "laplace"))
    except InputError:  # It has more controls and groups than an outcome model takes.
        return {"weak": False}
    gap = (effect.estimate - linear.estimate) / linear.std_error
    return {"weak": False, "gap": gap, "spread_ratio": effect.std_error / linear.std_error}
