"""The one value from which every estimate and test derives."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.regression.span import Span


@dataclass(frozen=True)
class Moments:
    """The data of the moment condition E[z·(y − x·β)] = 0, for n rows and p treatments.

    ``y``, ``x`` and ``z`` are net of the controls and of the intercept or fixed effects, and are
    multiplied by the root of each row's weight. By Frisch and Waugh, plain least squares on them
    gives the slopes and the sandwich of the full regression. Build one with :meth:`of`.

    Attributes
    ----------
    outcome, treatments, instruments, controls
        The columns as they were given: (n,), (n, p), (n, any) and (n, any).
    span
        The controls under the sampling design, ready to be partialled out of other columns.
    y, x
        The net outcome (n,) and the net treatments (n, p).
    """

    outcome: Array
    treatments: Array
    instruments: Array
    controls: Array
    span: Span
    y: Array
    x: Array

    @classmethod
    def of(
        cls,
        outcome: Array,
        treatments: Array,
        instruments: Array,
        controls: Array,
        design: SamplingDesign,
    ) -> "Moments":
        """Partial out the controls. One treatment may be given as a vector."""
        span, treatments = Span.of(design, controls), treatments.reshape(design.rows, -1)
        y, x = span.partial(outcome), span.partial(treatments)
        return cls(outcome, treatments, instruments, controls, span, y, x)

    def with_instruments(self, instruments: Array) -> "Moments":
        """The same outcome, treatments and controls, with other instruments."""
        return replace(self, instruments=instruments)

    def with_outcome(self, outcome: Array) -> "Moments":
        """The same treatments, instruments and controls, for another outcome."""
        return replace(self, outcome=outcome, y=self.span.partial(outcome))

    def with_controls(self, added: Array) -> "Moments":
        """The same model, with more columns among the controls."""
        controls = np.hstack([self.controls, added])
        return Moments.of(self.outcome, self.treatments, self.instruments, controls, self.design)

    def subset(self, rows: Indices) -> "Moments":
        """Some of the rows, with slopes on the controls and fixed effects of their own."""
        y, x, z, w = self.outcome, self.treatments, self.instruments, self.controls
        return Moments.of(y[rows], x[rows], z[rows], w[rows], self.design.subset(rows))

    @property
    def design(self) -> SamplingDesign:
        """The rows' clusters, weights and absorbed effects."""
        return self.span.design

    @property
    def z(self) -> Array:
        """A basis (n, k) of what the instruments add to the controls, with zᵀz = n·I.

        Raises
        ------
        InputError
            If they add nothing.
        """
        return self._basis[0]

    @property
    def z_weights(self) -> Array:
        """The combinations (any, k) of ``instruments`` whose net values are ``z``."""
        return self._basis[1]

    @cached_property
    def _basis(self) -> tuple[Array, Array]:
        return self.span.excluded(self.instruments)

    @cached_property
    def fitted(self) -> Array:
        """The first stage's fit x̂ = z·(zᵀz)⁻¹·zᵀx, as (n, p)."""
        return self.z @ (self.z.T @ self.x) / self.design.rows

    @property
    def baseline(self) -> Array:
        """What the controls predict of ``treatments``, on their own scale, as (n, p)."""
        return self.treatments - self.x / self.design.root[:, None]

    @property
    def slope_weights(self) -> Array:
        """The matrix a = x̂·(xᵀx̂)⁻¹, as (n, p), for which the 2SLS slopes are aᵀy."""
        return self.fitted @ np.linalg.pinv(self.x.T @ self.fitted)

    @property
    def slopes(self) -> Array:
        """The 2SLS estimate of β, as (p,)."""
        return self.y @ self.slope_weights

    @property
    def residuals(self) -> Array:
        """y − x·β at the 2SLS estimate, as (n,)."""
        return self.y - self.x @ self.slopes

    @property
    def influence(self) -> Array:
        """Each row's part (n, p) in the error of ``slopes``. A cluster's is its rows' sum."""
        return self.slope_weights * self.residuals[:, None]

    @property
    def dof(self) -> int:
        """The rows, less the treatments, the controls and the intercept or fixed effects."""
        return max(1, self.span.dof - self.x.shape[1])

    def covariance(self, influence: Array) -> Array:
        """The sandwich (m, m) of estimates whose errors are the column sums of ``influence``.

        It has the small-sample factor (n − 1)/``dof`` · G/(G − 1), for G clusters or rows.
        """
        return self.design.small_sample(self.dof) * self.design.outer([(slice(None), influence)])

    def variance(self, influence: Array) -> float:
        """:meth:`covariance` for one estimate, from its influence (n,)."""
        return float(self.covariance(influence.reshape(-1, 1))[0, 0])

    def drift_covariance(self, slopes: Array | float) -> Array:
        """What estimated latents add to the covariance (p, p) of these ``slopes``."""
        untreated = self.outcome - self.treatments @ np.atleast_1d(slopes)
        return self.design.drifted(self.slope_weights, untreated[:, None])
