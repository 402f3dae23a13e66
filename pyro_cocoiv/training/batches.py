"""Minibatches for several model-guide pairs at once, gathered on the device."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.training.elbo import Batch


@dataclass(frozen=True)
class Rows:
    """The rows that each pair trains on, and those that it holds out to decide when to stop.

    With ``weights``, minibatches draw rows in proportion to them.
    """

    training: Sequence[Indices]
    stopping: Sequence[Indices] | None
    weights: Array | None


class Stacked(NamedTuple):
    """One :class:`Batch` for each pair, stacked on a leading axis."""

    d: Tensor
    treatment: Tensor
    outcome: Tensor
    total: int

    def of_pair(self, number: int) -> Batch:
        """One pair's batch."""
        return Batch(self.d[number], self.treatment[number], self.outcome[number], self.total)

    def copy(self) -> "Stacked":
        """The same values, in tensors of their own."""
        return Stacked(self.d.clone(), self.treatment.clone(), self.outcome.clone(), self.total)

    def overwrite(self, other: "Stacked") -> None:
        """Take the values of a batch of the same shape."""
        for target, values in zip(self[:3], other[:3], strict=True):
            target.copy_(values)


class Batches:
    """An endless stream of shuffled minibatches, of equal size for every pair."""

    def __init__(self, data: Sequence[Tensor], rows: Rows, spec: Spec) -> None:
        self.d, self.treatment, self.outcome = data
        self.rows = rows
        self.total = min(map(len, rows.training))
        self.size, settings = min(spec.batch_size, self.total), spec.settings
        self.steps = settings.epoch_steps or math.ceil(self.total / self.size)
        # A correlation over a few leftover rows is noise, so only the paper's epochs keep them.
        self._smallest = 1 if settings.epoch_steps is None else self.size
        self.pending: deque[Tensor] = deque()

    def take(self, rows: Sequence[Indices]) -> Stacked:
        """These rows for each pair, cut to the shortest list."""
        size = min(map(len, rows))
        index = torch.stack([torch.as_tensor(own[:size]) for own in rows])
        return self._gather(index.to(self.d.device))

    def epoch(self) -> Iterator[Stacked]:
        """The next epoch's minibatches."""
        return (self._gather(self._next()) for _ in range(self.steps))

    def _gather(self, index: Tensor) -> Stacked:
        targets = self.treatment.gather(1, index), self.outcome.gather(1, index)
        return Stacked(self.d[index], *targets, self.total)

    def _next(self) -> Tensor:
        if not self.pending:
            orders = [torch.as_tensor(own)[self._order(own)] for own in self.rows.training]
            chunks = torch.stack(orders).to(self.d.device).split(self.size, dim=1)
            self.pending.extend(chunk for chunk in chunks if chunk.shape[1] >= self._smallest)
        return self.pending.popleft()

    def _order(self, rows: Indices) -> Tensor:
        if self.rows.weights is None:
            return torch.randperm(len(rows))[: self.total]
        weights = torch.as_tensor(self.rows.weights[rows])
        return torch.multinomial(weights, self.total, replacement=True)
