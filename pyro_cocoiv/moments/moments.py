"""The one value from which every estimate and test derives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.gaussian import Layer
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side, standardized, whitener
from pyro_cocoiv.regression.span import Span


@dataclass(frozen=True)
class Moments:
    """The data of the moment condition E[z·(y − x·β)] = 0, for n rows and p treatments.

    ``y``, ``x`` and ``z`` are net of the controls and of the intercept or fixed effects, and are
    multiplied by the root of each row's weight. By Frisch and Waugh, plain least squares on them
    gives the slopes and the sandwich of the full regression. Build one with :meth:`of`.

    Attributes
    ----------
    outcome, treatments, instruments
        The columns as they were given: (n,), (n, p) and (n, any).
    span, layer
        The linear controls under the sampling design, and the Gaussian layer that adds any shrunk
        curves to them.
    direct
        Columns (n, any) that may act on the outcome directly, each with a standard normal prior.
    """

    outcome: Array
    treatments: Array
    instruments: Array
    span: Span
    layer: Layer
    direct: Array

    @classmethod
    def of(
        cls,
        outcome: Array,
        treatments: Array,
        instruments: Array,
        controls: Array,
        design: SamplingDesign,
        columns: Indices | None = None,
    ) -> "Moments":
        """The moments with linear ``controls``, or with these ``columns`` of them, uncopied.

        One treatment may be given as a vector.
        """
        span, treatments = Span.of(design, controls, columns), treatments.reshape(design.rows, -1)
        layer = Layer(design, (span.basis,))
        return cls(outcome, treatments, instruments, span, layer, instruments[:, :0])

    @property
    def controls(self) -> Array:
        """The linear controls (n, any) as they were given."""
        return self.span.read(slice(None))

    def with_instruments(self, instruments: Array) -> "Moments":
        """The same outcome, treatments and controls, with other instruments."""
        return self._keeping(("targets", "net", "y", "x"), instruments=instruments)

    def with_layer(self, layer: Layer) -> "Moments":
        """The same columns, with other curves among the controls."""
        return self._keeping(("targets", "standard_instruments"), layer=layer)

    def _keeping(self, cached: Sequence[str], **changes: Any) -> "Moments":
        """``replace``, with those of the values worked out so far that the changes leave alone."""
        changed = replace(self, **changes)
        vars(changed).update({name: vars(self)[name] for name in cached if name in vars(self)})
        return changed

    def with_outcome(self, outcome: Array) -> "Moments":
        """The same treatments, instruments and controls, for another outcome."""
        return replace(self, outcome=outcome)

    def with_targets(self, targets: Array) -> Iterator["Moments"]:
        """These moments for each [outcome, treatments] in ``targets`` (n, m, 1 + p).

        The controls are taken out of them all at once, which is far quicker than one at a time.
        """
        within = self.design.within(targets.reshape(len(targets), -1))
        net, white = self.layer.residual(within), self.layer.whitened(within)
        within, net, white = (own.reshape(targets.shape) for own in (within, net, white))
        for k, given in enumerate(targets.swapaxes(0, 1)):
            moments = replace(self, outcome=given[:, 0], treatments=given[:, 1:])
            vars(moments).update(targets=within[:, k], net=net[:, k], _basis=self._basis)
            vars(moments).update(y=white[:, k, 0], x=white[:, k, 1:])
            yield moments

    def with_controls(self, added: Array) -> "Moments":
        """The same model, with more columns among the linear controls."""
        return self._refitted(slice(None), np.hstack([self.controls, added]), self.design)

    def subset(self, rows: Indices) -> "Moments":
        """Some of the rows, with coefficients of their own. The curves keep their scales."""
        return self._refitted(rows, self.span.read(rows), self.design.subset(rows))

    def _refitted(
        self, rows: Indices | slice, controls: Array, design: SamplingDesign
    ) -> "Moments":
        y, x, z = self.outcome[rows], self.treatments[rows], self.instruments[rows]
        linear, curves = Moments.of(y, x, z, controls, design), self.layer.features[rows]
        curves = linear.partial(curves / self.design.root[rows, None])
        return replace(linear, layer=linear.layer.shrunk(curves), direct=self.direct[rows])

    def partial(self, values: Array) -> Array:
        """Any columns (n,) or (n, any), treated as ``y`` and ``x`` are."""
        return self.layer.whitened(self.design.within(values))

    @cached_property
    def targets(self) -> Array:
        """[outcome, treatments] less the fixed effects, and weighted, as (n, 1 + p)."""
        return self.design.sweep(side_by_side([self.outcome, self.treatments], self.design.rows))

    @cached_property
    def standard_instruments(self) -> Array:
        """``instruments``, standardised and then treated as ``targets`` are."""
        return self.design.sweep(standardized(self.instruments))

    @cached_property
    def net(self) -> Array:
        """``targets`` less the layer's fit to them."""
        return self.layer.residual(self.targets)

    @cached_property
    def y(self) -> Array:
        """The net outcome (n,)."""
        return self.layer.whitened(self.targets[:, 0])

    @cached_property
    def x(self) -> Array:
        """The net treatments (n, p)."""
        return self.layer.whitened(self.targets[:, 1:])

    @staticmethod
    def solve(cross: Array) -> Array:
        """The β (p,) at which zᵀ(y − x·β) is zero, given zᵀ[y, x] as (p, 1 + p)."""
        return np.linalg.pinv(cross[:, 1:]) @ cross[:, 0]

    def error(self, instruments: Array) -> Array:
        """``targets``·(1, −β), as (n, 1), for the β that these net ``instruments`` (n, p) give."""
        return self.targets @ np.append(1, -self.solve(instruments.T @ self.targets))[:, None]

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
        z, weights = self.span.excluded(self.instruments)
        if not self.layer.priors:
            return z, weights
        z = self.layer.whitened(z)
        change = whitener(z.T @ z / len(z), 0.0)
        return z @ change, weights @ change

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
        curves = sum(np.einsum("ij,ij", basis, basis) for basis in self.layer.bases[1:])
        return max(1, self.span.dof - round(curves) - self.treatments.shape[1])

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
