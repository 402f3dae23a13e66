"""The input and output that all the estimators share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import stats

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.linalg import (
    Array,
    Indices,
    basis_with_intercept,
    cluster_sums,
    orthonormal,
    residual,
    standardized,
)

# An instrument that keeps less than this share of its variance is a copy of the others.
_NEW_VARIANCE = 1e-6


@dataclass(frozen=True)
class Problem:
    """An outcome and a treatment (rows,), instruments and controls (rows, any), and clusters.

    An intercept is always added to the controls.
    """

    outcome: Array
    treatment: Array
    instruments: Array
    controls: Array
    clusters: Indices | None = None

    @cached_property
    def basis(self) -> Array:
        """An orthonormal basis of the controls and the intercept."""
        return basis_with_intercept(self.controls)

    @cached_property
    def y(self) -> Array:
        """The outcome, less what the controls explain."""
        return residual(self.outcome, self.basis)

    @cached_property
    def x(self) -> Array:
        """The treatment, less what the controls explain."""
        return residual(self.treatment, self.basis)

    @cached_property
    def z(self) -> Array:
        """An orthonormal basis of what the instruments add to the controls."""
        z = orthonormal(residual(standardized(self.instruments), self.basis), _NEW_VARIANCE)
        if not z.shape[1]:
            raise InputError("The instruments are constant once the controls are held fixed.")
        return z

    @property
    def units(self) -> int:
        """The number of independent rows or clusters."""
        return len(self.outcome) if self.clusters is None else int(self.clusters.max()) + 1

    @property
    def small_sample(self) -> float:
        """The factor by which residuals understate a sandwich variance."""
        rows, fitted = self.basis.shape
        return (rows - 1) / (rows - fitted - 1) * self.units / (self.units - 1)

    @property
    def critical_value(self) -> float:
        """The two-sided 95% point of Student's t for this many units."""
        return float(stats.t.isf(0.025, self.units - 1))

    def covariance(self, influence: Array) -> Array:
        """The covariance of estimates whose errors are the sums of ``influence`` over rows."""
        sums = cluster_sums(influence, self.clusters)
        return self.small_sample * sums.T @ sums


@dataclass(frozen=True)
class Estimate:
    """An effect, its robust standard error and its 95% interval."""

    value: float
    std_error: float
    interval: Interval

    @classmethod
    def wald(cls, value: float, variance: float, problem: Problem) -> "Estimate":
        """The symmetric interval around ``value``."""
        value, std_error = float(value), float(np.sqrt(variance))
        margin = problem.critical_value * std_error
        return cls(value, std_error, (value - margin, value + margin))
