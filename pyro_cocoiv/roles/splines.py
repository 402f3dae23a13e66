"""Spline bases for the nonlinear part of a response."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.interpolate import CubicSpline

from pyro_cocoiv.regression.linalg import Array

_GROWTH_KNOTS = 8


@dataclass(frozen=True)
class Spline:
    """Cubic splines times an envelope, continued as straight lines beyond the outer knots.

    Plain splines cannot follow a response that grows by orders of magnitude. So they may be
    multiplied by exp(s(x)), where s is the coarse spline through ``growth``, a (2, knots) array
    of positions and values.
    """

    knots: Array
    growth: Array | None = None

    def basis(self, x: Array) -> Array:
        """One column for each knot. Without an envelope, the two that a line spans are left out."""
        inside = x.clip(self.knots[0], self.knots[-1])
        values = self._cardinal(inside) * self.envelope(inside)[:, None]
        beyond = np.flatnonzero(x != inside)
        values[beyond] += self.slopes(x[beyond]) * (x - inside)[beyond, None]
        return values

    def slopes(self, x: Array) -> Array:
        """The derivative of each column of the basis."""
        inside = x.clip(self.knots[0], self.knots[-1])
        slopes = self._cardinal(inside, 1)
        if self.growth is not None:
            slopes += self._cardinal(inside) * CubicSpline(*self.growth)(inside, 1)[:, None]
        return slopes * self.envelope(inside)[:, None]

    def envelope(self, x: Array) -> Array:
        """The factor that every column is multiplied by."""
        return np.ones(len(x)) if self.growth is None else np.exp(CubicSpline(*self.growth)(x))

    @cached_property
    def _cardinal(self) -> CubicSpline:
        identity = np.eye(len(self.knots))
        return CubicSpline(self.knots, identity[:, 1:-1] if self.growth is None else identity)


def place_knots(x: Array, count: int) -> Array:
    """Knots halfway between quantiles and an even grid, so that the sparse tails get some."""
    values, counts = np.unique(x, return_counts=True)
    position = np.cumsum(counts) / len(x) + (values - values[0]) / np.ptp(values)
    chosen = np.searchsorted(position, np.linspace(position[0], position[-1], count))
    # At least two values between knots, so that every coefficient is determined.
    inner = (chosen[1:-1] // 3 * 3).clip(3, (len(values) - 4) // 3 * 3)
    return values[np.unique([0, *inner, len(values) - 1])]


def fit_growth(x: Array, size: Array) -> Array:
    """A coarse spline for the logarithm of ``size``, as :class:`Spline` takes it."""
    knots = place_knots(x, _GROWTH_KNOTS)
    basis = CubicSpline(knots, np.eye(len(knots)))(x)
    return np.stack([knots, np.linalg.lstsq(basis, np.log(size), rcond=None)[0]])
