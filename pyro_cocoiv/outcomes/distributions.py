"""The distributions of a treatment and an outcome that share a hidden cause."""

from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor

_NODES, _MASSES = np.polynomial.hermite_e.hermegauss(12)
_NO_SAMPLE_SHAPE = torch.Size()


def probit(index: Tensor) -> dist.Bernoulli:
    """Whether ``index`` plus a standard normal is positive."""
    return dist.Bernoulli(logits=torch.special.log_ndtr(index) - torch.special.log_ndtr(-index))


class Additive:
    """x = index + noise · u with u ~ Normal(0, 1), so that x determines u."""

    def __init__(self, index: Tensor, noise: Tensor) -> None:
        self.treatment = dist.Normal(index, noise)

    def hidden(self, treatment: Tensor) -> tuple[Tensor, Tensor]:
        """The values (values, rows) that u can have given x, and their probabilities."""
        return ((treatment - self.treatment.loc) / self.treatment.scale)[None], torch.ones(1, 1)


class Threshold:
    """x = 1 if index + u > 0, so that x tells only which side of a bound u is on."""

    def __init__(self, index: Tensor) -> None:
        self.index, self.treatment = index, probit(index)

    def hidden(self, treatment: Tensor) -> tuple[Tensor, Tensor]:
        """Gauss-Hermite nodes (values, rows) for u given x, and their probabilities."""
        side, nodes = 2 * treatment - 1, torch.tensor(_NODES)[:, None]
        share = torch.special.ndtr(side * self.index) * torch.special.ndtr(nodes)
        values = -side * torch.special.ndtri(share.clamp(1e-300, 1 - 1e-15))
        return values, torch.tensor(_MASSES / _MASSES.sum())[:, None]


class Averaged(dist.TorchDistribution):
    """p(y) = Σₖ massesₖ · givenₖ(y), over the hidden cause. ``given`` is (values, rows)."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, given: dist.TorchDistribution, masses: Tensor) -> None:
        self.given, self.masses = given, masses
        super().__init__(given.batch_shape[1:], validate_args=False)

    @property
    def support(self) -> Any:
        return self.given.support

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.given.log_prob(value.unsqueeze(-2)) + self.masses.log()).logsumexp(-2)

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        chosen = dist.Categorical(self.masses[:, 0]).sample((*sample_shape, 1, *self.batch_shape))
        return self.given.sample(sample_shape).gather(-2, chosen).squeeze(-2)


class Tobit(dist.TorchDistribution):
    """A normal value, recorded as ``lower`` or ``upper`` if it lies beyond them."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, loc: Tensor, scale: Tensor, lower: float, upper: float) -> None:
        self.latent, self.lower, self.upper = dist.Normal(loc, scale), lower, upper
        # A limit that went through a file or an encoding is still the limit.
        self.slack = 1e-9 * max(abs(limit) for limit in (lower, upper) if np.isfinite(limit))
        super().__init__(self.latent.batch_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.interval(self.lower - self.slack, self.upper + self.slack)

    def log_prob(self, value: Tensor) -> Tensor:
        low, high = value <= self.lower + self.slack, value >= self.upper - self.slack
        distance = (value - self.latent.loc) / self.latent.scale
        beyond = torch.special.log_ndtr(torch.where(low, distance, -distance))
        return torch.where(low | high, beyond, self.latent.log_prob(value))

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        return self.latent.sample(sample_shape).clamp(self.lower, self.upper)
