"""A decoder for columns with heavy tails."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv import Model, Spec


class StudentTModel(Model):
    """Continuous columns ~ StudentT(ν, loc, scale), with ν > 1 learned for each column."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.log_extra_dof = nn.Parameter(torch.ones_like(self.decoder_scale().detach()))

    def continuous_dist(self, loc: Tensor) -> dist.TorchDistribution:
        return dist.StudentT(1 + self.log_extra_dof.exp(), loc, self.decoder_scale())
