"""Linear estimates of an effect, with robust or clustered errors."""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.intervals import LEVEL, Interval
from pyro_cocoiv.regression.linalg import Array


@dataclass(frozen=True)
class Estimate:
    """An effect and its standard error. Their ratio is Student's t, with ``dof`` degrees."""

    value: float
    std_error: float
    dof: int

    @classmethod
    def of(cls, value: float, variance: float, moments: Moments) -> "Estimate":
        """An estimate with one degree of freedom fewer than there are clusters or rows."""
        return cls(float(value), float(np.sqrt(variance)), moments.design.units - 1)

    def critical_value(self, level: float) -> float:
        """How many standard errors the interval reaches on each side."""
        return float(-special.stdtrit(self.dof, (1 - level) / 2))

    def interval(self, level: float = LEVEL) -> Interval:
        """Wald's interval."""
        margin = self.critical_value(level) * self.std_error
        return self.value - margin, self.value + margin

    @property
    def p_value(self) -> float:
        """Wald's two-sided p-value for no effect."""
        return float(2 * special.stdtr(self.dof, -abs(self.value) / max(self.std_error, 1e-300)))

    def shifted(self, offset: float = 0.0, variance: float = 0.0) -> "Estimate":
        """This estimate plus ``offset``, whose independent error has this ``variance``."""
        return Estimate(self.value + offset, float(np.sqrt(self.std_error**2 + variance)), self.dof)


def two_stage_least_squares(moments: Moments, treatment: int = 0) -> Estimate:
    """One treatment's entry of β = (x̂ᵀx)⁻¹·x̂ᵀy, where x̂ is the first stage's fit."""
    return just_identified(moments, moments.fitted, treatment)


def least_squares(moments: Moments, treatment: int = 0) -> Estimate:
    """One treatment's entry of β = (xᵀx)⁻¹·xᵀy. The instruments are ignored."""
    return just_identified(moments, moments.x, treatment)


def just_identified(moments: Moments, instruments: Array, treatment: int = 0) -> Estimate:
    """One treatment's entry of β = (aᵀx)⁻¹·aᵀy, for net ``instruments`` a of shape (n, p)."""
    weights = instruments @ np.linalg.pinv(moments.x.T @ instruments)
    slopes = moments.y @ weights
    influence = weights[:, treatment] * (moments.y - moments.x @ slopes)
    return Estimate.of(slopes[treatment], moments.variance(influence), moments)
