"""The distribution of a row of covariates: one suitable likelihood for each column."""

from collections.abc import Callable
from typing import ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn

from pyro_cocoiv.data.schema import Schema

Likelihood = Callable[[Tensor], dist.TorchDistribution]

_NO_SAMPLE_SHAPE = torch.Size()


def poisson(log_mean: Tensor) -> dist.TorchDistribution:
    """The usual likelihood of a count."""
    return dist.Poisson(log_mean.exp())


class Layout(nn.Module):
    """Where each kind of feature lies in ``d``."""

    continuous: Tensor
    binary: Tensor
    gappy: Tensor
    counts: Tensor
    count_gaps: Tensor
    count_units: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        positions: dict[str, list[int]] = {
            "continuous": [],
            "binary": [],
            "gappy": [],
            "counts": [],
            "count_gaps": [],
        }
        units = []
        self.categorical: list[slice] = []
        for number, column in enumerate(schema.covariates):
            first = int(schema.features([number])[0])
            if column.kind == "categorical":
                self.categorical.append(slice(first, first + column.width))
                continue
            if column.kind == "image":
                positions["continuous"] += range(first, first + column.width)
                continue
            if column.counted:
                positions["counts"].append(first)
                positions["count_gaps"].append(first + 1 if column.has_gaps else -1)
                positions["binary"] += [first + 1] * column.has_gaps
                units.append((column.center, column.scale))
                continue
            if column.has_gaps:
                positions["gappy"].append(len(positions["continuous"]))
                positions["binary"].append(first + 1)
            positions[column.kind].append(first)
        for name, values in positions.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

        self.register_buffer("count_units", torch.tensor(units).reshape(-1, 2).T, persistent=False)

    def recorded_counts(self, values: Tensor) -> Tensor:
        """Whether each count is there, as 1 or 0."""
        return 1 - values[..., self.count_gaps] * (self.count_gaps >= 0)

    def continuous_part(self, values: Tensor) -> Tensor:
        """The continuous features of ``values``."""
        everything = len(self.continuous) == values.shape[-1]
        return values if everything else values.index_select(-1, self.continuous)


class Covariates(dist.TorchDistribution):
    """Independent columns: ``continuous(loc)``, ``count(log mean)``, Bernoulli or categorical.

    ``output`` (..., features) holds locations and logits in the layout of ``d``. A missing
    continuous value adds only the probability of its being missing.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.real_vector

    def __init__(
        self, layout: Layout, output: Tensor, continuous: Likelihood, count: Likelihood = poisson
    ) -> None:
        self.layout, self.output, self._families = layout, output, (continuous, count)
        self.continuous = continuous(layout.continuous_part(output))
        if len(layout.counts):
            typical = layout.count_units[0].clamp(min=1e-3).log()
            self.count = count(typical + output[..., layout.counts].clamp(-10, 10))
        super().__init__(output.shape[:-1], output.shape[-1:])

    def expand(self, batch_shape: torch.Size) -> "Covariates":  # type: ignore[override]
        return Covariates(self.layout, self.output.expand(*batch_shape, -1), *self._families)

    def log_prob(self, value: Tensor) -> Tensor:
        layout = self.layout
        densities = self.continuous.log_prob(layout.continuous_part(value))
        total = densities.sum(-1)
        if len(layout.gappy):
            missing = value.index_select(-1, layout.continuous[layout.gappy] + 1)
            total = total - (densities.index_select(-1, layout.gappy) * missing).sum(-1)
        if len(layout.counts):
            center, scale = layout.count_units
            counts = (value[..., layout.counts] * scale + center).round()
            total = total + (self.count.log_prob(counts) * layout.recorded_counts(value)).sum(-1)
        if len(layout.binary):
            logits, flags = (t.index_select(-1, layout.binary) for t in (self.output, value))
            total = total + (flags * logits - nn.functional.softplus(logits)).sum(-1)
        for span in layout.categorical:
            total = total + (value[..., span] * self.output[..., span].log_softmax(-1)).sum(-1)
        return total

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        layout = self.layout
        logits = self.output.detach().expand(*sample_shape, *self.output.shape)
        draw = torch.zeros_like(logits)
        draw[..., layout.continuous] = self.continuous.sample(sample_shape)
        draw[..., layout.binary] = torch.bernoulli(logits[..., layout.binary].sigmoid())
        gappy = layout.continuous[layout.gappy]
        draw[..., gappy] *= 1 - draw[..., gappy + 1]
        if len(layout.counts):
            center, scale = layout.count_units
            counts = (self.count.sample(sample_shape) - center) / scale
            draw[..., layout.counts] = counts * layout.recorded_counts(draw)
        for span in layout.categorical:
            draw[..., span] = dist.OneHotCategorical(logits=logits[..., span]).sample()
        return draw
