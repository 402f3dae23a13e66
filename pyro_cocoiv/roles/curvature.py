"""The nonlinear part of a response curve.

Given all the covariates, what is left of x is the first-stage error. If errors are additive, the
confounding that it carries is linear, so any bend in y along x belongs to the response. That
needs no instrument. Subtracting the bend leaves an outcome that is linear in x.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import (
    Array,
    Indices,
    combined,
    side_by_side,
    standardized,
    whitener,
)
from pyro_cocoiv.regression.span import Span
from pyro_cocoiv.roles.splines import Spline, fit_growth, place_knots

_MIN_VALUES = 10
_KNOT_COUNTS = (3, 5, 8, 12, 18, 27, 40)
_ROWS_PER_KNOT = 20
# An outcome this many typical deviations from its median calls for an envelope.
_HEAVY_TAIL = 20
_RELATIVE_ERRORS = (1e-4, 1e-3, 1e-2, 1e-1)
_CONFIRMATION_Z = 2.58
_QUANTILES = (np.arange(32) + 0.5) / 32


@dataclass(frozen=True)
class Curvature:
    """A fitted bend h(x).

    Attributes
    ----------
    influence
        Each row's share of the coefficients' error.
    straightened
        y − h(x). Where h is so large that its own error swamps the noise, the residual is scaled
        back; it has mean zero given x and the covariates, so that biases nothing.
    exposure
        How much ``straightened`` falls as each coefficient rises.
    runner_up
        The next best fit. The gap between the two stands for the error of the spline itself.
    """

    spline: Spline
    coefficients: Array
    influence: Array
    straightened: Array
    exposure: Array
    runner_up: "Curvature | None" = None

    def __call__(self, x: Array) -> Array:
        return self.spline.basis(x) @ self.coefficients

    def extended(self, x: Array, y: Array, rows: Indices) -> "Curvature":
        """The same bend for all of x and y, of which it was fitted to these ``rows``."""
        exposure, straightened = self.spline.basis(x), y - self(x)
        influence = np.zeros_like(exposure)
        influence[rows], straightened[rows] = self.influence, self.straightened
        exposure[rows] = self.exposure
        other = None if self.runner_up is None else self.runner_up.extended(x, y, rows)
        return Curvature(self.spline, self.coefficients, influence, straightened, exposure, other)


def fit_curvature(x: Array, y: Array, terms: Array, design: SamplingDesign) -> Curvature | None:
    """Regress y on a spline in x and the covariates' terms. None if a line does as well by BIC.

    Rows that share the lowest or the highest x are left out of that regression. At a floor or a
    ceiling x does not give the first-stage error away, so their confounding would pass for a bend.
    """
    ends = [tied for tied in (x == x.min(), x == x.max()) if tied.sum() > 1]
    if not ends or len(np.unique(x)) < _MIN_VALUES:
        return _fit(x, y, terms, design)
    rows = np.flatnonzero(~np.any(ends, axis=0))
    inner = _fit(x[rows], y[rows], terms[rows], design.subset(rows))
    return None if inner is None else inner.extended(x, y, rows)


def _fit(x: Array, y: Array, terms: Array, design: SamplingDesign) -> Curvature | None:
    if len(np.unique(x)) < _MIN_VALUES or len(x) < _KNOT_COUNTS[1] * _ROWS_PER_KNOT:
        return None
    linear = side_by_side([x, terms], len(x))
    knots = [place_knots(x, count) for count in _KNOT_COUNTS if count * _ROWS_PER_KNOT <= len(x)]
    options = [(np.ones(len(x)), [Spline(own) for own in knots])]
    deviation = np.abs(y - np.median(y))
    typical = float(np.quantile(deviation, 0.75))
    if deviation.max() > _HEAVY_TAIL * typical > 0:
        growth = fit_growth(x, 1 + deviation / typical)
        splines = [Spline(own, growth) for own in knots]
        envelope = splines[0].envelope(x)
        options += [(np.hypot(1, error * envelope), splines) for error in _RELATIVE_ERRORS]

    fits = []
    for noise, splines in options:
        regression = _WeightedRegression(x, y, linear, design, noise)
        fits += [(regression.criterion(spline), regression, spline) for spline in splines]
    (best, regression, spline), (_, other, other_spline) = sorted(fits, key=lambda fit: fit[0])[:2]
    curvature, gain = regression.fit(spline), regression.criterion(None) - best
    size = len(curvature.coefficients)
    # Dependent rows make the gain in fit look larger than it is.
    clustered, separate = design.sums(curvature.influence) ** 2, curvature.influence**2
    design_effect = max(1.0, float(np.mean(clustered.sum(axis=0) / separate.sum(axis=0))))
    design_effect *= np.mean(design.root**4)
    if (gain + 2 * size) / design_effect > np.log(len(x)) * (size + 1):
        return replace(curvature, runner_up=other.fit(other_spline))
    return None


def instruments_confirm(
    curvature: Curvature, x: Array, instruments: Array, controls: Array, design: SamplingDesign
) -> bool:
    """Whether the instruments see the bend too. Nonlinear confounding can fake one.

    Treat h(x) as a second endogenous regressor. Its coefficient is one if the bend is causal,
    and zero if not. Its instrument is the change in E[h(x)] that the instruments bring about.
    """
    span = Span.of(design, controls)
    z, net = span.excluded(instruments)[0], span.partial(x)
    moved, unmoved = z @ (z.T @ net) / len(x) / design.root, x - net / design.root
    rest = x - unmoved - moved
    grid = np.linspace(x.min(), x.max(), 200)
    smoothed = np.mean([curvature(grid + v) for v in np.quantile(rest, _QUANTILES)], axis=0)
    shifts = np.quantile(moved, _QUANTILES)
    baseline = np.mean([np.interp(unmoved + shift, grid, smoothed) for shift in shifts], axis=0)
    change = np.interp(unmoved + moved, grid, smoothed) - baseline

    controls = design.basis(np.column_stack([controls, baseline]))
    instruments = design.partial(standardized(np.column_stack([moved, change])), controls)
    bend = curvature(x)
    regressors = design.partial(standardized(np.column_stack([x, bend])), controls)
    y = design.partial(curvature.straightened, controls) / bend.std()
    weights = instruments @ np.linalg.pinv(regressors.T @ instruments)
    excess = weights.T @ y
    influence = weights * (y - regressors @ excess)[:, None]
    variance = (
        design.small_sample(max(1, span.dof - 1)) * design.outer([(slice(None), influence)])[1, 1]
    )
    return bool(1 + excess[1] > max(0.5, _CONFIRMATION_Z * np.sqrt(variance)))


class _WeightedRegression:
    """y on splines and the linear part, when each row's error is proportional to ``noise``."""

    def __init__(
        self, x: Array, y: Array, linear: Array, design: SamplingDesign, noise: Array
    ) -> None:
        self.x, self.y, self.noise = x, y, noise
        self.design = design if (noise == 1).all() else design.reweighted(noise**-2)
        self.adjusters = Span(self.design, linear.__getitem__)
        self.target = self.adjusters.partial(y)

    def criterion(self, spline: Spline | None) -> float:
        """AIC, with None for a straight line. BIC would oversmooth, and bias the band."""
        rows = len(self.x)
        errors, size = self.target, 0
        if spline is not None:
            basis, weights = self._adjusted(spline)
            errors = errors - basis @ (weights @ (weights.T @ (basis.T @ errors)))
            size = weights.shape[1]
        deviance = rows * np.log(errors @ errors + 1e-300) + 2 * np.log(self.noise).sum()
        return float(deviance + 2 * size)

    def fit(self, spline: Spline) -> Curvature:
        basis, weights = self._adjusted(spline)
        basis = combined(basis, weights)
        errors = self.target - basis @ (basis.T @ self.target)
        # A knot in the tail rests on a few rows, whose residuals are too small.
        leverage = (basis**2).sum(axis=1).clip(max=0.9)
        influence = (basis * (errors / (1 - leverage))[:, None]) @ weights.T
        coefficients = weights @ (basis.T @ self.target)
        exposure = self._rescaled(spline.basis(self.x))
        straightened = self._rescaled(self.y[:, None])[:, 0] - exposure @ coefficients
        return Curvature(spline, coefficients, influence, straightened, exposure)

    def _rescaled(self, values: Array) -> Array:
        """The linear part of ``values``, plus the rest over ``noise``."""
        rest = self.adjusters.partial(values) / self.design.root[:, None]
        return values - rest * (1 - 1 / self.noise[:, None])

    def _adjusted(self, spline: Spline) -> tuple[Array, Array]:
        """What the linear part leaves of the spline's columns, and a whitener for them."""
        basis = self.adjusters.partial(np.asfortranarray(spline.basis(self.x)))
        gram = basis.T @ basis
        lengths = np.sqrt(np.diag(gram))
        weights = whitener(gram / np.outer(lengths, lengths), 1e-12) / lengths[:, None]
        return basis, weights
