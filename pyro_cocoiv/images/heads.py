"""A prediction that is linear in an image's code."""

import pyro.distributions as dist
import torch
from torch import Tensor, nn

_HIDDEN = 48
_NOISE_FLOOR = 0.03


class CodeHead(nn.Module):
    """Normal(Σₖ codeₖ · aₖ(given) + b(given), σ) for each target, where a and b are networks."""

    def __init__(self, given: int, targets: int, code_dim: int) -> None:
        super().__init__()
        # A constant input stands in when nothing is given.
        first = nn.Linear(given + 1, _HIDDEN)
        self.hidden = nn.Sequential(first, nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
        self.slopes = nn.Linear(_HIDDEN, targets * code_dim)
        self.level = nn.Linear(_HIDDEN + given, targets)
        self.noise = nn.Parameter(torch.zeros(targets))
        with torch.no_grad():
            for layer, gain in ((first, 2.0), (self.slopes, 0.1)):
                for parameter in layer.parameters():
                    parameter.mul_(gain)

    def forward(self, code: Tensor, *given: Tensor) -> dist.Normal:
        """The predictions (draws, rows, targets) from ``code`` (draws, rows, code)."""
        inputs = torch.cat(given, dim=-1)
        hidden = self.hidden(nn.functional.pad(inputs, (0, 1)))
        # Under Adam a factor is a rate: the slopes move slowly, so that b learns first, and σ fast.
        slopes = 0.3 * self.slopes(hidden).unflatten(-1, (len(self.noise), -1))
        loc = (code[..., None, :] * slopes).sum(-1) + self.level(torch.cat([hidden, inputs], -1))
        return dist.Normal(loc, _NOISE_FLOOR + (3 * self.noise).exp())
