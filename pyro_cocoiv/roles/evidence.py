"""The likelihood of one source's coefficients, given the bias and which columns are valid.

A term that reads an instrument has no direct effect. The other terms' direct effects are

    c · (their first-stage coefficients) + τ · noise,

with c and τ integrated out. The first part is what proxies of one confounder produce. It lets a
block agree with itself at little cost, so that only agreement *between* sources counts for much.
"""

from collections.abc import Sequence

import numpy as np

from pyro_cocoiv.regression.linalg import Array, Indices, Mask
from pyro_cocoiv.roles.reduced_form import ReducedForm

# Scale mixtures, as (values, prior weights).
_GENERIC = np.array([0.01, 0.03, 0.1, 0.3, 1.0, 5.0, 30.0]), np.array([1, 2, 3, 3, 2, 0.5, 0.1])
_NONLINEAR_SHARE = np.array([1.0, 0.2, 0.03])
_SHAPE = np.array([1.0, 4.0]), np.array([0.9, 0.1])
_PURE_SHAPE = 0.3


class Evidence:
    """Log likelihoods on a grid of biases for one set of terms, cached by split."""

    def __init__(
        self, form: ReducedForm, terms: Sequence[int], shrinkage: Array, bias: Array
    ) -> None:
        positions = form.positions(terms)
        owner = np.searchsorted(terms, form.term[positions])
        self.terms = [form.terms[position] for position in terms]
        self.columns = frozenset().union(*(term.columns for term in self.terms))
        self.bias = bias
        self._owner = owner
        self._shrinkage = shrinkage[positions]
        self._outcome = form.outcome[positions]
        self._treatment = form.treatment[positions] * self._shrinkage
        self._covariance = form.covariance(positions)
        linear = np.array([term.linear for term in self.terms])[owner]
        self._variances, self._log_weights = _generic_prior(linear, np.bincount(owner)[owner])
        self._cache: dict[frozenset[int], Array] = {}

    def __call__(self, instruments: frozenset[int]) -> Array:
        """The log likelihood at each bias, when these columns are the instruments."""
        key = instruments & self.columns
        if key not in self._cache:
            valid = np.array([not key.isdisjoint(term.columns) for term in self.terms])
            self._cache[key] = self._log_likelihood(valid[self._owner])
        return self._cache[key]

    def _log_likelihood(self, valid: Mask) -> Array:
        size, bias = len(valid), self.bias
        # Noise in the first stage enters in proportion to the bias. The covariance is exact at
        # each side's own best bias, and is rescaled from there for the instruments.
        anchor = self._own_bias(valid)
        slopes = np.where(valid, anchor, self._own_bias(~valid)) * np.sqrt(self._shrinkage)
        half = self._covariance[:size] + slopes[:, None] * self._covariance[size:]
        noise = half[:, :size] + half[:, size:] * slopes
        signal = self._shrinkage[valid].mean() if valid.any() else 0.0
        stretch = np.sqrt((1 + signal * bias**2) / (1 + signal * anchor**2))

        priors = slice(1) if valid.all() else slice(None)
        covariance = noise + (self._variances[priors] * ~valid)[:, None, :] * np.eye(size)
        sides = [
            part * side for side in (valid, ~valid) for part in (self._outcome, self._treatment)
        ]
        vectors = np.column_stack(sides)
        gram = vectors.T @ np.linalg.solve(covariance, vectors[None])
        log_weight = -0.5 * np.linalg.slogdet(covariance)[1]
        if not valid.all():
            log_weight += self._log_weights

        # The direct effects are vectors @ loadings, so a 4 × 4 Gram matrix serves the whole grid.
        loadings = np.stack([1 / stretch, bias / stretch, np.ones_like(bias), bias])
        plausible = self._plausible(gram, log_weight, loadings)
        projected = gram[plausible] @ loadings
        fit = log_weight[plausible, None] - 0.5 * (projected * loadings).sum(axis=1)
        shapes, shape_weights = _SHAPE[0][:, None, None], _SHAPE[1][:, None, None]
        precision = gram[plausible, 3, 3, None] + shapes**-2
        joint = fit + 0.5 * projected[:, 3] ** 2 / precision
        joint += np.log(shape_weights / shapes) - 0.5 * np.log(precision)
        peak = joint.max(axis=(0, 1))
        total = peak + np.log(np.exp(joint - peak).sum(axis=(0, 1)))
        return total - valid.sum() * np.log(stretch)

    @staticmethod
    def _plausible(gram: Array, log_weight: Array, loadings: Array) -> Mask:
        """The generic scales that matter somewhere on a coarse grid; the rest only cost time."""
        coarse = loadings[:, :: max(1, loadings.shape[1] // 24)]
        projected = gram @ coarse
        precision = gram[:, 3, 3, None] + 1
        fit = 0.5 * (projected[:, 3] ** 2 / precision - (projected * coarse).sum(axis=1))
        fit += log_weight[:, None] - 0.5 * np.log(precision)
        return (fit > fit.max(axis=0) - 10).any(axis=1)

    def _own_bias(self, side: Mask) -> float:
        """The bias that best explains one side's terms alone, drawn to zero if they are weak."""
        chosen = np.flatnonzero(side)
        treatment = self._treatment[chosen]
        weights = np.linalg.solve(self._covariance[chosen][:, chosen], treatment)
        return float(-weights @ self._outcome[chosen] / (weights @ treatment + 1))


def _generic_prior(linear: Mask, widths: Indices) -> tuple[Array, Array]:
    """The variance of each direct effect under each generic scale, and the scales' log weights."""
    shares = _NONLINEAR_SHARE if linear.any() and not linear.all() else _NONLINEAR_SHARE[:1]
    spread = np.where(linear, 1.0, shares[:, None] ** 2) / widths
    variances = (_GENERIC[0][:, None, None] ** 2 * spread).reshape(-1, len(linear))
    weights = np.repeat(_GENERIC[1], len(shares))
    weights = np.append(_PURE_SHAPE, (1 - _PURE_SHAPE) * weights / weights.sum())
    return np.vstack([np.zeros(len(linear)), variances]), np.log(weights)
