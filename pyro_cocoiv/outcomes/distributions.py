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


class Interpolated(dist.transforms.Transform):
    """The rising map through some points (2, any), which goes on straight beyond them."""

    domain = codomain = constraints.real
    bijective, sign = True, 1

    def __init__(self, points: Tensor) -> None:
        super().__init__()
        self.points = points

    def _call(self, x: Tensor) -> Tensor:
        return self._through(x, *self.points)[0]

    def _inverse(self, y: Tensor) -> Tensor:
        return self._through(y, *self.points.flip(0))[0]

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        return self._through(x, *self.points)[1].log()

    @staticmethod
    def _through(values: Tensor, sources: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        piece = (torch.searchsorted(sources, values) - 1).clamp(0, len(sources) - 2)
        slope = (targets.diff() / sources.diff())[piece]
        return targets[piece] + slope * (values - sources[piece]), slope


class Additive:
    """x = index + noise · u with u ~ Normal(0, 1), so that x determines u.

    With ``scores``, that holds for scores(x) in place of x.
    """

    def __init__(self, index: Tensor, noise: Tensor, scores: Interpolated | None = None) -> None:
        self.index, self.noise, self.scores = index, noise, scores
        self.treatment: dist.TorchDistribution = dist.Normal(index, noise)
        if scores is not None:
            self.treatment = dist.TransformedDistribution(self.treatment, scores.inv)

    def hidden(self, treatment: Tensor) -> tuple[Tensor, Tensor]:
        """The values (values, rows) that u can have given x, and their probabilities."""
        scored = treatment if self.scores is None else self.scores(treatment)
        return ((scored - self.index) / self.noise)[None], torch.ones(1, 1)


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
