"""Tables that a family does not quite suit, and tables that need a modeller's extension."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
from numpy.random import Generator
from scipy.special import expit
from torch import Tensor

from models.effect_by_group import EffectByGroup
from models.imputation import Imputation
from models.measurement_error import MeasurementError
from models.mixture_errors import MixtureErrors
from pyro_cocoiv import outcomes

SITES, SITE_SPREAD = 20, 0.3


class Robust(outcomes.Outcome):
    """Student's errors, as in the manual."""

    def family(self, rows: outcomes.Observations) -> outcomes.Family:
        noise = pyro.sample("noise", self.noise_prior(rows.outcome_scale))
        return lambda index: dist.StudentT(4, index, noise)


class DirectEffect(outcomes.Normal):
    """z acts on the outcome itself, by a normal amount of this ``deviation``."""

    def __init__(self, deviation: float) -> None:
        self.deviation = deviation

    def baseline(self, rows: outcomes.Observations) -> Tensor:
        direct = pyro.sample("direct", dist.Normal(0.0, self.deviation))
        return super().baseline(rows) + direct * rows.column("z")


@dataclass(frozen=True)
class Drawn:
    """A table whose instrument is z, and the mean effect on its rows."""

    frame: pd.DataFrame
    effect: float


def _normals(rng: Generator, rows: int, names: str) -> pd.DataFrame:
    """Standard normal columns. Any ``v`` and ``e`` among them have a correlation of 0.6."""
    table = pd.DataFrame({name: rng.normal(size=rows) for name in names.split()})
    return table.eval("e = 0.6 * v + 0.8 * e") if {"v", "e"} <= set(table) else table


def _linear(table: pd.DataFrame, effect: object = 1.0) -> pd.DataFrame:
    x = (table["z"] + table["w"]) / 2 + table["v"]
    return table[["z", "w"]].assign(x=x, y=effect * x + table["w"] / 2 + table["e"])


def skewed_spending(rng: Generator, rows: int) -> Drawn:
    """An offer, a programme with no effect, and spending with many zeros and a long tail."""
    table, z = _normals(rng, rows, "w need luck taste"), rng.binomial(1, 0.5, rows)
    joins = z + table.eval("0.3 * w + 0.7 * (need + luck)") > 0.5
    spending = np.exp(table.eval("0.2 * w + 0.5 * need + 0.7 * taste")) - 0.6
    return Drawn(table[["w"]].assign(z=z, x=joins.astype(int), y=spending.clip(lower=0)), 0.0)


def frail_counts(rng: Generator, rows: int) -> Drawn:
    """A frail 15% nearly all take the treatment, and have six times the visits. It does nothing."""
    table, (z, frail) = _normals(rng, rows, "w luck"), rng.binomial(1, [0.5, 0.15], (rows, 2)).T
    takes = z + 3 * frail + table.eval("0.3 * w + luck") > 1.2
    visits = rng.poisson(np.exp(0.2 * table["w"] + 1.8 * frail))
    return Drawn(table[["w"]].assign(z=z, x=takes.astype(int), y=visits), 0.0)


def skewed_noise(rng: Generator, rows: int, spread: float = 0.3) -> Drawn:
    """Log-normal errors of mean zero. The outcome's grow with z, unless ``spread`` is zero."""
    table = _normals(rng, rows, "z w v e")
    table[["v", "e"]] = np.exp(table[["v", "e"]] * np.sqrt(0.6)) - np.exp(0.3)
    table["e"] *= np.exp(spread * table["z"])
    return Drawn(_linear(table), 1.0)


def sites(rng: Generator, rows: int) -> Drawn:
    """Each site has a level and an effect of its own."""
    table, site = _normals(rng, rows, "z w v e"), rng.integers(SITES, size=rows)
    effects, levels = rng.normal([1, 0], [SITE_SPREAD, 0.5], (SITES, 2))[site].T
    frame = _linear(table.assign(e=table["e"] + levels), effects)
    return Drawn(frame.assign(site=[f"site {k + 1:02}" for k in site]), float(effects.mean()))


def direct_effect(rng: Generator, rows: int, deviation: float = 1.0) -> Drawn:
    """The instrument's own effect on the outcome is drawn from its prior."""
    table = _normals(rng, rows, "z w v e")
    return Drawn(_linear(table.assign(e=table["e"] + rng.normal(0, deviation) * table["z"])), 1.0)


def _given_control(rng: Generator, rows: int) -> pd.DataFrame:
    table = _normals(rng, rows, "w z v e").eval("z = z + 0.7 * w")
    return table.eval("x = 0.7 * z + 0.5 * w + v").eval("y = x + w + e")[["z", "w", "x", "y"]]


def mismeasured(rng: Generator, rows: int) -> Drawn:
    """The instrument is valid given a control, of which the table has two noisy copies."""
    frame = _given_control(rng, rows)
    true = frame.pop("w")
    return Drawn(frame.assign(w1=rng.normal(true, 0.8), w2=rng.normal(true, 0.8)), 1.0)


def gaps_by_outcome(rng: Generator, rows: int) -> Drawn:
    """That control is recorded, but less often where the outcome is high."""
    frame = _given_control(rng, rows)
    kept = rng.random(rows) < expit(0.6 - 2 * frame["y"] / frame["y"].std())
    return Drawn(frame.assign(w=frame["w"].where(kept)), 1.0)


CASES: dict[str, tuple[Callable[[Generator, int], Drawn], outcomes.Outcome]] = {
    "skewed_spending": (skewed_spending, outcomes.Censored(lower=0)),
    "frail_counts": (frail_counts, outcomes.Count()),
    "skewed_noise, Student": (skewed_noise, Robust()),
    "skewed_noise, mixture": (skewed_noise, MixtureErrors()),
    "even skewed_noise, mixture": (partial(skewed_noise, spread=0.0), MixtureErrors()),
    "sites": (sites, EffectByGroup("site")),
    "direct_effect": (direct_effect, DirectEffect(1.0)),
    "mismeasured": (mismeasured, MeasurementError(["w1", "w2"])),
    "gaps_by_outcome": (gaps_by_outcome, Imputation()),
}


def drawn(name: str, seed: int, rows: int = 2000) -> Drawn:
    """One draw of a case."""
    return CASES[name][0](np.random.default_rng(seed), rows)
