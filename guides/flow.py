"""Posteriors bent by a normalising flow."""

import pyro.distributions as dist
import torch
from pyro.distributions.transforms import AffineAutoregressive
from pyro.nn import AutoRegressiveNN
from torch import Tensor

from pyro_cocoiv import Guide, Spec


class FlowGuide(Guide):
    """Each Gaussian draw passes through an inverse autoregressive flow."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.z_flow, self.c_flow = _network(spec.z_dim), _network(spec.c_dim)

    def z_dist(self, inputs: Tensor) -> dist.TorchDistribution:
        flow = AffineAutoregressive(self.z_flow, stable=True)
        return dist.TransformedDistribution(super().z_dist(inputs), [flow])

    def c_dist(self, inputs: Tensor, z: Tensor) -> dist.TorchDistribution:
        flow = AffineAutoregressive(self.c_flow, stable=True)
        return dist.TransformedDistribution(super().c_dist(inputs, z), [flow])


def _network(width: int) -> AutoRegressiveNN:
    # One fixed order for all folds, so that they can be trained as a batch.
    order = torch.LongTensor(range(width))
    return AutoRegressiveNN(width, [max(32, 2 * width)], permutation=order)
