"""Surfaces with several controls, under the sampling designs that real tables have."""

from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.random import Generator
from scipy.special import expit

from experiments.response.problem import Array, Problem

ROWS = 3000


def _controls(rng: Generator, count: int) -> tuple[Array, dict[str, Array]]:
    w = rng.normal(size=(count, 2 * ROWS)) * 0.9 + 0.45 * rng.normal(size=2 * ROWS)
    return w, {f"w{k}": column for k, column in enumerate(w)}


def dose(rng: Generator) -> Problem:
    """A positive dose that saturates, at a level and a rate that two controls set."""
    (w, named), (z, hidden) = _controls(rng, 5), rng.normal(size=(2, 2 * ROWS))
    x = np.exp(rng.normal(0.5 * z + 0.2 * w[2] + 0.5 * hidden, 0.2))
    response = (3 + w[0]) * x / (x + np.exp(w[1] / 2))
    return Problem.split(response, rng.normal(0.7 * hidden, 0.5), {"z": z}, named, x)


def friedman(rng: Generator) -> Problem:
    """Friedman's (1991) function of ten uniform inputs, the first of which is the treatment."""
    w, (z, hidden) = rng.uniform(size=(9, 2 * ROWS)), rng.normal(size=(2, 2 * ROWS))
    x = expit(rng.normal(z + hidden + w[2] - 0.5, 0.3))
    response = 10 * np.sin(np.pi * x * w[0]) + 20 * (w[1] - 0.5) ** 2 + 10 * w[2] + 5 * w[3]
    named = {f"w{k}": column for k, column in enumerate(w)}
    return Problem.split(response, rng.normal(2 * hidden), {"z": z}, named, x)


def bump(rng: Generator) -> Problem:
    """A hill in the treatment and two controls, with heavy-tailed noise and three instruments."""
    (w, named), z, hidden = (
        _controls(rng, 4),
        rng.normal(size=(3, 2 * ROWS)),
        rng.normal(size=2 * ROWS),
    )
    x = rng.normal(z[0] / 2 + np.tanh(2 * z[1]) + z[2] * w[3] / 3 + 0.7 * hidden, 0.3)
    response = 4 * np.exp(-((x - w[0] / 2) ** 2 + w[1] ** 2) / 2)
    error = hidden + rng.standard_t(4, 2 * ROWS) / 2
    return Problem.split(response, error, {f"z{k}": own for k, own in enumerate(z)}, named, x)


def regions(rng: Generator) -> Problem:
    """Each of five regions has a kink of its own. The instrument is binary."""
    (w, named), hidden = _controls(rng, 2), rng.normal(size=2 * ROWS)
    region, offer = rng.integers(5, size=2 * ROWS), rng.integers(2, size=2 * ROWS)
    x = rng.normal(2 * offer - 1 + 0.4 * w[0] + hidden, 0.3)
    response = np.array([-1, 0, 0.5, 1, 2])[region] * x.clip(min=0) + region / 2 + w[1]
    named["region"] = np.array(["north", "east", "south", "west", "centre"])[region]
    return Problem.split(response, rng.normal(hidden, 0.7), {"offer": offer}, named, x)


def take_up(rng: Generator) -> Problem:
    """A binary treatment whose effect steps with one control and curves with another."""
    (w, named), hidden = _controls(rng, 6), rng.normal(size=2 * ROWS)
    offer = rng.binomial(1, expit(w[2] / 2))
    x = (2 * offer - 1 + 0.5 * w[0] + hidden > 0).astype(float)
    response = x * (1 + (w[0] > 0) + np.cos(w[1])) + np.abs(w[2])
    return Problem.split(response, rng.normal(hidden, 0.7), {"offer": offer}, named, x)


def schools(rng: Generator) -> Problem:
    """Sixty clusters with shocks and a control of their own, under weights and yearly effects."""
    school, year = np.arange(2 * ROWS) // 50, rng.integers(8, size=2 * ROWS)
    funding, policy, shock = rng.normal(size=(3, school.max() + 1))[:, school]
    w, z, hidden = rng.normal(size=(3, 2 * ROWS))
    z, hidden, trend = z + policy / 2, hidden + shock / 2, (year - 3.5) / 3
    x = rng.normal(z + funding / 2 + hidden + trend, 0.3)
    response = 2 * np.tanh(x) + x * w / 3 + np.sin(funding)
    error = rng.normal(hidden + shock / 2 + 2 * trend, 0.5)
    plain = Problem.split(response, error, {"z": z}, {"w": w, "funding": funding}, x)
    design = pd.DataFrame({"school": school, "year": year, "weight": rng.uniform(1, 4, 2 * ROWS)})
    named = {"cluster": "school", "absorb": ["year"], "weights": "weight"}
    return replace(plain, frame=plain.frame.join(design), arguments=plain.arguments | named)
