"""The Gaussian layer: a regression with flat priors on some columns, and shrinkage on others.

    t = effects + F·α + Φ·γ + ε,    γ ~ Normal(0, σ²·I),    ε ~ Normal(0, σ²·I)

The posterior mean is H·t for a symmetric H, and R = I − H is the precision of t up to σ². One
layer holds the controls, and the same layer with the instruments added is the first stage. Every
array of rows here has been through :meth:`SamplingDesign.within`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from pyro_cocoiv.regression.absorbing import recoded
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import (
    RANK_TOLERANCE,
    Array,
    Indices,
    any_whitener,
    combined,
    side_by_side,
    subtracted,
)

_SOLVER_STEPS = 200


def totals(values: Array, clusters: Indices | None, factor: Array | None = None) -> Array:
    """Each cluster's sum of ``factor`` (n,) times ``values`` (n, any). None makes each row one."""
    factor = np.ones(len(values)) if factor is None else factor
    if clusters is None:
        return factor[:, None] * values
    if values.ndim == 2 and values.flags.f_contiguous and values.size:
        # A sparse product would first copy them row by row.
        sums = [np.bincount(clusters, factor * own).astype(float, copy=False) for own in values.T]
        return side_by_side(sums, len(sums[0]))
    return sparse.csc_array((factor, clusters, np.arange(len(values) + 1))) @ values


