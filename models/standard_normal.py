"""A prior on Z that reads no data, which makes the model fully generative."""

import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from pyro_cocoiv import Model, Spec


class StandardNormalModel(Model):
    """z ~ Normal(0, I)."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        del self.z_prior

    def z_dist(self, d: Tensor) -> dist.TorchDistribution:
        return dist.Normal(d.new_zeros(self.spec.z_dim), d.new_ones(self.spec.z_dim)).to_event(1)

    @torch.no_grad()
    def simulate(self, rows: int) -> Tensor:
        """New encoded covariates, of shape (rows, features)."""
        blank = next(self.parameters()).new_zeros(rows, self.spec.features)
        trace = poutine.trace(poutine.uncondition(self.forward)).get_trace(blank)
        return torch.as_tensor(trace.nodes["d"]["value"])
