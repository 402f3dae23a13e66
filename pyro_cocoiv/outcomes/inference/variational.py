"""SVI for a normal with a full covariance, by natural gradients."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.infer import SVI, Trace_ELBO
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.outcomes.inference.density import Density
from pyro_cocoiv.outcomes.inference.laplace import Gaussian, curvature
from pyro_cocoiv.regression.linalg import Array

_RATES = np.concatenate([np.full(24, 0.5), 1 / np.arange(2, 14)])
# A step takes a pair of draws for each latent, as far as so many likelihoods allow.
_FEWEST_PAIRS, _MOST_PAIRS, _LIKELIHOODS = 8, 64, 1_000_000
# The longest step, in the normal's own standard deviations.
_REACH = 3.0


def variational(density: Density, start: Array) -> Gaussian:
    """The normal that is nearest the posterior. Unlike Laplace's, it does not need a mode."""
    density.adapt(start)
    pairs = int(
        np.clip(min(density.size, _LIKELIHOODS // density.cells), _FEWEST_PAIRS, _MOST_PAIRS)
    )
    guide = _NormalGuide(start, curvature(density, start)[0], pairs)

    def model() -> None:
        flat = dist.Normal(0.0, 1.0).expand([2 * pairs, density.size]).to_event(2).mask(False)
        vectors = pyro.sample("vectors", flat)
        pyro.factor("posterior", -potential(density, vectors).mean())

    with pyro.get_param_store().scope(), torch.enable_grad():
        svi = SVI(model, guide.sample, guide, Trace_ELBO())
        for step, guide.rate in enumerate(_RATES * min(1.0, 2 * pairs / density.size)):
            svi.step()
            if step % 4 == 3:
                density.adapt(guide.mean)
    return Gaussian.of(density, guide.mean, guide.root)


def potential(density: Density, vectors: Tensor) -> Tensor:
    """The potential (any,) with its gradient attached, which the density finds in batches."""
    with pyro.poutine.block():
        values, slopes = map(torch.from_numpy, density.gradient(vectors.detach().numpy()))
    return values + (slopes * (vectors - vectors.detach())).sum(-1)


class _NormalGuide(PyroOptim):
    """A guide that is its own optimiser.

    Its parameters are a change to the normal, in the normal's own standard deviations, so their
    gradient is the natural one. Each step folds that change in and leaves them at zero.
    """

    def __init__(self, mean: Array, root: Array, pairs: int) -> None:
        self.mean, self.root, self.pairs, self.rate = mean, root, pairs, 0.0

    def sample(self) -> None:
        """The guide. Its log density is held fixed, so the gradient has no noise at the optimum."""
        size = len(self.mean)
        change = pyro.param("change", lambda: torch.zeros(1 + size, size))
        normals = torch.randn(self.pairs, size)
        normals = torch.cat([normals, -normals])
        white = normals + change[0] + normals @ change[1:]
        vectors = torch.tensor(self.mean) + white @ torch.tensor(self.root.T)
        pyro.sample("vectors", dist.Delta(vectors, -white.square().sum(1).mean() / 2, 2))

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        (change,) = params
        slope, excess = change.grad[0].numpy(), change.grad[1:].numpy()
        # ``excess`` estimates the mean Hessian less the identity.
        values, vectors = np.linalg.eigh((excess + excess.T) / 2)
        root = vectors / np.sqrt((1 + self.rate * values).clip(0.5, 4.0))
        step = self.rate * slope @ root
        self.root = self.root @ root
        self.mean = self.mean - self.root @ step / max(1.0, np.linalg.norm(step) / _REACH)
