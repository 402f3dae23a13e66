"""Which confidence set can be trusted for one treatment's instruments."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from pyro_cocoiv.moments.anderson_rubin import AndersonRubin
from pyro_cocoiv.moments.bootstrap import FEW_UNITS, WildBootstrap, can_bootstrap, effective_units
from pyro_cocoiv.moments.diagnostics import WEAK_F, effective_f
from pyro_cocoiv.moments.linear import Estimate
from pyro_cocoiv.moments.moments import Moments
from pyro_cocoiv.regression.intervals import Interval, merged

Inference = Literal["Wald", "Anderson-Rubin", "wild bootstrap", "posterior"]


@dataclass(frozen=True)
class Confidence:
    """The strength of some fixed instruments, and the kind of set that it calls for.

    Attributes
    ----------
    terms, pooled
        The moments with each instrument on its own, and as estimators get them. They differ
        where many instruments are pooled into one index.
    first_stage_f, pooled_f
        The effective F of each. The second is None without an index.
    effective_units
        In how many equal clusters or rows the instruments vary.
    """

    terms: Moments
    pooled: Moments
    first_stage_f: float
    pooled_f: float | None
    effective_units: float

    @classmethod
    def of(cls, terms: Moments, pooled: Moments | None = None) -> "Confidence":
        """Measure the instruments. Raises ``InputError`` if they add nothing to the controls."""
        pooled = terms if pooled is None else pooled
        is_index = pooled.instruments.shape[1] < terms.instruments.shape[1]
        pooled_f = effective_f(pooled) if is_index else None
        return cls(terms, pooled, effective_f(terms), pooled_f, effective_units(pooled))

    @property
    def weak(self) -> bool:
        """Whether F is too low for a Wald interval."""
        return (self.pooled_f or self.first_stage_f) < WEAK_F

    @property
    def rare(self) -> bool:
        """Whether the instruments vary in too few clusters or rows for one."""
        return self.effective_units < FEW_UNITS

    @property
    def method(self) -> Inference:
        """The test that the set inverts."""
        if self.rare and can_bootstrap(self.pooled):
            return "wild bootstrap"
        return "Anderson-Rubin" if self.weak or self.rare else "Wald"

    def widened(self, estimate: Estimate) -> Estimate:
        """An estimate whose error allows for the latents or the pooled index having been fitted.

        Each row's first-stage error reaches the other folds' index, and is confounded.
        """
        terms, pooled = self.terms, self.pooled
        if pooled.design.drift is not None:
            return estimate.shifted(variance=pooled.drift_covariance(estimate.value).item())
        if self.pooled_f is None:
            return estimate
        errors = terms.x - terms.fitted, pooled.residuals[:, None]
        first, second = (terms.design.sums(terms.z * error) for error in errors)
        shared = first.T @ second / terms.design.rows
        explained = (pooled.span.partial(pooled.instruments).T @ pooled.x).item()
        return estimate.shifted(variance=max(0.0, np.sum(shared * shared.T)) / explained**2)

    def set(self, estimate: Estimate, level: float, offset: float = 0.0) -> tuple[Interval, ...]:
        """The set, as ordered pieces, for an estimate that is a slope plus ``offset``."""
        if self.method == "Wald":
            return (estimate.interval(level),)
        pieces = [(low + offset, high + offset) for low, high in self._test.confidence_set(level)]
        return merged(pieces if self._exact else [*pieces, estimate.interval(level)])

    def p_value(self, estimate: Estimate, offset: float = 0.0) -> float:
        """The p-value for no effect, by the test that :meth:`set` inverts."""
        if self.method == "Wald":
            return estimate.p_value
        return max(self._test.p_value(-offset), 0.0 if self._exact else estimate.p_value)

    @property
    def _exact(self) -> bool:
        """With several terms the set shrinks when they disagree, which is not precision."""
        return self.terms.z.shape[1] == 1 and self.terms.design.crossed is None

    @cached_property
    def _test(self) -> WildBootstrap | AndersonRubin:
        if self.method == "wild bootstrap":
            return WildBootstrap(self.pooled)
        return AndersonRubin(self.pooled if self.rare else self.terms)
