"""A plain Gaussian prior on C: "only VAE" in the paper's Table 12."""

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv import Model, Spec


class GaussianPriorModel(Model):
    """c ~ Normal(0, I). The mixture shrinks to one fixed component."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        del self.mixture
        self.register_buffer("origin", torch.zeros(spec.c_dim))

    def component_dist(self) -> dist.TorchDistribution:
        return dist.Categorical(logits=self.get_buffer("origin")[:1])

    def c_dist(self, component: Tensor) -> dist.TorchDistribution:
        return dist.Normal(self.get_buffer("origin"), 1.0).to_event(1)

    def initialize(self, z: Tensor, c: Tensor) -> None:
        """There is no mixture to fit."""
