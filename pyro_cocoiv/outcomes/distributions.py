"""The distributions of a treatment and an outcome that share a hidden cause."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor
from torch.distributions.utils import lazy_property

from pyro_cocoiv.outcomes.special import NODES, log_ndtr, nodes_below, tanh_of_half

_NO_SAMPLE_SHAPE = torch.Size()


def _orthonormal_curves() -> np.ndarray:
    """Weights on 1, u and the powers of tanh(u/2), for three curves uncorrelated with any line."""
    nodes, masses = np.polynomial.hermite_e.hermegauss(80)
    bounded = np.tanh(nodes / 2)
    terms = np.column_stack([nodes**0, nodes, bounded**2, bounded, bounded**4])
    lower = np.linalg.cholesky(terms.T * masses / masses.sum() @ terms)
    return np.linalg.inv(lower)[2:]


_CURVES = _orthonormal_curves()
CURVES = len(_CURVES)


def curved(hidden: Tensor, weights: Tensor) -> Tensor:
    """A sum of curves in a standard normal, by ``weights`` (..., CURVES). Each has variance one.

    They grow no faster than a line, so that a log link stays finite. The first gives a skew, the
    second heavier or lighter tails, and the third a bump at each end.
    """
    one, line, square, odd, fourth = (weights @ torch.tensor(_CURVES).to(weights)).unbind(-1)
    bounded = tanh_of_half(hidden)
    inner = odd.addcmul(bounded, square.addcmul(fourth, bounded * bounded))
    return one.addcmul(line, hidden).addcmul(bounded, inner)


def leading(values: Tensor, rank: int) -> Tensor:
    """``values`` (k, ...), with the first axis to the left of ``rank`` others."""
    return values.reshape(len(values), *[1] * (rank + 1 - values.dim()), *values.shape[1:])


class Probit(dist.Bernoulli):
    """Whether ``index`` plus a standard normal is positive."""

    def __init__(self, index: Tensor) -> None:
        # Bernoulli's constructor would work out the probabilities, which the density does not need.
        self.index, self._param = index, index
        torch.distributions.Distribution.__init__(self, index.shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Probit":
        return Probit(self.index.expand(batch_shape))

    @lazy_property
    def probs(self) -> Tensor:  # type: ignore[override]
        return torch.special.ndtr(self.index)

    def log_prob(self, value: Tensor) -> Tensor:
        return log_ndtr((2 * value - 1) * self.index)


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

    def hidden(self, treatment: Tensor) -> tuple[Tensor, None]:
        """The one value (..., rows) that u can have given x, which needs no probabilities."""
        scored = treatment if self.scores is None else self.scores(treatment)
        return (scored - self.index) / self.noise, None


class Threshold:
    """x = 1 if index + u > 0, so that x tells only which side of a bound u is on.

    Attributes
    ----------
    nodes
        How many values of u stand for that side. The program sets it from its rows.
    """

    nodes = NODES

    def __init__(self, index: Tensor) -> None:
        self.index, self.treatment = index, Probit(index)

    def hidden(self, treatment: Tensor) -> tuple[Tensor, Tensor]:
        """Quadrature nodes (nodes, ..., rows) for u given x, and their probabilities."""
        side = 2 * treatment - 1
        values, masses = nodes_below(side * self.index, self.nodes)
        return -side * values, masses


class Averaged(dist.TorchDistribution):
    """p(y) = Σₖ massesₖ · family(indexₖ)(y), over the hidden cause. ``index`` is (k, ..., rows)."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(
        self, family: Callable[[Tensor], dist.TorchDistribution], index: Tensor, masses: Tensor
    ) -> None:
        self.family, self.index, self.masses, self.given = family, index, masses, family(index)
        super().__init__(self.given.batch_shape[1:], validate_args=False)

    @property
    def support(self) -> Any:
        return self.given.support

    def log_prob(self, value: Tensor) -> Tensor:
        rank = len(self.batch_shape)
        each = self.given.log_prob(value.unsqueeze(-1 - rank) if value.dim() > rank else value)
        return (each + leading(self.masses.log(), rank)).logsumexp(-1 - rank)

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        chosen = dist.Categorical(self.masses).sample((*sample_shape, 1, *self.batch_shape))
        axis, index = len(sample_shape), self.index.expand(*sample_shape, *self.given.batch_shape)
        return self.family(index.gather(axis, chosen).squeeze(axis)).sample()


class Overdispersed(dist.NegativeBinomial):
    """The negative binomial by its log mean. Its gamma functions are not repeated for each mean."""

    def __init__(self, log_mean: Tensor, concentration: Tensor) -> None:
        self.concentration = concentration
        super().__init__(concentration, logits=log_mean - concentration.log())

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Overdispersed":
        return Overdispersed(
            self.logits.expand(batch_shape) + self.concentration.log(), self.concentration
        )

    def log_prob(self, value: Tensor) -> Tensor:
        size, total = self.concentration, self.concentration + value
        ways = total.lgamma() - size.lgamma() - (value + 1).lgamma()
        softplus = torch.nn.functional.softplus(self.logits)
        return ways.addcmul(value, self.logits).addcmul(-total, softplus)


class Tobit(dist.TorchDistribution):
    """A normal value, recorded as ``lower`` or ``upper`` if it lies beyond them."""

    arg_constraints: ClassVar[dict] = {}

    def __init__(self, loc: Tensor, scale: Tensor, lower: float, upper: float) -> None:
        self.latent, self.lower, self.upper = dist.Normal(loc, scale), lower, upper
        self.scale = torch.as_tensor(scale)
        # A limit that went through a file or an encoding is still the limit.
        self.slack = 1e-9 * max(abs(limit) for limit in (lower, upper) if np.isfinite(limit))
        super().__init__(self.latent.batch_shape, validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.interval(self.lower - self.slack, self.upper + self.slack)

    @property
    def mean(self) -> Tensor:
        loc, scale = self.latent.loc, self.latent.scale

        def overshoot(distance: Tensor) -> Tensor:
            density = (-distance.square() / 2).exp() / np.sqrt(2 * np.pi)
            return scale * (distance * torch.special.ndtr(distance) + density)

        lifted = overshoot((self.lower - loc) / scale) if np.isfinite(self.lower) else 0.0
        capped = overshoot((loc - self.upper) / scale) if np.isfinite(self.upper) else 0.0
        return loc + lifted - capped

    def log_prob(self, value: Tensor) -> Tensor:
        low, high = value <= self.lower + self.slack, value >= self.upper - self.slack
        distance = (value - self.latent.loc) / torch.where(low, self.scale, -self.scale)
        within = (-(self.scale * np.sqrt(2 * np.pi)).log()).addcmul(distance, distance, value=-0.5)
        return torch.where(low | high, log_ndtr(distance), within)

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        return self.latent.sample(sample_shape).clamp(self.lower, self.upper)
