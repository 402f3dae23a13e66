"""Designs on which a control function, or a test for a curve, is confidently wrong."""

import numpy as np
from numpy.random import Generator

from experiments.response.problem import Problem

BROKEN = ("spread", "square", "slope", "side")


def varying_slope(rng: Generator, rows: int = 4000) -> Problem:
    """Every row's response is straight. The slope varies with a control that also moves x."""
    z, w, hidden = rng.normal(size=(3, 2 * rows))
    x = rng.normal(z + w + hidden, 0.5)
    return Problem.split(x * (1 + w / 2) + w, rng.normal(hidden), {"z": z}, {"w": w}, x)


def weak(rng: Generator, rows: int = 2000, f: float = 4.0) -> Problem:
    """A line, and an instrument whose F is about ``f``."""
    z, hidden = rng.normal(size=(2, 2 * rows))
    x = rng.normal(np.sqrt(1.25 * f / rows) * z + hidden, 0.5)
    return Problem.split(x, rng.normal(2 * hidden, 0.5), {"z": z}, {}, x)


def no_control_function(rng: Generator, kind: str, rows: int = 2000) -> Problem:
    """A sine. The instruments are valid, but also change how the hidden cause moves x."""
    z, (hidden, other) = rng.uniform(-3, 3, (2, 2 * rows)), rng.normal(size=(2, 2 * rows))
    if kind == "slope":
        pushed = 0.4 * z[0] * hidden + 0.7 * other
    else:
        pushed = hidden * (np.where(z[1] > 0, 1.5, -0.5) if kind == "side" else np.exp(0.4 * z[0]))
    x, error = (
        rng.normal(z[0] + pushed, 0.1),
        1.4 * (hidden**2 - 1) if kind == "square" else 2 * hidden,
    )
    return Problem.split(np.sin(x), rng.normal(error, 0.1), {"z": z[0], "side": z[1]}, {}, x)


def floored(rng: Generator, rows: int = 4000) -> Problem:
    """Half of the doses are zero, where the treatment hides its error. The response is a root."""
    z, w, hidden = rng.normal(size=(3, 2 * rows))
    x = rng.normal(z + 0.3 * w + hidden, 0.3).clip(min=0)
    return Problem.split(2 * np.sqrt(x + 0.3) + w, rng.normal(2 * hidden), {"z": z}, {"w": w}, x)


def look_alike(rng: Generator, causal: bool, rows: int = 3000) -> Problem:
    """A parabola in y that is the response's, or else the confounding's. F is about 30."""
    z, w, hidden = rng.normal(size=(3, 2 * rows))
    x = rng.normal(0.1 * z + hidden, 0.3)
    response, error = (x**2 / 2, hidden) if causal else (x, hidden**2 - 1)
    return Problem.split(response + w, rng.normal(error, 0.5), {"z": z}, {"w": w}, x)
