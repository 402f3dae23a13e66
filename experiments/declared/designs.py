"""Tables whose declared instrument is valid, and which can still lead an analysis astray."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class Draw:
    """A table with treatment ``x``, outcome ``y`` and instrument ``z``, and the true effect.

    ``arguments`` add to that question or override it. ``other_effects`` are those of any further
    treatments, by name.
    """

    frame: pd.DataFrame
    effect: float = 1.0
    arguments: dict[str, Any] = field(default_factory=dict)
    other_effects: dict[str, float] = field(default_factory=dict)

    @property
    def question(self) -> dict[str, Any]:
        """The arguments of ``screen`` or ``fit``."""
        usual = {"frame": self.frame, "treatment": "x", "outcome": "y", "instruments": ["z"]}
        return usual | self.arguments


def confounded(
    rng: Generator, pushed: Array, direct: Array | float, **columns: Any
) -> pd.DataFrame:
    """A treatment that is ``pushed``, an outcome with an effect of one, and a cause of both."""
    x, y = rng.normal(size=len(pushed)) + rng.normal(size=(2, len(pushed)))
    return pd.DataFrame({"x": x + pushed, "y": y + x + pushed + direct, **columns})


def missing_control(rng: Generator, tie: float = 0.7, rows: int = 600) -> Draw:
    """The instrument is valid given a control, which three rows in ten lack."""
    w = rng.normal(size=rows)
    z = rng.normal(tie * w)
    frame = confounded(rng, 0.7 * z + 0.5 * w, w, z=z, w=w)
    return Draw(frame.assign(w=frame["w"].mask(rng.random(rows) < 0.3)))


def missing_instrument(rng: Generator, rows: int = 600, count: int = 1) -> Draw:
    """Whether an instrument is recorded depends on the hidden cause."""
    w, z = rng.normal(size=rows), rng.normal(size=(count, rows))
    pushed = 0.3 * z.sum(axis=0) + 0.5 * w
    frame, names = confounded(rng, pushed, w, w=w), ["z", "z2", "z3"][:count]
    for name, values in zip(names, z, strict=True):
        frame[name] = np.where(rng.normal(0.2 * (frame["x"] - pushed)) > 0.6, np.nan, values)
    return Draw(frame, arguments={"instruments": names})


def convex_controls(rng: Generator, rows: int = 1000, bend: float = 0.0) -> Draw:
    """x and y are convex in an index of 20 controls, which shifts z. So z² predicts them too."""
    w = rng.normal(size=(20, rows))
    index = w.mean(axis=0) * np.sqrt(20)
    z, convex = rng.normal(index), 0.3 * index**2
    controls = {f"w{number}": values for number, values in enumerate(w)}
    return Draw(confounded(rng, 0.5 * z + bend * z**2 + convex, convex, z=z, **controls))


def curved_instrument(
    rng: Generator, curve: Callable[[Array], Array] = np.square, rows: int = 3000
) -> Draw:
    """One curve in a control is in both z and y, so that linear controls do not suffice."""
    w = rng.normal(size=rows)
    z = rng.normal(0.7 * curve(w))
    return Draw(confounded(rng, 0.5 * (z + w), curve(w), z=z, w=w))


def curved_in_clusters(rng: Generator, clusters: int = 12) -> Draw:
    """:func:`curved_instrument`, analysed in too few clusters for a clustered test to see it."""
    frame = curved_instrument(rng).frame
    return Draw(frame.assign(g=frame.index % clusters), arguments={"cluster": "g"})


def uneven_compliance(
    rng: Generator, offered: tuple[float, float] = (0.5, 0.5), rows: int = 4000
) -> Draw:
    """Two groups with their own chance of an offer, share of compliers and effect."""
    compliers, effects = np.array([0.2, 0.7]), np.array([2.0, 1.0])
    group, reluctance = rng.integers(2, size=rows), rng.random(rows)
    z = rng.random(rows) < np.take(offered, group)
    x = reluctance < 0.1 + z * compliers[group]
    y = rng.normal(effects[group] * x + 0.5 * group - reluctance, 0.8)
    frame = pd.DataFrame({"x": x, "y": y, "z": z, "group": group, "age": rng.normal(size=rows)})
    return Draw(frame, float(np.average(effects, weights=compliers)))


def uneven_judges(rng: Generator, rows: int = 1000, judges: int = 50) -> Draw:
    """A categorical instrument whose kth level has one kth of the first's rows."""
    load = 1 / (1 + np.arange(judges))
    judge = rng.choice(judges, rows, p=load / load.sum())
    columns = {"z": pd.Categorical(judge), "age": rng.normal(size=rows)}
    return Draw(confounded(rng, rng.normal(size=judges)[judge], 0.0, **columns))


