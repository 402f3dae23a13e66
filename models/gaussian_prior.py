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
        origin = self.get_buffer("origin")
        # A Python number would be copied to the device at each step, which a CUDA graph forbids.
        return dist.Normal(origin, torch.ones_like(origin)).to_event(1)

    def initialize(self, z: Tensor, c: Tensor) -> None:
        """There is no mixture to fit."""
