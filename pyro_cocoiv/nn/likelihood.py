"""The distribution of a row of covariates: one suitable likelihood for each column."""

from collections.abc import Callable
from typing import ClassVar

import pyro.distributions as dist
import torch
from pyro.distributions import constraints
from torch import Tensor, nn

from pyro_cocoiv.data.schema import Schema

_NO_SAMPLE_SHAPE = torch.Size()


class Layout(nn.Module):
    """Where each kind of feature lies in ``d``."""

    continuous: Tensor
    binary: Tensor
    gappy: Tensor

    def __init__(self, schema: Schema) -> None:
        super().__init__()
        positions: dict[str, list[int]] = {"continuous": [], "binary": [], "gappy": []}
        self.categorical: list[slice] = []
        for number, column in enumerate(schema.covariates):
            first = int(schema.features([number])[0])
            if column.kind == "categorical":
                self.categorical.append(slice(first, first + column.width))
                continue
            if column.has_gaps:
                positions["gappy"].append(len(positions["continuous"]))
                positions["binary"].append(first + 1)
            positions[column.kind].append(first)
        for name, values in positions.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.long), persistent=False)

    def continuous_part(self, values: Tensor) -> Tensor:
        """The continuous features of ``values``."""
        everything = len(self.continuous) == values.shape[-1]
        return values if everything else values.index_select(-1, self.continuous)


class Covariates(dist.TorchDistribution):
    """Independent columns: ``continuous(loc)``, Bernoulli or one-hot categorical.

    ``output`` (..., features) holds locations and logits in the layout of ``d``. A missing
    continuous value adds only the probability of its being missing.
    """

    arg_constraints: ClassVar[dict] = {}
    support = constraints.real_vector

    def __init__(
        self, layout: Layout, output: Tensor, continuous: Callable[[Tensor], dist.TorchDistribution]
    ) -> None:
        self.layout, self.output, self._family = layout, output, continuous
        self.continuous = continuous(layout.continuous_part(output))
        super().__init__(output.shape[:-1], output.shape[-1:])

    def expand(self, batch_shape: torch.Size, _instance: object = None) -> "Covariates":  # type: ignore[override]
        return Covariates(self.layout, self.output.expand(*batch_shape, -1), self._family)

    def log_prob(self, value: Tensor) -> Tensor:
        layout = self.layout
        densities = self.continuous.log_prob(layout.continuous_part(value))
        total = densities.sum(-1)
        if len(layout.gappy):
            missing = value.index_select(-1, layout.continuous[layout.gappy] + 1)
            total = total - (densities.index_select(-1, layout.gappy) * missing).sum(-1)
        if len(layout.binary):
            logits, flags = (t.index_select(-1, layout.binary) for t in (self.output, value))
            total = total + (flags * logits - nn.functional.softplus(logits)).sum(-1)
        for span in layout.categorical:
            total = total + (value[..., span] * self.output[..., span].log_softmax(-1)).sum(-1)
        return total

    def sample(self, sample_shape: torch.Size = _NO_SAMPLE_SHAPE) -> Tensor:  # type: ignore[override]
        layout = self.layout
        logits = self.output.detach().expand(*sample_shape, *self.output.shape)
        draw = torch.empty_like(logits)
        draw[..., layout.continuous] = self.continuous.sample(sample_shape)
        draw[..., layout.binary] = torch.bernoulli(logits[..., layout.binary].sigmoid())
        gappy = layout.continuous[layout.gappy]
        draw[..., gappy] *= 1 - draw[..., gappy + 1]
        for span in layout.categorical:
            draw[..., span] = dist.OneHotCategorical(logits=logits[..., span]).sample()
        return draw
