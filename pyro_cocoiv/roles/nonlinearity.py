"""The treatment's curve under a Gaussian prior, which lets columns be compared on one slope.

Given all the covariates, what is left of x is the first stage's error. If confounding is linear
in that error, any curve of y along x belongs to the response. So a regression proposes the curve,
and the instruments, which need no such assumption, then say how much of it is causal.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, side_by_side, standardized
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.regression.waves import Axis

_WAVES, _PRODUCTS = 40, 20
# The evidence chooses among smooth spectra of these lengths and a rough one, at these sizes.
_LENGTHS, _SIZES = np.geomspace(0.2, 3, 9), np.geomspace(1e-3, 1e13, 65)
# The prior log odds against any curve. Most responses are as straight as their table can tell.
_IDLE = 5.0
_MIN_VALUES, _MIN_ROWS = 10, 100
# The prior log odds that a curve is causal. So it takes instruments that clearly see it.
_CAUSAL = -5.5
_STEP = 1e-4
# What a curve leaves of the outcome must be more than this share, or later steps lose it.
_ROUNDING = 1e-12
_QUANTILES = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class Nonlinearity:
    """The curve weight · features(x)·mean, which has no linear part.

    Attributes
    ----------
    mean, root
        The posterior mean of the waves' coefficients, and a root of their covariance.
    weight, doubt
        The probability that the curve is causal, and how far the instruments let that factor err.
    """

    axis: Axis
    mean: Array
    root: Array
    weight: float = 1.0
    doubt: float = 0.0

    def __call__(self, x: Array) -> Array:
        return self.features(x) @ self.mean * self.weight

    def features(self, x: Array) -> Array:
        """The waves (n, any)."""
        return self.axis.factors(x[:, None])[1:].T

    def slopes(self, x: Array) -> Array:
        """The derivatives (n, any) of :meth:`features`."""
        step = _STEP / self.axis.pull
        return (self.features(x + step) - self.features(x - step)) / (2 * step)

    def variance(self, loadings: Array, doubt: float) -> Array:
        """The variance of weight·``loadings``·mean, if the weight errs by ``doubt``."""
        own = np.sum((self.weight * loadings @ self.root) ** 2, axis=-1)
        return own + (doubt * loadings @ self.mean) ** 2

    def weighed(
        self, x: Array, y: Array, instruments: Array, controls: Array, design: SamplingDesign
    ) -> "Nonlinearity":
        """The same curve, with the weight that the instruments give it.

        As a second endogenous regressor, its coefficient is one if it is causal and zero if it is
        confounding. Its instrument is the change in its mean that the instruments bring about.
        """
        span = Span.of(design, controls)
        z, net = span.excluded(instruments)[0], span.partial(x)
        moved, unmoved = z @ (z.T @ net) / len(x) / design.root, x - net / design.root

        def expected(start: Array) -> Array:
            return (
                self.mean
                @ self.axis.factors(start[:, None], np.quantile(x - start, _QUANTILES))[1:]
            )

        baseline, curve = expected(unmoved), self.features(x) @ self.mean
        change = expected(unmoved + moved) - baseline
        basis = design.basis(np.column_stack([controls, baseline]))
        z = design.partial(standardized(np.column_stack([moved, change])), basis)
        regressors = design.partial(standardized(np.column_stack([x, curve])), basis)
        left = design.partial(y - curve, basis) / curve.std()
        weights = z @ np.linalg.pinv(regressors.T @ z)
        excess = weights.T @ left
        influence = weights * (left - regressors @ excess)[:, None]
        variance = design.outer([(slice(None), influence)])[1, 1]
        variance = max(variance * design.small_sample(max(1, span.dof - 1)), 1e-12)
        weight = round(float(special.expit((excess[1] + 0.5) / variance + _CAUSAL)), 2)
        doubt = min(np.sqrt((1 + excess[1] - weight) ** 2 + variance), max(weight, 1 - weight))
        return replace(self, weight=weight, doubt=float(doubt))


def nonlinearity(x: Array, y: Array, terms: Array, design: SamplingDesign) -> Nonlinearity | None:
    """The curve of y along x given the covariates' ``terms``, if the evidence gives it a scale.

    Rows that share the lowest or the highest x are left out. At a floor or a ceiling x does not
    give the first stage's error away, so their confounding would pass for a curve.
    """
    axis = Axis.of(x[:, None], np.zeros(1, np.intp), _WAVES)
    tied = [end for end in (x == x.min(), x == x.max()) if end.sum() > 1]
    if tied:
        rows = np.flatnonzero(~np.any(tied, axis=0))
        if len(rows) < _MIN_ROWS:
            return None
        x, y, terms, design = x[rows], y[rows], terms[rows], design.subset(rows)
    if axis.waves < _MIN_VALUES or len(x) < _MIN_ROWS:
        return None
    # A slope that varies with a covariate would pass for a curve too, if that covariate moves x.
    line, values = standardized(x[:, None]), standardized(terms)
    movers = np.argsort(-np.abs(line[:, 0] @ values).round(6), kind="stable")[:_PRODUCTS]
    span = Span.of(design, side_by_side([x, terms, line * values[:, movers]], len(x)))
    columns = span.partial(side_by_side([axis.factors(x[:, None])[1:].T, y], len(x)))
    factor, frequency = np.asarray(np.linalg.qr(columns, mode="r"), float), axis.frequencies
    spectra = [np.exp(-((frequency * length) ** 2) / 4) for length in _LENGTHS]
    spectra.append((1 + frequency**2) ** -0.75)
    gain, scales = max((_best_size(factor, own, span.dof) for own in spectra), key=lambda b: b[0])
    if gain < _IDLE:
        return None
    # The singular values keep twice the digits of a Gram matrix, which a steep curve needs.
    left, sizes, right = np.linalg.svd(factor[:-1, :-1] * scales)
    root = scales[:, None] * right.T / np.hypot(1, sizes)
    mean = root @ (sizes / np.hypot(1, sizes) * (factor[:-1, -1] @ left))
    scores, errors = columns[:, :-1] @ root, columns @ np.append(-mean, 1)
    leverage, noise = np.sum(scores**2, axis=1).clip(max=0.9), np.mean(errors**2) + 1e-300
    meat = design.outer([(slice(None), scores * (errors / np.sqrt(1 - leverage))[:, None])])
    # Clusters, weights and uneven noise make the rows count for less.
    if gain < _IDLE * np.trace(meat) / (noise * leverage.sum()):
        return None
    # The sandwich, or the posterior's own covariance in any direction where that is wider.
    spreads, axes = np.linalg.eigh(meat)
    return Nonlinearity(axis, mean, root @ axes * np.sqrt(spreads.clip(min=noise)))


def _best_size(factor: Array, spectrum: Array, dof: int) -> tuple[float, Array]:
    """The greatest log evidence over a line's, and the waves' scales for it, along a ``spectrum``.

    ``factor`` is the triangle of the QR decomposition of the waves and then the outcome.
    """
    left, sizes, _ = np.linalg.svd(factor[:-1, :-1] * spectrum)
    spread = 1 + (_SIZES[:, None] * sizes) ** 2
    unexplained = np.sum((factor[:-1, -1] @ left) ** 2 / spread, axis=1) + factor[-1, -1] ** 2
    share = (unexplained + 1e-300) / (np.sum(factor[:, -1] ** 2) + 1e-300)
    gains = -(dof * np.log(share) + np.log(spread).sum(axis=1)) / 2
    gains[share < _ROUNDING] = -np.inf
    return float(gains.max()), _SIZES[gains.argmax()] * spectrum
