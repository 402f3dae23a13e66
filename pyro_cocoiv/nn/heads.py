"""The prediction heads and the mutual-information penalty, which the model adds as factors."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyro.distributions as dist
import torch
from torch import Tensor, nn

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.nn.layers import Network, NoiseScale, join
from pyro_cocoiv.nn.spec import Spec

_SCALE_FLOOR = 0.01


class Head(nn.Module):
    """Predicts one column: Bernoulli if it is binary, and Normal otherwise."""

    def __init__(self, inputs: int, target: Column, spec: Spec, depth: int) -> None:
        super().__init__()
        self.network = Network(inputs, 1, spec, depth)
        self.scale = None if target.kind == "binary" else NoiseScale((), spec, _SCALE_FLOOR)
        self._known: dict[tuple[int, ...], tuple[Tensor, object]] | None = None

    def forward(self, *inputs: Tensor) -> dist.TorchDistribution:
        return self.likelihood(self.output(*inputs))

    def output(self, *inputs: Tensor) -> Tensor:
        """The location or logit, of shape (..., rows)."""
        known, key = {} if self._known is None else self._known, tuple(map(id, inputs))
        if key not in known:
            # The inputs are kept too, so that their ids are not reused.
            known[key] = self.network(join(*inputs)).squeeze(-1), inputs
        return known[key][0]

    @contextmanager
    def remembering(self) -> Iterator[None]:
        """Within this block, run the network only once for the very same tensors."""
        self._known = {}
        try:
            yield
        finally:
            self._known = None

    def likelihood(self, output: Tensor) -> dist.TorchDistribution:
        """The distribution that an output stands for."""
        if self.scale is None:
            return dist.Bernoulli(logits=output)
        return dist.Normal(output, self.scale())


class OutcomeHead(nn.Module):
    """f(y | x, c), with one network for each arm of a binary treatment."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.by_arm = spec.schema.treatment.kind == "binary"
        inputs, depth = spec.c_dim + (not self.by_arm), spec.depths.outcome_head
        self.head = Head(inputs, spec.schema.outcome, spec, depth)
        self.treated = Network(inputs, 1, spec, depth) if self.by_arm else None

    def forward(self, treatment: Tensor, c: Tensor) -> dist.TorchDistribution:
        if self.treated is None:
            return self.head(treatment.unsqueeze(-1), c)
        arms = self.head.output(c), self.treated(c).squeeze(-1)
        return self.head.likelihood(arms[0] + treatment * (arms[1] - arms[0]))


def mutual_information(z: Tensor, c: Tensor, form: str) -> Tensor:
    """Σ corr(z_j, c_k)² over the rows of a minibatch, or −½ Σ log(1 − corr²).

    ``z`` and ``c`` have shape (..., rows, width). The result has shape (..., 1), which leaves
    the row plate's axis free.
    """
    z, c = (nn.functional.normalize(t - t.mean(-2, keepdim=True), dim=-2) for t in (z, c))
    squared = (z.mT @ c) ** 2
    terms = squared if form == "squared" else -0.5 * torch.log1p(-squared.clamp(max=1 - 1e-6))
    return terms.sum((-2, -1)).unsqueeze(-1)
