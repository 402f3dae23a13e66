"""The fitted response h(x, w), in a form that needs none of the fit's rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from pyro_cocoiv.outcomes.process.basis import Basis, joined
from pyro_cocoiv.outcomes.process.controls import ControlMap
from pyro_cocoiv.outcomes.process.lines import Lines
from pyro_cocoiv.outcomes.process.program import GaussianProcess, ProcessRows
from pyro_cocoiv.outcomes.tracing import in_double
from pyro_cocoiv.regression.linalg import Array, side_by_side


@dataclass(frozen=True)
class Margins:
    """What turns a posterior deviation into a band.

    Attributes
    ----------
    critical
        How many deviations the band reaches.
    slopes
        How much farther the confidence set lets the slope fall and rise, as (2,).
    """

    critical: float
    slopes: Array


@dataclass(frozen=True)
class Surface:
    """h = level + offset + (features − center)·weights, in the user's units.

    Attributes
    ----------
    sites, basis
        The prior means of the model's ordinary sites, whose features come first, and its process.
    mean, root
        The weights' posterior mean, and a root (weights, any) of their covariance.
    tilt, tilt_error
        The weights of the treatment less what the controls predict of it, and the posterior
        deviation of h's slope as the instruments weigh the rows.
    doubt
        The probability that the control function fails.
    margins
        Those of the 95% band.
    """

    model: GaussianProcess
    inputs: ControlMap
    sites: Mapping[str, Array]
    basis: Basis
    center: Array
    mean: Array
    root: Array
    tilt: Array
    tilt_error: float
    doubt: float
    level: float = 0.0
    level_error: float = 0.0
    margins: Margins = field(default_factory=lambda: Margins(0.0, np.zeros(2)))

    def features(self, rows: ProcessRows, x: Array) -> tuple[Array, Array]:
        """The offset (n,) and the centred features (n, weights) of rows at treatments ``x``."""
        offset, columns = self.line_features(rows, x)
        curves = self.basis.blocks(
            self.basis.factors(side_by_side([x, rows.controls.numpy()], len(x)))
        )
        features = joined(chain([columns], curves), len(x), len(self.center))
        return offset + self.level, np.subtract(features, self.center, out=features)

    def line_features(self, rows: ProcessRows, x: Array) -> tuple[Array, Array]:
        """The raw offset (n,) and features (n, any) of the ordinary sites alone."""
        with in_double(0):
            return self._lines.at(rows, x)

    def sums(self, rows: ProcessRows, grid: Array, shares: Array) -> tuple[Array, Array]:
        """The raw offset and features (groups, grid, ...) on a grid, summed by ``shares``."""
        with in_double(0):
            offset, columns = self._lines.means_at(rows, grid, shares)
        inputs = side_by_side([np.zeros(len(rows)), rows.controls.numpy()], len(rows))
        curves = self.basis.means(inputs, grid, shares)
        return offset, np.concatenate([columns, curves], axis=-1)

    def estimate(self, rows: ProcessRows, x: Array) -> Array:
        """The posterior mean (n,) of h."""
        offset, features = self.features(rows, x)
        return offset + features @ self.mean

    def band(self, offset: Array, features: Array, margins: Margins, variance: Array) -> Array:
        """The estimate, and its lower and upper ends, as (..., 3).

        ``variance`` is whatever the weights' own does not cover, such as that of the level.
        """
        estimate, tilt = offset + features @ self.mean, (features @ self.tilt)[..., None]
        variance = variance + np.sum((features @ self.root) ** 2, axis=-1)
        # A steeper slope lowers the left end and raises the right one.
        beyond = np.where(tilt > 0, margins.slopes, margins.slopes[::-1])
        beyond = beyond * np.abs(tilt).clip(min=1e-300)
        reach = np.hypot(margins.critical * np.sqrt(variance)[..., None], beyond)
        return estimate[..., None] + np.concatenate([0 * tilt, reach * [-1, 1]], axis=-1)

    def bounded(self, band: Array, x: Array) -> Array:
        """The band (..., x, 3), made infinite at treatments far beyond any that were seen."""
        unseen = ~self.basis.axes[0].covers(x[:, None])
        return np.where(unseen[:, None], band + np.array([0, -np.inf, np.inf]), band)

    @property
    def _lines(self) -> Lines:
        return Lines(self.model, "response", self.sites)
