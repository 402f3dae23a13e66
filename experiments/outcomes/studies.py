"""One job of each study. They use the fixed instruments, so that none has to train networks."""

import copy
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro import poutine

from experiments.declared.real import questions
from experiments.outcomes import cases
from experiments.outcomes.designs import FAMILIES, INSTRUMENTS, simulate
from experiments.runner import Record
from pyro_cocoiv import InputError, outcomes, screen
from pyro_cocoiv.findings.headline import effect_of
from pyro_cocoiv.outcomes.fitting import with_posterior
from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.sampling import Inference, sample
from pyro_cocoiv.outcomes.tracing import in_double
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.intervals import Interval

RANKS = 100


def coverage(family: str, treatment: str, seed: int) -> Record:
    """The outcome model and the default on one draw, where the family is right.

    ``length`` is over that of the bare posterior with a normal hidden cause, which is held to
    nothing and is as short as the family allows.
    """
    truth = simulate(family, treatment, seed)
    base = screen(truth.frame, "x", "y", instruments=INSTRUMENTS, seed=seed).estimation
    effects: Any = {
        "": effect_of(with_posterior(base, FAMILIES[family])),
        "default_": effect_of(base),
    }
    record: Record = {}
    for prefix, effect in effects.items():
        record[f"{prefix}covered"] = _holds(effect.interval, truth.effect)
        record[f"{prefix}bias"] = (effect.estimate - truth.effect) / effect.std_error
    normal = copy.copy(FAMILIES[family])
    normal.curvature = 0.0
    bare: Any = with_posterior(base, normal, Inference("laplace")).posterior
    return record | {
        "length": np.ptp(effects[""].interval) / np.ptp(_central(bare.effect())),
        "identified": effects[""].verdict == "identified",
    }


def case(name: str, seed: int) -> Record:
    """One draw of a case: the answer, the model's posterior alone, and the default."""
    truth = cases.drawn(name, seed)
    base = screen(truth.frame, "x", "y", instruments="z", seed=seed).estimation
    start = time.perf_counter()
    estimation: Any = with_posterior(base, cases.CASES[name][1], frame=truth.frame)
    effect, default, draws = effect_of(estimation), effect_of(base), estimation.posterior.draws
    record = {
        "covered": _holds(effect.interval, truth.effect),
        "alone_covered": _holds(_central(draws.effect), truth.effect),
        "default_covered": _holds(default.interval, truth.effect),
        "identified": effect.verdict == "identified",
        "length": np.ptp(effect.interval),
        "over_default": np.ptp(effect.interval) / np.ptp(default.interval),
        "method": draws.diagnostics.sampler,
        "seconds": time.perf_counter() - start,
    }
    if name == "sites":
        record["spread_covered"] = _holds(_central(draws.latents["spread"]), cases.SITE_SPREAD)
    return record


def against_nuts(family: str, treatment: str, seed: int) -> Record:
    """The default inference's mean and spread of the effect, in units of NUTS's spread."""
    frame = simulate(family, treatment, seed).frame
    base = screen(frame, "x", "y", instruments=INSTRUMENTS, seed=seed).estimation
    ways = Inference(), Inference("nuts")
    posteriors: Any = [with_posterior(base, FAMILIES[family], way) for way in ways]
    quick, exact = (estimation.posterior.draws for estimation in posteriors)
    return {
        "gap": (quick.effect.mean() - exact.effect.mean()) / exact.effect.std(),
        "spread_ratio": quick.effect.std() / exact.effect.std(),
        "r_hat": exact.r_hat,
        "divergences": exact.diagnostics.divergences,
    }


def rank(family: str, treatment: str, seed: int, rows: int = 500) -> Record:
    """Where an effect from the model's own prior falls among Laplace's draws.

    The priors are narrowed, since vague ones give tables with one outcome in every row.
    """
    model, binary = copy.copy(FAMILIES[family]), treatment == "binary"
    model.prior_width = 0.6
    inputs = torch.tensor(np.random.default_rng(seed).normal(size=(rows, 5)))
    parts = inputs[:, :4], inputs[:, 4:], torch.ones(rows, dtype=torch.float64)
    given = outcomes.Observations(None, None, *parts, binary, 0.5 * binary, 1, 1, 1, pd.DataFrame())
    with in_double(seed), torch.no_grad():
        drawn: Any = poutine.trace(model).get_trace(given).nodes
        given = replace(given, **{name: drawn[name]["value"] for name in ("treatment", "outcome")})
        density = Density(model, given)
        vectors = sample(density, Inference("laplace"), SamplingDesign(rows), 5 * RANKS)[0]
        draws = density.effect(vectors[0, : RANKS - 1])
    return {"rank": int(np.sum(draws < float(drawn["effect"]["value"])))}


def against_2sls(name: str, data: Path | None) -> Record:
    """Normal's answer beside the default's 2SLS on a real table."""
    question = questions(data)[name]
    base = screen(**question.question(data), instruments=question.instruments).estimation
    linear: Any = effect_of(base)
    if linear.weak:
        return {"weak": True}
    try:
        effect: Any = effect_of(with_posterior(base, outcomes.Normal()))
    except InputError:  # It has more controls and groups than an outcome model takes.
        return {"weak": False}
    return {
        "weak": False,
        "gap": (effect.estimate - linear.estimate) / linear.std_error,
        "length_ratio": np.ptp(effect.conditional_interval) / np.ptp(linear.conditional_interval),
        "same_verdict": effect.verdict == linear.verdict,
    }


def _central(draws: np.ndarray) -> Interval:
    return tuple(np.quantile(draws, [0.025, 0.975]))


def _holds(interval: Interval, value: float) -> bool:
    return bool(interval[0] <= value <= interval[1])
