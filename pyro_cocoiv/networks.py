"""The small networks that models and guides are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from pyro_cocoiv.spec import Spec

# Standardised inputs beyond this are outliers, and would otherwise steer the first layer.
_INPUT_LIMIT = 6.0
_SMALL_WEIGHTS = 0.02


class Network(nn.Module):
    """A multilayer perceptron in the style that ``spec`` asks for.

    It has ``depth`` hidden layers: ReLU in the paper's, and by default SiLU with a linear skip,
    so that it starts near a regression.
    """

    def __init__(self, inputs: int, outputs: int, spec: Spec, depth: int = 2) -> None:
        super().__init__()
        widths = [max(inputs, 1)] + [spec.hidden] * depth
        self.skip = depth > 0 and not spec.settings.published
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        self.last = nn.Linear(widths[-1] + self.skip * widths[0], outputs)
        self.activation = torch.relu_ if spec.settings.published else nn.functional.silu

    @torch.no_grad()
    def sharpen(self, gain: float) -> None:
        """Scale up the first layer, so that fine features are learned within a short fit."""
        for parameter in self.layers[0].parameters():
            parameter.mul_(gain)

    def start_small(self) -> None:
        """Redraw the weights as the authors do for their autoencoder."""
        for layer in (*self.layers, self.last):
            nn.init.normal_(layer.get_parameter("weight"), std=_SMALL_WEIGHTS)

    @contextmanager
    def deepened(self) -> Iterator[None]:
        """For a while, have a new small-weighted layer after the first hidden one."""
        first = self.layers[0].get_parameter("weight")
        extra = nn.Linear(len(first), len(first))
        nn.init.normal_(extra.weight, std=_SMALL_WEIGHTS)
        self.layers.insert(1, extra.to(first))
        try:
            yield
        finally:
            del self.layers[1]

    def forward(self, inputs: Tensor) -> Tensor:
        if not inputs.shape[-1]:
            # Every column may be an instrument, which leaves C nothing to read.
            inputs = inputs.new_zeros(*inputs.shape[:-1], 1)
        hidden = inputs
        for layer in self.layers:
            hidden = self.activation(layer(hidden))
        return self.last(torch.cat([hidden, inputs], dim=-1) if self.skip else hidden)


class Features(nn.Module):
    """The part of ``d`` that one network may read."""

    positions: Tensor

    def __init__(self, positions: Sequence[int], spec: Spec) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions, dtype=torch.long), False)
        self.width = len(positions)
        self.clip = not spec.settings.published

    def forward(self, d: Tensor) -> Tensor:
        chosen = d.index_select(-1, self.positions)
        return chosen.clamp(-_INPUT_LIMIT, _INPUT_LIMIT) if self.clip else chosen


class GaussianNetwork(Network):
    """A network that returns the location and scale of a diagonal Gaussian."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        spec: Spec,
        depth: int = 2,
        log_variance: tuple[float, float] = (-12.0, 12.0),
    ) -> None:
        super().__init__(inputs, 2 * outputs, spec, depth)
        self.log_variance = log_variance
        # Narrow at the start, so that the heads see signal from the first step.
        self.offset = 0.0 if spec.settings.published else -4.0

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        loc, log_variance = super().forward(inputs).chunk(2, dim=-1)
        return loc, (0.5 * (log_variance + self.offset).clamp(*self.log_variance)).exp()


class NoiseScale(nn.Module):
    """A likelihood's scale: learned above a floor, or the paper's fixed √½.

    At √½ a Gaussian log density is minus the squared error, up to a constant.
    """

    def __init__(self, shape: tuple[int, ...], spec: Spec, floor: float) -> None:
        super().__init__()
        self.floor = floor
        self.raw = None if spec.settings.published else nn.Parameter(torch.zeros(shape))
        self.register_buffer("fixed", torch.full(shape, 0.5**0.5), persistent=False)

    def forward(self) -> Tensor:
        fixed = self.get_buffer("fixed")
        # The factor lets Adam, whose steps are bounded, cross the range in a short fit.
        return fixed if self.raw is None else self.floor + fixed * (2 * self.raw).exp()


def z_log_variance(spec: Spec) -> tuple[float, float]:
    """The range of Z's log variance, in its prior and its guide alike."""
    return (-1.0, 5.0) if spec.settings.published else (-6.0, 5.0)


def join(*parts: Tensor) -> Tensor:
    """Concatenate on the last axis, broadcasting the others."""
    if len({part.shape[:-1] for part in parts}) > 1:
        shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        parts = tuple(part.expand(*shape, -1) for part in parts)
    return torch.cat(parts, dim=-1)
