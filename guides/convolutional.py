"""A convolutional encoder for Z, when the covariates are the pixels of a square image."""

import math
import re

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv import GaussianNetwork, Guide, InputError, Spec

_CHANNELS = 8


class ConvolutionalGuide(Guide):
    """The number that ends a column's name, as in ``pixel203``, is its place in the image.

    Pixels that Z may not read, or that are constant, are left blank.
    """

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        places = [
            _place(column.name) for column in spec.schema.covariates for _ in range(column.width)
        ]
        self.side = math.isqrt(max(places)) + 1
        self.register_buffer("places", torch.tensor(places)[list(spec.z_features)])
        self.convolutions = nn.Sequential(
            nn.Conv2d(1, _CHANNELS, 5, stride=2, padding=2),
            nn.SiLU(),
            nn.Conv2d(_CHANNELS, _CHANNELS, 3, stride=2, padding=1),
            nn.SiLU(),
            nn.Flatten(),
        )
        width = _CHANNELS * math.ceil(self.side / 4) ** 2
        self.z_encoder = GaussianNetwork(width, spec.z_dim, spec, 1, self.z_encoder.log_variance)

    def z_dist(self, inputs: Tensor) -> dist.TorchDistribution:
        blank = inputs.new_zeros(len(inputs), self.side**2)
        image = blank.index_add(1, self.get_buffer("places"), inputs)
        return super().z_dist(self.convolutions(image.view(-1, 1, self.side, self.side)))


def _place(name: object) -> int:
    if number := re.search(r"\d+$", str(name)):
        return int(number.group())
    raise InputError(f"ConvolutionalGuide needs names that end in a pixel's number, not {name!r}.")