def cut_off(rng: Generator, rows: int = 4000) -> Draw:
    """A fuzzy discontinuity: the controls, a line on each side, determine the instrument."""
    running = rng.uniform(-1, 1, rows)
    z, columns = running > 0, {"running": running, "above": running.clip(min=0)}
    return Draw(confounded(rng, z + running + 0.5 * running**2, running, z=z, **columns))


def clustered(rng: Generator, clusters: int, treated: int | None = None, count: int = 1) -> Draw:
    """Instruments and shocks that are shared within clusters of 20 to 80 rows."""
    cluster = np.repeat(np.arange(clusters), rng.integers(20, 81, clusters))
    z: Any = rng.normal(size=(count, clusters))
    if treated is not None:
        z = 2.0 * (z >= np.sort(z)[:, [-treated]])
    hidden, shock = 0.5 * rng.normal(size=(2, clusters))[:, cluster]
    instruments = dict(zip(("z", "z2", "z3"), z[:, cluster], strict=False))
    w, pushed = rng.normal(size=len(cluster)), z.sum(axis=0)[cluster] + hidden
    frame = confounded(rng, pushed + 0.3 * w, w + hidden + shock, w=w, g=cluster, **instruments)
    return Draw(frame, arguments={"cluster": "g", "instruments": list(instruments)})


def two_way(rng: Generator, firms: int = 60, years: int = 40) -> Draw:
    """The instrument and the outcome's noise each have a firm's part and a year's."""
    firm, year = np.divmod(np.arange(firms * years), years)
    z, shock = rng.normal(size=(2, firms))[:, firm] + rng.normal(size=(2, years))[:, year]
    z = rng.normal(z)
    frame = confounded(rng, z, shock, z=z, firm=firm, year=year)
    return Draw(frame, arguments={"cluster": ["firm", "year"]})


def small(rng: Generator, rows: int = 30) -> Draw:
    """Few rows, three controls, and noise that grows with the instrument."""
    z, *w = rng.normal(size=(4, rows))
    columns = {f"w{number}": values for number, values in enumerate(w)}
    return Draw(confounded(rng, 1.5 * z + w[0], w[0] + rng.normal(0, np.abs(z)), z=z, **columns))


DESIGNS: dict[str, Callable[[Generator], Draw]] = {
    "missing_control": missing_control,
    "missing_control/slight": partial(missing_control, tie=0.1),
    "missing_instrument": missing_instrument,
    "missing_instrument/three": partial(missing_instrument, count=3),
    "convex_controls": convex_controls,
    "convex_controls/curved": partial(convex_controls, bend=0.2),
    "curved_instrument": curved_instrument,
    "curved_instrument/exp": partial(curved_instrument, curve=np.exp),
    "curved_instrument/abs": partial(curved_instrument, curve=lambda w: 2 * np.abs(w)),
    "curved_instrument/step": partial(
        curved_instrument, curve=lambda w: np.where(w > 0.5, 2.0, 0.0)
    ),
    "curved_instrument/12_clusters": curved_in_clusters,
    "uneven_compliance": uneven_compliance,
    "uneven_compliance/stratified": partial(uneven_compliance, offered=(0.15, 0.5)),
    "uneven_judges": uneven_judges,
    "cut_off": cut_off,
    "one_treated_cluster": partial(clustered, clusters=40, treated=1),
    "four_treated_clusters": partial(clustered, clusters=40, treated=4),
    **{f"clusters/{count}": partial(clustered, clusters=count) for count in (8, 12, 20, 100)},
    "clusters/20/three": partial(clustered, clusters=20, count=3),
    "two_way": two_way,
    "two_way/8_years": partial(two_way, years=8),
    "small": small,
}
