"""The least squares and 2SLS of releases 0.1 and 0.2: weighted, clustered, with fixed effects."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import sparse, stats
from scipy.sparse.linalg import lsmr

from pyro_cocoiv.errors import InputError

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Interval = tuple[float, float]

_MAX_ITERATIONS = 20_000


class Estimate(NamedTuple):
    """A value, its standard error and its 95% Wald interval."""

    value: float
    std_error: float
    interval: Interval


class Design:
    """Cluster codes (rows,), weights of mean one (rows,) and group codes (rows, effects), or None.

    Attributes
    ----------
    units, critical
        The number of independent rows or clusters, and the two-sided 5% point of their t.
    absorbed_dof
        One for the intercept, and the other levels of each effect not nested in the clusters.
    """

    def __init__(
        self, rows: int, clusters: Indices | None, weights: Array | None, absorbed: Indices | None
    ) -> None:
        self.rows, self.weights = rows, np.ones(rows) if weights is None else weights
        self.root = np.sqrt(self.weights)
        self.clusters = np.arange(rows) if clusters is None else _recoded(clusters)
        self.units = int(self.clusters.max()) + 1
        self.critical = float(stats.t.isf(0.025, self.units - 1))
        self._membership = sparse.csr_array((np.ones(rows), (self.clusters, np.arange(rows))))
        self.absorbed_dof, dummies = 1, []
        for codes in () if absorbed is None else map(_recoded, absorbed.T):
            totals = np.bincount(codes, self.weights)
            if clusters is None or len(np.unique(codes * self.units + self.clusters)) > len(totals):
                self.absorbed_dof += len(totals) - 1
            # Columns of length one precondition the solver, which needs one step for one effect.
            entries = self.root / np.sqrt(totals[codes])
            dummies.append(sparse.csr_array((entries, (np.arange(rows), codes))))
        self._dummies = sparse.hstack(dummies, format="csr") if dummies else None

    def mean(self, values: Array) -> Any:
        """The weighted mean over the first axis."""
        return self.weights @ values / self.weights.sum()

    def within(self, values: Array) -> Array:
        """√weight × (``values`` − their mean or fixed effects), for (rows,) or (rows, any).

        Raises InputError if the effects cannot be solved for.
        """
        within = (values - self.mean(values)).T * self.root
        for column in () if self._dummies is None else np.atleast_2d(within):
            effects, _, steps, *_ = lsmr(self._dummies, column, 0, 1e-13, 1e-13, 0, _MAX_ITERATIONS)
            if steps == _MAX_ITERATIONS:
                raise InputError("The absorbed effects cannot be told apart.")
            column -= self._dummies @ effects
        return within.T

    def wald(self, value: float, variance: float) -> Estimate:
        """``value`` ± t × √``variance``."""
        value, error = float(value), float(np.sqrt(variance))
        return Estimate(
            value, error, (value - self.critical * error, value + self.critical * error)
        )

    def covariance(self, influence: Array, regressors: int) -> Array:
        """The CR1 sandwich Σ s·sᵀ, where s sums ``influence`` (rows, any) over a cluster."""
        sums, dof = self._membership @ influence, max(1, self.rows - regressors - self.absorbed_dof)
        return sums.T @ sums * (self.rows - 1) / dof * self.units / (self.units - 1)


class Controls:
    """Columns (rows, any) to partial out. ``x`` is what they leave of the treatment (rows,)."""

    def __init__(self, design: Design, values: Array, treatment: Array) -> None:
        self.design, self.values, spread = design, values, _spread(values)
        self._basis, weights = _orthonormal(design.within(values / spread), 1e-9)
        self._weights, self.rank = weights / spread[:, None], weights.shape[1]
        self.x = self.partial(treatment)

    def partial(self, values: Array) -> Array:
        """:meth:`Design.within`, less what the controls explain."""
        within = self.design.within(values)
        return within - self._basis @ (self._basis.T @ within / len(within))

    def regression(self, values: Array) -> tuple[Array, Array]:
        """The slopes (controls, k) and intercepts (k,) of ``values`` (rows, k) on the controls."""
        slopes = self._weights @ (self._basis.T @ self.design.within(values)) / len(values)
        return slopes, self.design.mean(values) - self.design.mean(self.values) @ slopes


class FirstStage:
    """The treatment's regression on ``instruments`` (rows, any), net of the controls.

    Attributes
    ----------
    z
        Orthogonal columns of mean square one that span what the instruments add to the controls.
    fitted
        The part of ``x`` that they explain.
    slope_weights
        The w for which the 2SLS slope is w · y.

    Raises
    ------
    InputError
        If the instruments add nothing.
    """

    def __init__(self, controls: Controls, instruments: Array) -> None:
        self.controls, self.instruments, spread = controls, instruments, _spread(instruments)
        self.design, self.x = controls.design, controls.x
        self.z, weights = _orthonormal(controls.partial(instruments / spread), 1e-6)
        if not weights.size:
            raise InputError("The instruments are constant once the controls are held fixed.")
        coefficients = self.z.T @ self.x / len(self.x)
        self._slopes, self.fitted = weights @ coefficients / spread, self.z @ coefficients
        self.slope_weights = self.fitted / (self.fitted @ self.x)

    def covariance(self, influence: Array) -> Array:
        """:meth:`Design.covariance`, for a regression on the treatment and the controls."""
        return self.design.covariance(influence, self.controls.rank + 1)

    def two_stage(self, y: Array) -> Estimate:
        """2SLS for an outcome (rows,) that has been through :meth:`Controls.partial`."""
        slope = float(self.slope_weights @ y)
        influence = self.slope_weights * (y - slope * self.x)
        return self.design.wald(slope, self.covariance(influence[:, None])[0, 0])

    def pooled(self, seed: int) -> tuple["FirstStage", Array]:
        """Pool more than three instruments into one cross-fitted index, and give its weights."""
        design, z, x = self.design, self.z, self.x
        if self.instruments.shape[1] <= 3:
            return self, np.eye(self.instruments.shape[1])
        fold = (np.random.default_rng(seed).permutation(design.units) % 20)[design.clusters]
        # The slight ridge covers a rare category that lies wholly in one fold.
        gram, moment, index = np.eye(z.shape[1]) * (design.rows + 1), z.T @ x, np.empty(design.rows)
        for held_out in (fold == number for number in range(20)):
            part = z[held_out]
            slopes = np.linalg.solve(gram - part.T @ part, moment - part.T @ x[held_out])
            index[held_out] = part @ slopes
        # Put back what the controls explain, so that old and new rows are on the same footing.
        index = self.instruments @ self._slopes + (index - self.fitted) / design.root
        return FirstStage(self.controls, index[:, None]), self._slopes[:, None]


def _recoded(codes: Indices) -> Indices:
    return np.unique(codes, return_inverse=True)[1]


def _spread(matrix: Array) -> Array:
    """Each column's standard deviation, or infinity for a constant, which dividing then zeroes."""
    return np.where(np.ptp(matrix, axis=0) > 0, matrix.std(axis=0), np.inf)


def _orthonormal(matrix: Array, floor: float) -> tuple[Array, Array]:
    """The principal components with variance over ``floor``, scaled to one, and their weights."""
    variances, axes = np.linalg.eigh(matrix.T @ matrix / len(matrix))
    weights = axes[:, variances > floor] / np.sqrt(variances[variances > floor])
    return matrix @ weights, weights
