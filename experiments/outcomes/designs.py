"""Outcomes that are censored, counted or binary, under either kind of treatment."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import stats

from pyro_cocoiv import outcomes

FAMILIES = {
    "normal": outcomes.Normal(),
    "censored": outcomes.Censored(upper=1),
    "count": outcomes.Count(),
    "binary": outcomes.Binary(),
}
TREATMENTS = ("continuous", "binary")
INSTRUMENTS = ["z1", "z2", "z3"]


@dataclass(frozen=True)
class Limited:
    """A table, and the effect on these rows that its family's model is after."""

    frame: pd.DataFrame
    effect: float


def simulate(family: str, treatment: str, seed: int, rows: int = 1500) -> Limited:
    """Three instruments, a control, and a hidden cause that the treatment reveals only in part."""
    rng = np.random.default_rng(seed)
    *z, w, hidden = rng.normal(size=(5, rows))
    x = rng.normal(0.5 * (sum(z) + w) + hidden, 0.5)
    x = x if treatment == "continuous" else np.where(x > 0, 1.0, 0.0)
    if family == "count":
        rest = 0.5 + 0.2 * w + 0.3 * hidden
        y = rng.poisson(np.exp(rest + 0.3 * x)).astype(float)
        slopes = 0.3 * np.exp(rest + 0.3 * x), np.exp(rest + 0.3) - np.exp(rest)
    elif family == "binary":
        rest = 0.3 * w + 0.6 * hidden - 0.3
        y = np.where(rng.normal(rest + 0.5 * x) > 0, 1.0, 0.0)
        slopes = (
            0.5 * stats.norm.pdf(rest + 0.5 * x),
            stats.norm.cdf(rest + 0.5) - stats.norm.cdf(rest),
        )
    else:
        y = rng.normal(1 + 0.5 * (x + w) + hidden, 0.5).clip(
            max=1 if family == "censored" else np.inf
        )
        slopes = np.full(rows, 0.5), np.full(rows, 0.5)
    frame = pd.DataFrame({"x": x, "y": y, "w": w, **dict(zip(INSTRUMENTS, z, strict=True))})
    return Limited(frame, float(slopes[TREATMENTS.index(treatment)].mean()))
