"""The likelihood of one block's coefficients, given the bias and which columns are instruments.

An instrument's terms have no direct effect. The other terms' direct effects are

    c · (their first-stage coefficients) + τ · noise,

with c and τ integrated out. The first part is what proxies of one confounder produce. It lets a
block agree with itself at little cost, so that only agreement *between* sources counts for much.
Columns that stand alone draw their c from one distribution, the *climate*, which they share.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from pyro_cocoiv.priors import Priors
from pyro_cocoiv.regression.linalg import Array, Indices, Mask, log
from pyro_cocoiv.roles.reduced_form import ReducedForm
from pyro_cocoiv.roles.terms import Linear, Split

# Scale mixtures, as (values, prior weights). τ is in units of ``Priors.direct_effect``.
TAU = (
    np.array([0.1, 0.3, 0.6, 1.2, 2.5, 5, 10, 50, 300]),
    np.array([8, 16, 16, 16, 16, 12, 10, 5, 1]),
)
NONLINEAR_SHARES = np.array([1.0, 0.2, 0.03])
RATIO = np.array([1.0, 4.0]), np.array([0.9, 0.1])
# A climate has a scale, and a mean of so many scales.
CLIMATE_SCALES = np.array([0.2, 0.5, 1.0, 2.0, 4.0]), np.array([0.025, 0.045, 0.35, 0.35, 0.23])
CLIMATE_MEANS = np.array([0.0, -3.0, -1.5, 1.5, 3.0])
# In the sparse climate, a control's c has either of these spreads, as often as not.
SPARSE = 0.1, 2.0


def climate_weights(priors: Priors, sparse: float) -> Array:
    """The prior probability of each climate. The last is the sparse one."""
    shifted = priors.shared_sign / (len(CLIMATE_MEANS) - 1)
    means = np.where(CLIMATE_MEANS == 0, 1 - priors.shared_sign, shifted)
    return np.append((1 - sparse) * np.outer(CLIMATE_SCALES[1], means), sparse)


@dataclass(frozen=True)
class DirectEffects:
    """The prior on some coefficients' direct effects, when they belong to controls.

    Attributes
    ----------
    variances, weights
        τ² for each coefficient under each scale (scales, coefficients), and the scales' prior.
    means, spreads, mixing
        c is a mixture of Normals (climates, components). A block has one climate.
    """

    variances: Array
    weights: Array
    means: Array
    spreads: Array
    mixing: Array

    @classmethod
    def of(
        cls,
        slopes: Array,
        linear: Mask,
        widths: Indices,
        priors: Priors,
        lone: bool,
        proxies: float,
    ) -> "DirectEffects":
        """For first-stage ``slopes``, each in a term of some width that is ``linear`` or not."""
        shares = NONLINEAR_SHARES if linear.any() and not linear.all() else NONLINEAR_SHARES[:1]
        shape = np.where(linear, 1.0, shares[:, None] ** 2) / widths
        variances = ((priors.direct_effect * TAU[0][:, None, None]) ** 2 * shape).reshape(
            -1, len(slopes)
        )
        weights = np.repeat(TAU[1] / TAU[1].sum() / len(shares), len(shares))
        variances = np.vstack([np.zeros(len(slopes)), variances])
        weights = np.append(proxies, (1 - proxies) * weights)
        if not lone:
            return cls(variances, weights, np.zeros((1, 2)), RATIO[0][None], RATIO[1][None])
        if len(slopes) == 1:
            variances, weights = variances[:1], np.ones(1)
        # A column that hardly moves the treatment can still have an ordinary direct effect.
        reach = np.hypot(1, priors.direct_effect / max(float(np.linalg.norm(slopes)), 1e-9))
        scales = reach * np.repeat(CLIMATE_SCALES[0], len(CLIMATE_MEANS))
        means = scales * np.tile(CLIMATE_MEANS, len(CLIMATE_SCALES[0]))
        spreads = np.vstack([np.outer(scales, RATIO[0]), [SPARSE[0], SPARSE[1] * reach]])
        mixing = np.vstack([np.tile(RATIO[1], (len(scales), 1)), [0.5, 0.5]])
        return cls(variances, weights, np.outer([*means, 0.0], np.ones(2)), spreads, mixing)


class Evidence:
    """Log likelihoods (climates or one, biases) for one set of terms, cached by split."""

    def __init__(
        self,
        form: ReducedForm,
        terms: Sequence[int],
        shrinkage: Array,
        bias: Array,
        priors: Priors,
        lone: bool,
        proxies: float,
    ) -> None:
        positions = form.positions(terms)
        self.terms = [form.terms[position] for position in terms]
        self.columns: Split = frozenset().union(*(term.columns for term in self.terms))
        self.bias, self.lone, self._varying = bias, lone, priors.varying_effect
        self._owner = owner = np.searchsorted(terms, form.term[positions])
        self._linear = np.array([term.linear for term in self.terms])[owner]
        # A wide block's extra terms are single columns of it, which no varying effect excuses.
        self._plain = np.array([isinstance(term.transform, Linear) for term in self.terms])[owner]
        self._shrinkage = shrinkage[positions]
        self._outcome = form.outcome[positions]
        self._treatment = form.treatment[positions] * self._shrinkage
        self._covariance = form.covariance(positions)
        widths = np.bincount(owner)[owner]
        self.direct = DirectEffects.of(self._treatment, self._linear, widths, priors, lone, proxies)
        self._cache: dict[Split, Array] = {}

    def __call__(self, instruments: Split) -> Array:
        """The log likelihood when these columns are the instruments."""
        key = instruments & self.columns
        if key not in self._cache:
            valid = np.array([not key.isdisjoint(term.columns) for term in self.terms])[self._owner]
            result = self.given(valid)
            if (valid & ~self._plain).any():
                varying = log(self._varying) + self.given(valid & self._plain)
                result = np.logaddexp(log(1 - self._varying) + result, varying)
            self._cache[key] = result
        return self._cache[key]

    def given(self, valid: Mask) -> Array:
        """The log likelihood when just these coefficients have no direct effect."""
        size, bias, direct = len(valid), self.bias, self.direct
        # Noise in the first stage enters in proportion to the bias. The covariance is exact at
        # each side's own best bias, and is rescaled from there for the instruments.
        anchor = self._own_bias(valid)
        slopes = np.where(valid, anchor, self._own_bias(~valid)) * np.sqrt(self._shrinkage)
        half = self._covariance[:size] + slopes[:, None] * self._covariance[size:]
        noise = half[:, :size] + half[:, size:] * slopes
        signal = self._shrinkage[valid].mean() if valid.any() else 0.0
        stretch = np.sqrt((1 + signal * bias**2) / (1 + signal * anchor**2))

        scales = slice(1) if valid.all() else slice(None)
        covariance = noise + (direct.variances[scales] * ~valid)[:, None, :] * np.eye(size)
        parts = self._outcome, self._treatment
        vectors = np.column_stack([part * side for side in (valid, ~valid) for part in parts])
        gram, log_weight = _whitened_gram(covariance, vectors)

        # The direct effects are vectors @ loadings, so a 4 × 4 Gram matrix serves the whole grid.
        loadings = np.stack([1 / stretch, bias / stretch, np.ones_like(bias), bias])
        if not valid.all():
            log_weight += log(direct.weights)
            plausible = _plausible(gram, log_weight, loadings)
            gram, log_weight = gram[plausible], log_weight[plausible]
        projected = gram @ loadings
        fit = log_weight[:, None] - 0.5 * (projected * loadings).sum(axis=1)
        fit -= valid.sum() * np.log(stretch)
        if valid.all():
            return fit
        # Axes: the component of c's prior, the scale τ, the climate, the bias.
        mixture = direct.means, direct.spreads, direct.mixing
        means, spreads, mixing = (own.T[:, None, :, None] for own in mixture)
        precision = gram[:, 3, 3, None, None] + spreads**-2
        constant = np.log(mixing / spreads / np.sqrt(precision))
        constant -= 0.5 * (means / spreads) ** 2
        joint = (projected[:, None, 3] + means / spreads**2) ** 2 / (2 * precision)
        joint += constant + fit[:, None]
        return special.logsumexp(joint.reshape(-1, *joint.shape[2:]), axis=0)

    def _own_bias(self, side: Mask) -> float:
        """The bias that best explains one side's terms alone, drawn to zero if they are weak."""
        chosen = np.flatnonzero(side)
        treatment = self._treatment[chosen]
        weights = np.linalg.solve(self._covariance[chosen][:, chosen], treatment)
        return float(-weights @ self._outcome[chosen] / (weights @ treatment + 1))


