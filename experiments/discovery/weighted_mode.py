"""Hartwig, Davey Smith and Bowden's (2017) weighted mode: the yardstick for many candidates."""

import numpy as np
from scipy import stats

from pyro_cocoiv.datasets import Simulation
from pyro_cocoiv.regression.intervals import LEVEL, Interval, normal_point
from pyro_cocoiv.regression.linalg import Array

_RESAMPLES, _POINTS = 300, 512


def weighted_mode(truth: Simulation, seed: int) -> tuple[float, Interval]:
    """The mode of the candidates' own estimates, with its parametric bootstrap's interval."""
    frame = truth.frame - truth.frame.mean()
    z, targets = frame[list(truth.candidates)].to_numpy(), frame[["x", "y"]].to_numpy()
    inverse = np.linalg.inv(z.T @ z)
    slopes = inverse @ z.T @ targets
    # Its errors are taken at the true effect, which only helps it.
    left = (targets - z @ slopes) @ [-truth.effect, 1]
    ratios = slopes[:, 1] / slopes[:, 0]
    errors = left.std() * np.sqrt(inverse.diagonal()) / np.abs(slopes[:, 0])
    redrawn = np.random.default_rng(seed).normal(ratios, errors, (_RESAMPLES, len(ratios)))
    spread = stats.median_abs_deviation([_mode(own, errors) for own in redrawn], scale="normal")
    estimate, margin = _mode(ratios, errors), normal_point(LEVEL) * float(spread)
    return estimate, (estimate - margin, estimate + margin)


def _mode(ratios: Array, errors: Array) -> float:
    spread = min(ratios.std(ddof=1), stats.median_abs_deviation(ratios, scale="normal"))
    width = 0.9 * spread * len(ratios) ** -0.2
    low, high = np.quantile(ratios, [0.05, 0.95])
    points = np.linspace(low, high, _POINTS)
    density = np.exp(-0.5 * ((points[:, None] - ratios) / width) ** 2) @ errors**-2
    return float(points[density.argmax()])
