"""Gaussian posteriors with a full covariance."""

import pyro.distributions as dist
from torch import Tensor

from pyro_cocoiv import Guide, Network, Spec


class FullRankGuide(Guide):
    """The default's locations and scales, and one more network for each latent's correlations."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.z_mixing = Network(self.z_inputs.width, spec.z_dim**2, spec, depth=1)
        self.c_mixing = Network(self.c_inputs.width, spec.c_dim**2, spec, depth=1)

    def z_dist(self, inputs: Tensor) -> dist.TorchDistribution:
        return _correlated(self.z_encoder(inputs), self.z_mixing(inputs))

    def c_dist(self, inputs: Tensor, z: Tensor) -> dist.TorchDistribution:
        return _correlated(self.c_encoder(inputs), self.c_mixing(inputs))


def _correlated(diagonal: tuple[Tensor, Tensor], mixing: Tensor) -> dist.TorchDistribution:
    loc, scale = diagonal
    below = mixing.unflatten(-1, (scale.shape[-1], -1)).tanh().tril(-1)
    return dist.MultivariateNormal(loc, scale_tril=scale.diag_embed() + scale.unsqueeze(-1) * below)
