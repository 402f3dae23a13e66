"""Tables whose effect differs between rows, each with every row's own effect."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator

from experiments.declared.designs import uneven_compliance
from pyro_cocoiv.regression.linalg import Array


@dataclass(frozen=True)
class Varied:
    """A table with the instrument ``z``, the effect in each row, and any study design."""

    frame: pd.DataFrame
    effects: Array
    design: dict[str, Any] = field(default_factory=dict)


def two_kinds(rng: Generator, equal: bool = False) -> Varied:
    """Compliance of 20% where the effect is 2, and of 70% where it is 1; or 1 in both."""
    frame = uneven_compliance(rng).frame
    extra = 1.0 - frame["group"].to_numpy()
    if equal:
        frame["y"] -= extra * frame["x"]
    return Varied(frame, np.ones(len(frame)) + extra * (not equal))


def one_weak(rng: Generator, rows: int = 3000) -> Varied:
    """Three groups with one effect and strong confounding. The instrument hardly moves one."""
    group, (z, u) = rng.integers(3, size=rows), rng.normal(size=(2, rows))
    x = rng.normal(np.take([0.04, 0.5, 1.0], group) * z + u, 0.3)
    frame = pd.DataFrame({"x": x, "y": rng.normal(x + 2 * u, 0.5), "z": z, "group": group})
    return Varied(frame, np.ones(rows))


def panel(rng: Generator, slope: float, firms: int = 600, years: int = 4) -> Varied:
    """Weighted firms with fixed effects and lasting shocks. The effect is linear in ``w``."""
    firm, rows = np.repeat(np.arange(firms), years), firms * years
    level, lasting = rng.normal(size=(2, firms))[:, firm]
    trend, (z, u, w) = np.tile(np.linspace(-1, 1, years), firms), rng.normal(size=(3, rows))
    z, u = z + level + trend * rng.normal(size=firms)[firm], u + 2 * trend * lasting
    x, effects = rng.normal(z + level + 0.5 * w + u), 1 + slope * w
    columns = {"x": x, "y": rng.normal(effects * x + 2 * level + w + u), "z": z, "w": w}
    design = {"firm": firm, "weight": rng.uniform(0.3, 3, firms)[firm], "group": firm % 3}
    options = {"cluster": "firm", "absorb": "firm", "weights": "weight"}
    return Varied(pd.DataFrame(columns | design), effects, options)


def smooth(
    rng: Generator,
    effect: Callable[[Array], Array],
    first_stage: Callable[[Array], Array],
    rows: int = 4000,
) -> Varied:
    """An effect that is a function of ``w``, which also shifts the instrument."""
    w, other, u = rng.uniform(-2, 2, rows), *rng.normal(size=(2, rows))
    z = rng.normal(0.2 * w)
    x = rng.normal(first_stage(z) + 0.4 * (w + other) + u, 0.5)
    y = rng.normal(effect(w) * x + w + other + 1.5 * u, 0.5)
    return Varied(pd.DataFrame({"x": x, "y": y, "z": z, "w": w, "other": other}), effect(w))


def _line(w: Array) -> Array:
    return 1 + 0.5 * w


def _wave(w: Array) -> Array:
    return 1 + np.sin(1.5 * w)


def _bent(z: Array) -> Array:
    return 0.3 * z + 0.6 * z**2


Design = Callable[[Generator], Varied]

GROUPED: dict[str, Design] = {
    "uneven_compliance": two_kinds,
    "uneven_compliance/equal": partial(two_kinds, equal=True),
    "one_weak/equal": one_weak,
    "panel/equal": partial(panel, slope=0.0),
}
SMOOTH: dict[str, Design] = {
    "line": partial(smooth, effect=_line, first_stage=np.positive),
    "wave": partial(smooth, effect=_wave, first_stage=np.positive),
    "line/bent_first_stage": partial(smooth, effect=_line, first_stage=_bent),
    "wave/bent_first_stage": partial(smooth, effect=_wave, first_stage=_bent),
    "panel": partial(panel, slope=0.5),
}
