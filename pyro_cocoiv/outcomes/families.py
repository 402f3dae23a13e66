"""Outcomes that are continuous, binary, counted or censored."""

from functools import partial
from math import inf, isfinite, log
from numbers import Real

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv.errors import InputError
from pyro_cocoiv.outcomes.distributions import Overdispersed, Probit, Tobit
from pyro_cocoiv.outcomes.observations import Observations
from pyro_cocoiv.outcomes.program import Expected, Family, Outcome


class Normal(Outcome):
    """outcome ~ Normal(index, noise). With one instrument, its mode is 2SLS.

    Its first stage is linear for a binary treatment too. A threshold would take skew in the
    outcome for confounding, and a linear outcome has no need of one, nor of curves in λ.
    """

    linear = True
    curvature = 0.0

    def family(self, rows: Observations) -> Family:
        noise = pyro.sample("noise", self.noise_prior(rows.outcome_scale))
        return lambda index: dist.Normal(index, noise)


class Censored(Outcome):
    """A normal outcome that is recorded as ``lower`` or ``upper`` when it lies beyond them."""

    estimand = "the average effect on the outcome before its limit"

    def __init__(self, lower: float | None = None, upper: float | None = None) -> None:
        limits = [limit for limit in (lower, upper) if limit is not None]
        numbers = all(isinstance(limit, Real) and isfinite(limit) for limit in limits)
        if not limits or not numbers or limits != sorted(set(limits)):
            raise InputError("Censored needs a finite lower or upper limit, or both in that order.")
        self.lower, self.upper = (None if end is None else float(end) for end in (lower, upper))

    def family(self, rows: Observations) -> Family:
        noise = pyro.sample("noise", self.noise_prior(rows.outcome_scale))
        lower = -inf if self.lower is None else self.lower
        return lambda index: Tobit(index, noise, lower, inf if self.upper is None else self.upper)

    def expectation(self, index: Tensor, family: Family) -> Tensor:
        return index


class _Linked(Outcome):
    """A family whose index has no units. It also records ``ratio``."""

    def index_scale(self, rows: Observations) -> float:
        return 1.0

    def report(self, rows: Observations, expected: Expected, treatment: Tensor) -> None:
        """``ratio`` is the mean outcome with one more unit of the treatment, over that without."""
        start = torch.zeros(()) if rows.binary_treatment else treatment
        if rows.binary_treatment:
            # The effect and the ratio read the same two arms, which are worked out once.
            expected = partial(_in_arm, expected(start), expected(start + 1))
        super().report(rows, expected, treatment)
        with torch.no_grad():
            pyro.deterministic("ratio", rows.mean(expected(start + 1)) / rows.mean(expected(start)))


class Binary(_Linked):
    """outcome ~ Bernoulli(Φ(index)). ``ratio`` is the risk ratio."""

    estimand = "the average effect on the probability of the event"

    def family(self, rows: Observations) -> Family:
        return Probit

    def expectation(self, index: Tensor, family: Family) -> Tensor:
        return torch.special.ndtr(index)

    def index_center(self, rows: Observations) -> float:
        return 0.0


class Count(_Linked):
    """outcome ~ NegativeBinomial with mean exp(index). ``ratio`` is the rate ratio."""

    estimand = "the average effect on the expected count"

    def family(self, rows: Observations) -> Family:
        # The variance is mean + mean²/concentration. The prior starts near Poisson, since under a
        # binary treatment any spread that it insists on is taken from the hidden cause.
        size = pyro.sample("concentration", dist.LogNormal(log(100), self.prior_width / 3))
        return lambda index: Overdispersed(index, size)

    def expectation(self, index: Tensor, family: Family) -> Tensor:
        return index.exp()

    def index_center(self, rows: Observations) -> float:
        return log(max(rows.outcome_center, 1e-9))


def _in_arm(untreated: Tensor, treated: Tensor, treatment: Tensor) -> Tensor:
    return torch.where(treatment > 0, treated, untreated)
