"""Which confidence set can be trusted for some instruments."""

from functools import cached_property
from typing import Literal

import numpy as np

from pyro_cocoiv.estimators.bootstrap import (
    FEW_UNITS,
    WildBootstrap,
    can_bootstrap,
    effective_units,
)
from pyro_cocoiv.estimators.diagnostics import WEAK_F, Moments, effective_f
from pyro_cocoiv.estimators.intervals import Interval, merged
from pyro_cocoiv.estimators.problem import Estimate, Problem

Inference = Literal["Wald", "Anderson-Rubin", "wild bootstrap", "posterior"]


class Confidence:
    """For some fixed ``terms``, and the ``pooled`` problem in which estimators get them."""

    def __init__(self, terms: Problem, pooled: Problem) -> None:
        self.terms, self.pooled = terms, pooled
        self.first_stage_f = effective_f(terms)
        self.pooled_f = effective_f(pooled) if self._is_index else None
        self.weak = (self.pooled_f or self.first_stage_f) < WEAK_F
        self.effective_units = effective_units(pooled)
        self.rare = self.effective_units < FEW_UNITS
        self.method: Inference = "Anderson-Rubin" if self.weak or self.rare else "Wald"
        if self.rare and can_bootstrap(pooled):
            self.method = "wild bootstrap"

    def widened(self, estimate: Estimate) -> Estimate:
        """An estimate whose error allows for the latents or the pooled index having been fitted.

        Each row's first-stage error reaches the other folds' index, and is confounded.
        """
        terms, pooled = self.terms, self.pooled
        if pooled.design.drift is not None:
            return estimate.shifted(0.0, pooled.drift_variance(estimate.value), pooled)
        if not self._is_index:
            return estimate
        noise, z = terms.x - terms.moved, terms.z
        first, second = (terms.design.sums(z * own[:, None]) for own in (noise, pooled.errors))
        shared = first.T @ second / len(z)
        explained = float(pooled.partial(pooled.instruments[:, 0]) @ pooled.x)
        return estimate.shifted(0.0, max(0.0, np.sum(shared * shared.T)) / explained**2, pooled)

    def around(self, estimate: Estimate, offset: float = 0.0) -> tuple[Interval, ...]:
        """The set for an estimate that is a slope plus ``offset``."""
        if self.method == "Wald":
            return (estimate.interval,)
        pieces = [(low + offset, high + offset) for low, high in self._slopes]
        return merged(pieces if self._exact else [*pieces, estimate.interval])

    def p_value(self, estimate: Estimate, offset: float = 0.0) -> float:
        """For no effect, by the test that :meth:`around` inverts."""
        wald = estimate.p_value(self.pooled)
        if self.method == "Wald":
            return wald
        return max(self._test.p_value(-offset), 0.0 if self._exact else wald)

    @property
    def _exact(self) -> bool:
        """With several terms the set shrinks when they disagree, which is not precision."""
        return self.terms.z.shape[1] == 1 and self.terms.design.crossed is None

    @property
    def _is_index(self) -> bool:
        return self.pooled.instruments.shape[1] < self.terms.instruments.shape[1]

    @cached_property
    def _slopes(self) -> tuple[Interval, ...]:
        return self._test.anderson_rubin_set()

    @cached_property
    def _test(self) -> WildBootstrap | Moments:
        if self.method == "wild bootstrap":
            return WildBootstrap(self.pooled)
        return Moments(self.pooled if self.rare else self.terms)
