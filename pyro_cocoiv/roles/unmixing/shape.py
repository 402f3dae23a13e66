"""How far one latent is from Gaussian, and where its independent direction lies."""

from functools import cached_property

import numpy as np

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array

_KNOTS = np.linspace(-2, 2, 9)
_WIDTH = 0.5
# The density is taken as blurred by this much, which gives a discrete latent a score too.
BLUR = 0.1
_ROUNDS = 20
# In standard errors of the direction.
_SETTLED = 0.01


class Shape:
    """The score ψ = −(log p)′ of ``values``, of mean zero and variance one, by score matching.

    Attributes
    ----------
    score, slope
        ψ and ψ′ at each row, less the line that a Gaussian would have.
    sharpness
        E[ψ′ − sψ]. It is zero for a Gaussian, and each row's information about the direction.
    """

    def __init__(self, values: Array, design: SamplingDesign) -> None:
        self.values, self.design = values, design
        steps = np.tanh((values[:, None] - _KNOTS) / _WIDTH)
        basis = np.column_stack([np.ones(len(values)), values, steps])
        slopes = np.column_stack([np.zeros(len(values)), basis[:, 0], (1 - steps**2) / _WIDTH])
        weights = design.root**2 / design.rows
        gram = (basis.T * weights) @ basis + BLUR**2 * (slopes.T * weights) @ slopes
        fitted = np.linalg.solve(gram + 1e-4 * np.eye(len(gram)), weights @ slopes)
        line = weights @ (basis @ fitted * values)
        self.score, self.slope = basis @ fitted - line * values, slopes @ fitted - line
        self.sharpness = max(float(weights @ self.slope), 1e-12)

    @cached_property
    def non_gaussianity(self) -> float:
        """The table's information about the direction: one over its sampling variance."""
        design = self.design
        stein = design.root**2 * (self.slope - self.values * self.score - self.sharpness)
        clustered = design.squares([(slice(None), stein[:, None])])[0] / (stein @ stein + 1e-300)
        return self.sharpness * design.rows / np.mean(design.root**4) / max(1.0, clustered)

    @property
    def pull(self) -> Array:
        """ψ / sharpness (rows,). A row tilts the estimate by −pull·r/n towards a coordinate r."""
        return self.score / self.sharpness

    def step(self, coordinates: Array) -> Array:
        """Newton's step to the direction whose score is unrelated to all the others."""
        return -self.design.mean(coordinates * self.pull[:, None])


def settled(direction: Array, coordinates: Array, design: SamplingDesign) -> Array:
    """The nearest unit direction in whitened ``coordinates`` that solves its own score equation."""
    rate, last = 1.0, np.zeros_like(direction)
    for _ in range(_ROUNDS):
        shape = Shape(coordinates @ direction, design)
        step = shape.step(coordinates)
        # Steps overshoot where the latent is not independent of the rest.
        rate, last = rate / 2 if step @ last < -0.5 * last @ last else rate, step
        direction = direction + rate * step / max(1.0, 5 * np.linalg.norm(step))
        direction /= np.linalg.norm(direction)
        if step @ step * design.rows * shape.sharpness < _SETTLED**2:
            break
    return direction
