"""The first stage, and the one instrument for each treatment that it gives.

R₀ is the Gaussian layer of the controls, and R₁ adds the instruments to it. With P = R₀ − R₁ the
fitted treatments are x̂ = P·x. Each cluster's own errors are then taken out of its fit:

    ẑ = x̂ − R₀·c,    c_g = (P − x̂·(xᵀx̂)⁻¹·x̂ᵀ)_gg · (the first stage's error without cluster g)

That is UJIVE (Kolesár 2013) but for the fit's own scale, which cancels from the test. So with as
many instruments as treatments c is zero, the estimate is 2SLS, and the test is Anderson-Rubin's.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.moments.jackknife import Index
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.absorbing import nested, recoded
from pyro_cocoiv.regression.gaussian import Layer, totals
from pyro_cocoiv.regression.linalg import Array, Indices

ROUNDING = 1e-6


@dataclass(frozen=True)
class FirstStage:
    """The treatments' regression on the controls and on the instruments of ``moments``.

    Attributes
    ----------
    levels
        The codes (n,) of one more instrument, which is categorical and is kept sparse.
    shapes
        Functions (n, any) of the instruments, scaled for :meth:`Layer.shrunk`.
    variance
        The prior λ of each standardised instrument column. None makes that prior flat.
    """

    moments: Moments
    levels: Indices | None = None
    shapes: Array | None = None
    variance: float | None = None

    def with_layer(self, controls: Layer) -> "FirstStage":
        """The same instruments, with this layer for the controls."""
        return replace(self, moments=self.moments.with_layer(controls))

    def subset(self, rows: Indices) -> "FirstStage":
        """The instruments as they are, on some of the rows."""
        levels = None if self.levels is None else recoded(self.levels[rows])
        return FirstStage(self.moments.subset(rows), levels)

    @cached_property
    def layer(self) -> Layer:
        """R₁. Raises ``InputError`` if the instruments are too few for the treatments."""
        moments, controls = self.moments, self.moments.layer
        layer = controls if self.levels is None else controls.absorbing(self.levels)
        z = moments.standard_instruments
        z = z if self.levels is None else layer.demeaned(z)
        layer = layer.flat(z) if self.variance is None else layer.shrunk(z * self.variance**0.5)
        count = layer.design.hat.dof + layer.bases[0].shape[1] + layer.bases[-1].shape[1]
        count -= moments.design.hat.dof + controls.bases[0].shape[1]
        if count < 1:
            raise InputError("The instruments are constant once the controls are held fixed.")
        if count < (needed := moments.treatments.shape[1]):
            raise InputError(
                f"Beyond the controls, the instruments have {count} independent columns, and each "
                f"of the {needed} treatments needs one."
            )
        if self.shapes is None:
            return layer
        return layer.shrunk(self.shapes if self.levels is None else layer.demeaned(self.shapes))

    def residual(self, values: Array) -> Array:
        """R₁·values, for ``values`` (n, any) that have been through the design's ``within``."""
        return self.layer.residual(values if self.levels is None else self.layer.demeaned(values))

    @cached_property
    def errors(self) -> Array:
        """R₁·x, as (n, p)."""
        return self.residual(self.moments.targets[:, 1:])

    @cached_property
    def fitted(self) -> Array:
        """x̂, as (n, p)."""
        return self.moments.net[:, 1:] - self.errors

    @cached_property
    def spare(self) -> float:
        """The effective number of instruments, beyond the one for each treatment."""
        return self.layer.dof - self.moments.layer.dof - float(np.sum(self._duals * self.fitted))

    @cached_property
    def units(self) -> Indices | None:
        """What is left out: the clusters, or the rows if each level lies in one cluster.

        No other cluster then says anything of a level, and a shock that all its rows share is
        ruled out by its being an instrument.
        """
        clusters = self.moments.design.clusters
        inside = clusters is not None and self.levels is not None and nested(self.levels, clusters)
        return None if inside else clusters

    @cached_property
    def left_out_errors(self) -> tuple[Array, Array]:
        """Each unit's error (n, p) in predicting x from the controls, and with the instruments."""
        alone = self.moments.layer.left_out(self.moments.net[:, 1:], self.units)
        return alone, self.layer.left_out(self.errors, self.units, alone)

    def self_fit(self, values: Array, clusters: Indices | None) -> Array:
        """P_gg·values_g for every cluster g."""
        controls = self.moments.layer
        return self.layer.self_fit(values, clusters) - controls.self_fit(values, clusters)

    @cached_property
    def index(self) -> Index:
        """ẑ, with the covariance between clusters that comes of each being in the others' fit."""
        moments, fitted, controls = self.moments, self.fitted, self.moments.layer
        if self.spare < ROUNDING:
            return Index.exact(fitted)
        errors, units, rows = self.left_out_errors[1], self.units, moments.design.rows
        excess = self.self_fit(errors, units)
        for column, dual in zip(fitted.T, self._duals.T, strict=True):
            loads = totals(errors, units, dual)
            excess -= column[:, None] * (loads if units is None else loads[units])
        # A curve's left-out fit is wild where it has one row to go by, so such rows count less.
        curved = np.zeros(rows) if self.shapes is None else np.sum(self.layer.bases[-1] ** 2, 1)
        doubt = (curved / (curved + (1 - self.layer.leverage).clip(min=ROUNDING)))[:, None]
        excess *= 1 - doubt
        values = fitted - controls.residual(controls.demeaned(excess + doubt * fitted))
        room = max(1 - self.spare / (rows - controls.dof), 1 / rows)
        return Index(values, fitted, (excess.T @ moments.net / np.sqrt(self.spare * room))[None])

    def explicit(self, instruments: Array) -> Moments:
        """The moments whose 2SLS has these net ``instruments`` (n, p), such as ẑ or x̂."""
        raw = instruments + self.moments.layer.curves(instruments)
        return self.moments.with_instruments(raw / self.moments.design.root[:, None])

    @property
    def stated(self) -> Moments:
        """The moments of textbook 2SLS. A sparse instrument enters through its fit."""
        return self.moments if self.levels is None else self.explicit(self.fitted)

    @cached_property
    def _duals(self) -> Array:
        cross = self.moments.targets[:, 1:].T @ self.fitted
        return self.fitted @ np.linalg.pinv(cross, hermitian=True)
