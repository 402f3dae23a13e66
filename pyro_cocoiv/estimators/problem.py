"""The input and output that all the estimators share."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import stats

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.estimators.intervals import Interval
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, whitener
from pyro_cocoiv.regression.span import Span

# An instrument that keeps less than this share of its variance is a copy of the others.
NEW_INSTRUMENT = 1e-6


@dataclass(frozen=True)
class Problem:
    """An outcome and a treatment (rows,), instruments and controls (rows, any), and the design.

    ``y``, ``x`` and ``z`` are weighted, and free of the controls and the intercept or fixed
    effects. Least squares on them gives the same slopes and sandwich as the full regression.
    """

    outcome: Array
    treatment: Array
    instruments: Array
    controls: Array
    design: SamplingDesign

    def with_instruments(self, instruments: Array) -> "Problem":
        """The same problem with other instruments. The controls are not partialled out again."""
        other = replace(self, instruments=instruments)
        vars(other).update(span=self.span, x=self.x, y=self.y)
        return other

    def with_targets(self, outcome: Array, treatment: Array) -> "Problem":
        """The same instruments and controls, for another outcome and treatment."""
        other = replace(self, outcome=outcome, treatment=treatment)
        vars(other).update(span=self.span, _whitened=self._whitened)
        return other

    def subset(self, rows: Indices) -> "Problem":
        """Some of the rows, with slopes on the controls and fixed effects of their own."""
        y, x, z, controls = self.outcome, self.treatment, self.instruments, self.controls
        return Problem(y[rows], x[rows], z[rows], controls[rows], self.design.subset(rows))

    @cached_property
    def span(self) -> Span:
        """The controls, ready to be partialled out."""
        return Span.of(self.design, self.controls)

    @cached_property
    def y(self) -> Array:
        """The outcome, less what the controls explain."""
        return self.partial(self.outcome)

    @cached_property
    def x(self) -> Array:
        """The treatment, less what the controls explain."""
        return self.partial(self.treatment)

    @property
    def z(self) -> Array:
        """An orthonormal basis of what the instruments add to the controls."""
        return self._whitened[0]

    @property
    def z_weights(self) -> Array:
        """The combinations of ``instruments`` that, less the controls' part, make ``z``."""
        return self._whitened[1]

    @cached_property
    def _whitened(self) -> tuple[Array, Array]:
        own = Span.of(self.design, self.instruments)
        z = self.span.remove_from(own.combine(np.eye(len(own.scale))))
        weights = whitener(z.T @ z / len(z), NEW_INSTRUMENT)
        if not weights.shape[1]:
            raise InputError("The instruments are constant once the controls are held fixed.")
        for rows in self.design.chunks():
            z[rows, : weights.shape[1]] = z[rows] @ weights
        return z[:, : weights.shape[1]], weights / own.scale[:, None]

    @cached_property
    def moved(self) -> Array:
        """The part of ``x`` that the instruments explain."""
        return self.z @ (self.z.T @ self.x) / len(self.x)

    @property
    def unmoved(self) -> Array:
        """What the controls predict of ``treatment``, on its own scale."""
        return self.treatment - self.x / self.design.root

    @property
    def slope_weights(self) -> Array:
        """The weights w for which the 2SLS slope is w · y."""
        return self.moved / (self.moved @ self.x)

    @property
    def slope(self) -> float:
        """The 2SLS slope."""
        return float(self.slope_weights @ self.y)

    @property
    def errors(self) -> Array:
        """What the 2SLS slope leaves of ``y``."""
        return self.y - self.slope * self.x

    @property
    def dof(self) -> int:
        """The rows, less the treatment, the controls and the intercept or fixed effects."""
        return max(1, self.design.rows - self.span.rank - self.design.absorbed_dof - 1)

    @property
    def small_sample(self) -> float:
        """The factor by which residuals understate a sandwich variance."""
        return self.design.small_sample(self.dof)

    @property
    def critical_value(self) -> float:
        """The two-sided point of Student's t for this many rows or clusters."""
        return float(stats.t.isf((1 - self.design.level) / 2, self.design.units - 1))

    def partial(self, values: Array) -> Array:
        """Any columns, treated as ``x`` and ``y`` are."""
        return self.span.partial(values)

    def regression(self, values: Array) -> tuple[Array, Array]:
        """The slopes and intercepts of some columns on the controls, in their own units."""
        slopes = self.span.slopes(self.design.within(values)) / self.span.scale[:, None]
        return slopes, self.design.mean(values) - self.span.center @ slopes

    def covariance(self, influence: Array) -> Array:
        """The covariance of estimates whose errors are the sums of ``influence`` over rows."""
        return self.small_sample * self.design.outer([(slice(None), influence)])

    def drift_variance(self, slope: float) -> float:
        """What estimated latents add to the variance of a ``slope`` from these instruments."""
        untreated = self.outcome - slope * self.treatment
        return float(self.design.drifted(self.slope_weights[:, None], untreated[:, None])[0, 0])

    def variance(self, influence: Array) -> float:
        """:meth:`covariance` for one estimate."""
        return float(self.covariance(influence[:, None])[0, 0])


@dataclass(frozen=True)
class Estimate:
    """An effect, its standard error and its interval."""

    value: float
    std_error: float
    interval: Interval

    @classmethod
    def wald(cls, value: float, variance: float, problem: Problem) -> "Estimate":
        """The symmetric interval around ``value``."""
        value, std_error = float(value), float(np.sqrt(variance))
        margin = problem.critical_value * std_error
        return cls(value, std_error, (value - margin, value + margin))

    def p_value(self, problem: Problem) -> float:
        """Wald's, for no effect."""
        ratio = abs(self.value) / max(self.std_error, 1e-300)
        return float(2 * stats.t.sf(ratio, problem.design.units - 1))

    def shifted(self, offset: float, variance: float, problem: Problem) -> "Estimate":
        """This estimate plus another quantity, whose error adds ``variance``."""
        return Estimate.wald(self.value + offset, self.std_error**2 + variance, problem)