def _whitened_gram(covariances: Array, vectors: Array) -> tuple[Array, Array]:
    """Vᵀ·C⁻¹·V and −½ log det C, for each C of a stack.

    NumPy has no stacked triangular solve. But the Cholesky factor of C, bordered by V, is itself
    bordered by the whitened V, whatever large corner keeps the whole definite.
    """
    size, count = vectors.shape
    bordered = np.zeros((len(covariances), size + count, size + count))
    bordered[:, :size, :size] = covariances
    bordered[:, size:] = np.hstack([vectors.T, 1e200 * np.eye(count)])
    factors = np.linalg.cholesky(bordered)
    whitened, diagonal = factors[:, size:, :size], np.diagonal(factors, axis1=1, axis2=2)[:, :size]
    return whitened @ whitened.swapaxes(1, 2), -np.log(diagonal).sum(axis=1)


def _plausible(gram: Array, log_weight: Array, loadings: Array) -> Mask:
    """The scales that matter somewhere on a coarse grid; the rest only cost time."""
    coarse = loadings[:, :: max(1, loadings.shape[1] // 24)]
    projected = gram @ coarse
    precision = gram[:, 3, 3, None] + 0.01
    fit = 0.5 * (projected[:, 3] ** 2 / precision - (projected * coarse).sum(axis=1))
    fit += log_weight[:, None] - 0.5 * np.log(precision)
    return (fit > fit.max(axis=0) - 10).any(axis=1)
