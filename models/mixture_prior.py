"""A mixture prior on both latents: "only VaDE" in the paper's Table 12."""

import pyro.distributions as dist
from torch import Tensor

from pyro_cocoiv import GaussianMixture, Model, Spec


class MixturePriorModel(Model):
    """z ~ Σ π_k Normal(μ_k, σ_k), in place of the conditional prior."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        del self.z_prior
        self.z_mixture = GaussianMixture(spec.settings.components, spec.z_dim)

    def z_dist(self, d: Tensor) -> dist.TorchDistribution:
        return self.z_mixture.marginal()

    def initialize(self, z: Tensor, c: Tensor) -> None:
        super().initialize(z, c)
        self.z_mixture.fit(z)
