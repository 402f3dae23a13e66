"""Tables that strain the interval: weak or many instruments, leverage, and dependent errors."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.signal import lfilter

from experiments.declared.designs import Array, Draw, confounded
from pyro_cocoiv import Priors


def textbook_table(
    rng: Generator, z: Array, hidden: Array, noise: Array, strength: float
) -> pd.DataFrame:
    """A linear model with one control, from the instrument, the hidden cause and y's noise."""
    w = rng.normal(size=len(z))
    x = rng.normal(strength * z + 0.5 * w + hidden)
    return pd.DataFrame({"x": x, "y": x + w + hidden + noise, "z": z, "w": w})


def plain(rng: Generator, rows: int = 2000) -> Draw:
    """Independent normal rows and a strong instrument, so that the textbook model is the best."""
    z, w = rng.normal(size=(2, rows))
    return Draw(confounded(rng, 0.5 * (z + w), w, z=z, w=w))


def judges(rng: Generator, spread: float, count: int = 100, rows: int = 4000) -> Draw:
    """Judges whose leniency has this ``spread``, five to a court. The treatment has no effect."""
    judge = rng.integers(count, size=rows)
    hidden = rng.normal(size=rows)
    x = rng.normal(rng.normal(0, spread, count)[judge] + hidden)
    labels = {"z": np.char.add("judge ", judge.astype(str)), "judge": judge, "court": judge // 5}
    frame = pd.DataFrame({"x": x, "y": rng.normal(hidden), **labels})
    return Draw(frame, 0.0, {"cluster": "judge", "absorb": ["court"]})


def middling_f(rng: Generator, rows: int = 500) -> Draw:
    """An expected F of 23, and errors correlated at 0.95, where Wald's interval is too short."""
    z, hidden = rng.normal(size=(2, rows))
    x = np.sqrt(22 / rows) * z + hidden
    return Draw(pd.DataFrame({"x": x, "y": rng.normal(x + 0.95 * hidden, 0.31), "z": z}))


def heavy_rows(rng: Generator, rows: int = 2000) -> Draw:
    """Three rows, each of which weighs as much as all the ordinary ones."""
    weight = np.ones(rows)
    weight[:3] = rows
    return Draw(plain(rng, rows).frame.assign(weight=weight), arguments={"weights": "weight"})


def giant_cluster(rng: Generator, clusters: int = 300, rows: int = 4000) -> Draw:
    """The instrument and the hidden cause are set by cluster, and one has half of the rows."""
    shares = np.append(0.5, np.full(clusters - 1, 0.5 / (clusters - 1)))
    cluster = rng.choice(clusters, rows, p=shares)
    z, hidden = rng.normal(size=(clusters, 2))[cluster].T
    frame = textbook_table(rng, z, hidden, rng.normal(size=rows), strength=1.0)
    return Draw(frame.assign(g=cluster), arguments={"cluster": "g"})


def persistent(rng: Generator, periods: int, units: int = 1, memory: float = 0.9) -> Draw:
    """The instrument and both errors are stationary AR(1) series, apart in each unit."""
    shocks = rng.normal(size=(3, units, periods))
    shocks[..., 1:] *= np.sqrt(1 - memory**2)
    z, hidden, noise = lfilter([1], [1, -memory], shocks).reshape(3, -1)
    unit, period = np.divmod(np.arange(units * periods), periods)
    frame = textbook_table(rng, z, hidden, noise, strength=1.0).assign(t=period)
    if units == 1:
        return Draw(frame, arguments={"time": "t"})
    return Draw(frame.assign(unit=unit), arguments={"time": "t", "absorb": ["unit"]})


def collapsed(rng: Generator, rows: int = 4000) -> Draw:
    """Binary columns, given as the count of each combination."""
    z, w = rng.integers(2, size=(2, rows))
    hidden = rng.random(rows)
    x = (hidden < 0.2 + 0.4 * z + 0.1 * w).astype(int)
    y = rng.binomial(1, 0.4 + 0.2 * x + 0.2 * w - 0.3 * hidden)
    counts = pd.DataFrame({"x": x, "y": y, "z": z, "w": w}).value_counts()
    return Draw(counts.reset_index(name="count"), 0.2, {"frequency": "count"})


def two_treatments(rng: Generator, second: float, rows: int = 2000) -> Draw:
    """``z`` moves both treatments, so only ``z2``, of strength ``second``, tells them apart."""
    z, z2, w, hidden = rng.normal(size=(4, rows))
    x = rng.normal(0.6 * z + 0.3 * w + hidden)
    x2 = rng.normal(0.5 * z + second * z2 - hidden)
    y = rng.normal(x - 2 * x2 + w + 1.5 * hidden)
    frame = pd.DataFrame({"x": x, "x2": x2, "y": y, "z": z, "z2": z2, "w": w})
    arguments = {"treatment": ["x", "x2"], "instruments": ["z", "z2"]}
    return Draw(frame, 1.0, arguments, other_effects={"x2": -2.0})


def correlated_errors(rng: Generator, rows: int) -> tuple[Array, Array]:
    """Standard normal errors of the treatment and the outcome, correlated at 0.6."""
    first = rng.normal(size=rows)
    return first, rng.normal(0.6 * first, 0.8)


def direct_effect(rng: Generator, spread: float = 0.1, rows: int = 2000) -> Draw:
    """The instrument's direct effect on y is drawn from the prior that the analysis is given."""
    z, w = rng.normal(size=(2, rows))
    x_error, y_error = correlated_errors(rng, rows)
    x = 0.5 * (z + w) + x_error
    y = x + rng.normal(0, spread) * z + 0.5 * w + y_error
    priors: dict[str, Any] = {"exclusion": {"z": (0.0, spread)}}
    frame = pd.DataFrame({"x": x, "y": y, "z": z, "w": w})
    return Draw(frame, arguments={"priors": Priors(**priors)})


DESIGNS: dict[str, Callable[[Generator], Draw]] = {
    "plain": plain,
    "idle_judges": partial(judges, spread=0.0),
    "judges": partial(judges, spread=0.3),
    "many_judges": partial(judges, spread=0.3, count=3000, rows=60_000),
    "middling_f": middling_f,
    "heavy_rows": heavy_rows,
    "giant_cluster": giant_cluster,
    "time_series": partial(persistent, periods=500),
    "time_series/panel": partial(persistent, periods=100, units=20),
    "collapsed": collapsed,
    "two_treatments": partial(two_treatments, second=0.5),
    "two_treatments/weak": partial(two_treatments, second=0.05),
    "direct_effect": direct_effect,
}