@dataclass(frozen=True)
class Layer:
    """The posterior of that regression, as H = effects + Σ U·Uᵀ. It holds for any target.

    Attributes
    ----------
    bases
        Each U, of shape (n, any). The first is an orthonormal basis of the linear controls.
    priors
        The shrunk features Φ, in the order in which they were added.
    """

    design: SamplingDesign
    bases: tuple[Array, ...] = ()
    priors: tuple[Array, ...] = ()

    def flat(self, columns: Array) -> "Layer":
        """This layer with more columns (n, any), of order one, whose prior is flat."""
        net = self.residual(columns)
        weights = any_whitener(columns.T @ net, RANK_TOLERANCE * len(net))
        return replace(self, bases=(*self.bases, combined(net, weights)))

    def shrunk(self, features: Array) -> "Layer":
        """This layer with more features (n, any), whose coefficients are Normal(0, σ²)."""
        if not features.shape[1]:
            return self
        net = self.residual(features)
        basis = combined(net, any_whitener(features.T @ net + np.eye(net.shape[1])))
        return replace(self, bases=(*self.bases, basis), priors=(*self.priors, features))

    def absorbing(self, codes: Indices) -> "Layer":
        """The linear controls and the shrunk features, with one more fixed effect, kept sparse."""
        empty = Layer(self.design.absorbing(codes))
        layer = empty.flat(empty.demeaned(self.bases[0] * np.sqrt(len(codes))))
        return layer.shrunk(empty.demeaned(self.features))

    @property
    def features(self) -> Array:
        """All of Φ, as (n, any)."""
        return side_by_side(self.priors, self.design.rows)

    def demeaned(self, values: Array) -> Array:
        """``values`` (n, any) from a design with fewer fixed effects, less this one's."""
        return self.design.within(values / self.design.root[:, None])

    def residual(self, values: Array) -> Array:
        """R·values."""
        net = values.copy(order="K")
        for basis in self.bases:
            subtracted(net, basis, basis.T @ values)
        return net

    def whitened(self, values: Array) -> Array:
        """R^½·values, on which least squares is generalised least squares.

        It is for a layer whose only flat columns are the linear controls.
        """
        linear, *others = self.bases
        net = values - combined(linear, linear.T @ values)
        if not others:
            return net
        loads = self._root_weights @ np.concatenate([basis.T @ net for basis in others])
        edges = np.cumsum([basis.shape[1] for basis in others])
        for basis, load in zip(others, np.split(loads, edges), strict=False):
            subtracted(net, basis, load)
        return net

    def curves(self, residuals: Array) -> Array:
        """The posterior mean of Φ·γ for the targets t whose R·t are these ``residuals``."""
        return sum((prior @ (prior.T @ residuals) for prior in self.priors), 0 * residuals)

    def prior_variance(self, weights: Array) -> Array:
        """The prior covariance over σ² of weightsᵀ·Φ·γ, for ``weights`` (n, any)."""
        loads = np.vstack([weights[:0], *(prior.T @ weights for prior in self.priors)])
        return loads.T @ loads

    @cached_property
    def dof(self) -> float:
        """The effective number of parameters, tr(H)."""
        return self.design.hat.dof + sum(float(np.einsum("ij,ij", u, u)) for u in self.bases)

    @cached_property
    def leverage(self) -> Array:
        """The diagonal of H."""
        hat = self.design.hat
        squares = (np.einsum("ij,ij->i", u, u) for u in (hat.crossed, *self.bases))
        return sum(squares, hat.loading**2 + hat.spread * (1 - hat.loading**2))

    def self_fit(self, values: Array, clusters: Indices | None) -> Array:
        """H_gg·values_g for every cluster g: what the cluster's rows add to their own fit."""
        if clusters is None:
            return self.leverage[:, None] * values
        return self._diagonal_blocks(clusters)(values)

    def left_out(
        self, residuals: Array, clusters: Indices | None, fallback: Array | None = None
    ) -> Array:
        """Each cluster's error of prediction (n, any) from all the others: R_gg⁻¹·(R·t)_g.

        The controls and fixed effects are left out with the cluster, and the scales stay. The
        error's covariance is σ²·R_gg⁻¹. Along directions that the others cannot predict, such as
        a fixed effect within the cluster, the error is that of ``fallback``, or else zero.
        """
        errors = np.zeros_like(residuals) if fallback is None else fallback.copy()
        if clusters is None:
            free = 1 - self.leverage[:, None]
            return np.divide(residuals, free, out=errors, where=free > 100 * RANK_TOLERANCE)
        # Conjugate gradients in all the clusters at once, which forms no matrix for any of them.
        self_fit = self._diagonal_blocks(clusters)
        gap = residuals - errors + self_fit(errors)
        step, size = gap, totals(gap**2, clusters)
        floor = RANK_TOLERANCE**2 * (residuals**2 + errors**2).sum(axis=0)
        for _ in range(_SOLVER_STEPS):
            image = step - self_fit(step)
            curvature = totals(step * image, clusters)
            live = (size > floor) & (curvature > RANK_TOLERANCE * totals(step**2, clusters))
            if not live.any():
                break
            rate = np.divide(size, curvature, out=np.zeros_like(size), where=live)[clusters]
            errors, gap = errors + rate * step, gap - rate * image
            previous, size = size, totals(gap**2, clusters) * live
            carried = np.divide(size, previous, out=np.zeros_like(size), where=live)
            step = gap + carried[clusters] * step
        return errors

    def _diagonal_blocks(self, clusters: Indices) -> Callable[[Array], Array]:
        """:meth:`self_fit` for these clusters, as a function of the values."""
        hat, rows = self.design.hat, self.design.rows
        cells = recoded(hat.groups * (clusters.max() + 1) + clusters)
        parts = hat.crossed, *self.bases
        # Row by row in memory, which is how a sparse product reads it.
        basis = np.empty((rows, sum(part.shape[1] for part in parts)))
        for chunk in self.design.chunks(basis.shape[1]):
            np.concatenate([part[chunk] for part in parts], axis=1, out=basis[chunk])

        def self_fit(values: Array) -> Array:
            fit = hat.loading[:, None] * totals(values, cells, hat.loading)[cells]
            fit += hat.spread * (values - fit)
            for j, column in enumerate(values.T if basis.size else ()):
                # Each row of this matrix has its part of the basis under its cluster's columns.
                blocks = sparse.bsr_array((basis[:, None], clusters, np.arange(rows + 1)))
                fit[:, j] += blocks @ totals(basis, clusters, column).ravel()
            return fit

        return self_fit

    @cached_property
    def _root_weights(self) -> Array:
        """G with (I − S·G·Sᵀ)² = I − S·Sᵀ, where S is the shrunk bases side by side."""
        gram = np.block([[u.T @ v for v in self.bases[1:]] for u in self.bases[1:]])
        shares, axes = np.linalg.eigh(gram)
        return axes / (1 + np.sqrt((1 - shares).clip(min=0))) @ axes.T
