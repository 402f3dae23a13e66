"""A posterior in which C depends on Z."""

import pyro.distributions as dist
import torch
from torch import Tensor

from pyro_cocoiv import GaussianNetwork, Guide, Spec


class StructuredGuide(Guide):
    """q(z | d) q(c | d, z)."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        inputs = self.c_inputs.width + spec.z_dim
        self.c_encoder = GaussianNetwork(inputs, spec.c_dim, spec, spec.depths.c_encoder)

    def c_dist(self, inputs: Tensor, z: Tensor) -> dist.TorchDistribution:
        # Under vectorised particles, z has an axis that the inputs lack.
        return super().c_dist(torch.cat([inputs.expand(*z.shape[:-1], -1), z], dim=-1), z)
