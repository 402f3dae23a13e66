"""A decoder for columns with heavy tails."""

from typing import Any, ClassVar

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv import Model, Spec


class StudentT(dist.TorchDistribution):
    """Like torch's, whose constructor copies a number to the device as a CUDA graph forbids."""

    arg_constraints: ClassVar[dict] = {}
    support = dist.constraints.real

    def __init__(self, dof: Tensor, loc: Tensor, scale: Tensor) -> None:
        self.dof, self.loc, self.scale = dof, loc, scale
        super().__init__(loc.shape)

    def log_prob(self, value: Tensor) -> Tensor:
        dof, squared = self.dof, ((value - self.loc) / self.scale) ** 2
        norm = (dof / 2).lgamma() - ((dof + 1) / 2).lgamma() + (torch.pi * dof).log() / 2
        return -(dof + 1) / 2 * (squared / dof).log1p() - norm - self.scale.log()

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return dist.StudentT(self.dof, self.loc, self.scale).sample(sample_shape)


class StudentTModel(Model):
    """Continuous columns ~ StudentT(ν, loc, scale), with ν > 1 learned for each column."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.log_extra_dof = nn.Parameter(torch.ones_like(self.decoder_scale().detach()))

    def continuous_dist(self, loc: Tensor) -> dist.TorchDistribution:
        return StudentT(1 + self.log_extra_dof.exp(), loc, self.decoder_scale())
