"""Tables with a curve in the trend, the dose, the first stage or the controls."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from numpy.random import Generator

from experiments.declared.designs import Array, Draw
from experiments.declared.inference import correlated_errors


def curved_cutoff(rng: Generator, trend: Callable[[Array], Array], rows: int = 3000) -> Draw:
    """A fuzzy discontinuity. Whatever the controls miss of y's ``trend`` passes for a jump."""
    running, hidden = rng.uniform(-1, 1, rows), rng.normal(0, 0.5, rows)
    z = (running > 0).astype(float)
    x = rng.normal(z + running + hidden, 0.3)
    y = x + running + trend(running) + hidden
    return Draw(pd.DataFrame({"x": x, "y": y, "z": z, "running": running}))


def floored_dose(rng: Generator, rows: int = 4000) -> Draw:
    """Half of the doses are zero. The response is straight, but the confounding looks curved."""
    z, w, hidden = rng.normal(size=(3, rows))
    x = rng.normal(z + 0.3 * w + hidden, 0.3).clip(min=0)
    return Draw(pd.DataFrame({"x": x, "y": rng.normal(x + w + 2 * hidden), "z": z, "w": w}))


def ridge(rng: Generator, rows: int = 2000) -> Draw:
    """Six instruments move x mostly through a sine of one index, which a line barely sees."""
    z = pd.DataFrame(rng.normal(size=(rows, 6))).add_prefix("z")
    index, w = z.sum(axis=1) / np.sqrt(6), rng.normal(size=rows)
    x_error, y_error = correlated_errors(rng, rows)
    x = 0.3 * index + np.sin(2.5 * index) + 0.5 * w + x_error
    return Draw(z.assign(x=x, y=x + 0.5 * w + y_error, w=w), arguments={"instruments": list(z)})


def three_way_controls(rng: Generator, rows: int = 2000) -> Draw:
    """The product of three controls is most of the noise that linear controls leave in y."""
    z = pd.DataFrame(rng.normal(size=(rows, 3))).add_prefix("z")
    w = pd.DataFrame(rng.uniform(-1.7, 1.7, (rows, 3))).add_prefix("w")
    shared = rng.normal(w.prod(axis=1), 0.6)
    x = rng.normal(0.4 * z.sum(axis=1) + shared, 0.3)
    frame = z.join(w).assign(x=x, y=rng.normal(x + shared, 0.3))
    return Draw(frame, arguments={"instruments": list(z)})


DESIGNS: dict[str, Callable[[Generator], Draw]] = {
    "curved_cutoff": partial(curved_cutoff, trend=lambda w: np.sin(2.5 * w) + w**2),
    "curved_cutoff/sigmoid": partial(curved_cutoff, trend=lambda w: np.tanh(4 * w)),
    "floored_dose": floored_dose,
    "ridge": ridge,
    "three_way_controls": three_way_controls,
}
