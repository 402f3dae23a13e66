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


@dataclass(frozen=True)
class Rows:
    """The rows that each pair trains on, and those that it holds out to decide when to stop.

    With ``weights``, minibatches draw rows in proportion to them.
    """

    training: Sequence[Indices]
    stopping: Sequence[Indices] | None
    weights: Array | None


class Batch(NamedTuple):
    """The arguments of a model and its guide: a minibatch that stands for ``total`` rows.

    ``d`` is (rows, features), and the treatment and outcome are (rows,). For an ensemble, each
    has a leading axis of pairs.
    """

    d: Tensor
    treatment: Tensor
    outcome: Tensor
    total: int | None = None


class Batches:
    """An endless stream of shuffled minibatches, of equal size for every pair.

    ``data`` is d (rows, features), and then the treatment and the outcome (pairs, rows).
    """

    def __init__(self, data: Sequence[Tensor], rows: Rows, spec: Spec) -> None:
        self.d, self.treatment, self.outcome = data
        self.rows = rows
        self.total = min(map(len, rows.training))
        self.size, settings = min(spec.batch_size, self.total), spec.settings
        self.steps = settings.epoch_steps or math.ceil(self.total / self.size)
        # A correlation over a few leftover rows is noise, so only the paper's epochs keep them.
        self._smallest = 1 if settings.epoch_steps is None else self.size
        self.pending: deque[Tensor] = deque()

    def take(self, rows: Sequence[Indices]) -> Batch:
        """These rows for each pair, cut to the shortest list."""
        size = min(map(len, rows))
        index = torch.stack([torch.as_tensor(indices[:size]) for indices in rows])
        return self._gather(index.to(self.d.device))

    def epoch(self) -> Iterator[Batch]:
        """The next epoch's minibatches."""
        return (self._gather(self._next()) for _ in range(self.steps))

    def _gather(self, index: Tensor) -> Batch:
        targets = self.treatment.gather(1, index), self.outcome.gather(1, index)
        return Batch(self.d[index], *targets, self.total)

    def _next(self) -> Tensor:
        if not self.pending:
            orders = list(map(self._shuffled, self.rows.training))
            chunks = torch.stack(orders).to(self.d.device).split(self.size, dim=1)
            self.pending.extend(chunk for chunk in chunks if chunk.shape[1] >= self._smallest)
        return self.pending.popleft()

    def _shuffled(self, rows: Indices) -> Tensor:
        if self.rows.weights is None:
            return torch.as_tensor(rows)[torch.randperm(len(rows))[: self.total]]
        weights = torch.as_tensor(self.rows.weights[rows])
        return torch.as_tensor(rows)[torch.multinomial(weights, self.total, replacement=True)]
