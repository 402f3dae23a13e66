"""The small networks that models and guides are made of."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

import torch
from torch import Tensor, nn

from pyro_cocoiv.nn.spec import Spec


class Network(nn.Module):
    """A multilayer perceptron in the style that ``spec`` asks for.

    It has ``depth`` hidden layers: ReLU in the paper's, and by default SiLU with a linear skip,
    so that it starts near a regression.
    """

    def __init__(self, inputs: int, outputs: int, spec: Spec, depth: int = 2) -> None:
        super().__init__()
        widths = [max(inputs, 1)] + [spec.hidden] * depth
        self.skip = depth > 0 and spec.recipe.skip
        self.layers = nn.ModuleList(nn.Linear(*shape) for shape in pairwise(widths))
        self.last = nn.Linear(widths[-1] + self.skip * widths[0], outputs)
        self.activation = torch.relu_ if spec.recipe.activation == "relu" else nn.functional.silu

    @torch.no_grad()
    def sharpen(self, gain: float) -> None:
        """Scale up the first hidden layer."""
        for parameter in self.layers[:1].parameters():
            parameter.mul_(gain)

    def redraw(self, spread: float | None) -> None:
        """Start from Normal(0, spread) weights. None keeps torch's."""
        _redraw([*self.layers, self.last], spread)

    @contextmanager
    def deepened(self, spread: float | None) -> Iterator[None]:
        """For a while, have a new layer after the first hidden one."""
        first = self.layers[0].get_parameter("weight")
        _redraw([extra := nn.Linear(len(first), len(first))], spread)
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


class Inputs(nn.Module):
    """The part of ``d`` that one network may read."""

    positions: Tensor

    def __init__(self, positions: Sequence[int], spec: Spec) -> None:
        super().__init__()
        self.register_buffer("positions", torch.tensor(positions, dtype=torch.long), False)
        self.width = len(positions)
        self.limit = spec.recipe.input_limit

    def forward(self, d: Tensor) -> Tensor:
        return d.index_select(-1, self.positions).clamp(-self.limit, self.limit)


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
        self.log_variance, self.offset = log_variance, spec.recipe.log_variance_offset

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
        self.raw = nn.Parameter(torch.zeros(shape)) if spec.recipe.learns_noise else None
        self.register_buffer("fixed", torch.full(shape, 0.5**0.5), persistent=False)

    def forward(self) -> Tensor:
        fixed = self.get_buffer("fixed")
        # The factor lets Adam, whose steps are bounded, cross the range in a short fit.
        return fixed if self.raw is None else self.floor + fixed * (2 * self.raw).exp()


def _redraw(layers: Sequence[nn.Module], spread: float | None) -> None:
    if spread is not None:
        for layer in layers:
            nn.init.normal_(layer.get_parameter("weight"), std=spread)


def join(*parts: Tensor) -> Tensor:
    """Concatenate on the last axis, broadcasting the others."""
    if len(parts) == 1:
        return parts[0]
    if len({part.shape[:-1] for part in parts}) > 1:
        shape = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        parts = tuple(part.expand(*shape, -1) for part in parts)
    return torch.cat(parts, dim=-1)
