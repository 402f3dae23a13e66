"""A Normal whose density is cheap when many values share a scale."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

_LOG_ROOT_PI = 0.5 * math.log(math.pi)


class SharedNormal(dist.Normal):
    """Pyro's Normal. That one broadcasts its scale first, and takes the log of every copy."""

    def __init__(self, loc: Tensor, scale: Tensor, validate_args: bool | None = None) -> None:
        super().__init__(loc, scale, validate_args)
        self._given = loc, scale

    def expand(self, batch_shape: Any, _instance: Any = None) -> "SharedNormal":
        expanded = super().expand(batch_shape, self._get_checked_instance(SharedNormal, _instance))
        expanded._given = self._given
        return expanded

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        loc, scale = self._given
        sharpness = 0.5**0.5 / scale
        gap = (loc - value) * sharpness
        density = sharpness.log() - _LOG_ROOT_PI - gap * gap
        return torch.broadcast_tensors(density, self.loc)[0]
