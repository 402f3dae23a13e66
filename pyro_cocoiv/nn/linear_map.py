"""The learned linear map that takes the place of the column mask under ``split="latent"``."""

import numpy as np
import torch
from torch import Tensor, nn

from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.roles.unmixing.shape import BLUR


class LinearMap(nn.Module):
    """``d`` to its latents: the spec's start, turned by a learned rotation.

    The rotation is held in units of its own standard error, so that the optimiser's steps are
    small beside what the table can tell at any size.
    """

    center: Tensor
    weights: Tensor
    errors: Tensor

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        start = spec.unmixing
        assert start is not None
        candidate = np.arange(start.count) < start.candidates
        information = np.where(candidate, start.non_gaussianity, 0.0)
        errors = np.triu(np.add.outer(information, information).clip(min=1) ** -0.5, 1)
        errors[~candidate] = 0.0
        parts = {"center": start.center, "weights": start.weights, "errors": errors}
        for name, values in parts.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.get_default_dtype()), False)
        self.angles = nn.Parameter(torch.zeros_like(self.errors))

    def forward(self, d: Tensor) -> Tensor:
        turn = self.angles * self.errors
        turn = turn - turn.mT
        # Two terms of the matrix exponential, since the angles are hundredths.
        return (d - self.center) @ (self.weights + self.weights @ (turn + turn @ turn / 2))


class Coordinates(nn.Module):
    """What one encoder reads: some of a map's latents, and then some features as they are."""

    positions: Tensor

    def __init__(self, linear_map: LinearMap, latents: slice, features: tuple[int, ...]) -> None:
        super().__init__()
        self.map, self.latents = linear_map, latents
        self.register_buffer("positions", torch.tensor(features, dtype=torch.long), False)
        self.width = len(range(len(linear_map.errors))[latents]) + len(features)

    def forward(self, d: Tensor) -> Tensor:
        return torch.cat([self.map(d)[..., self.latents], d.index_select(-1, self.positions)], -1)


class Readout(nn.Module):
    """An encoder that returns its inputs, with a small fixed scale."""

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        if not inputs.shape[-1]:
            inputs = inputs.new_zeros(*inputs.shape[:-1], 1)
        return inputs, torch.full_like(inputs, BLUR)
