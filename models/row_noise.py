"""An added latent site: some rows are noisier than others. A new site needs a guide for it."""

import pyro
import pyro.distributions as dist
from torch import Tensor

from pyro_cocoiv import GaussianNetwork, Guide, Model, Spec


class RowNoiseModel(Model):
    """noise ~ LogNormal(0, 0.5) multiplies the scale of every continuous column in its row."""

    def d_dist(self, z: Tensor, c: Tensor) -> dist.TorchDistribution:
        noise = pyro.sample(
            "noise", dist.LogNormal(z.new_zeros(1), z.new_full([1], 0.5)).to_event(1)
        )
        return self.covariates(z, c, lambda loc: dist.Normal(loc, noise * self.decoder_scale()))


class RowNoiseGuide(Guide):
    """Adds q(noise | d). It may read every column, because Z does not depend on it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.noise_encoder = GaussianNetwork(spec.features, 1, spec, depth=1)

    def sample_row_latents(self, d: Tensor) -> None:
        super().sample_row_latents(d)
        loc, scale = self.noise_encoder(d)
        # Bounded, so that an outlier cannot overflow the exponential.
        pyro.sample("noise", dist.LogNormal(3 * (loc / 3).tanh(), scale.clamp(max=1)).to_event(1))
