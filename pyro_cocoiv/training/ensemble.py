"""Several copies of one model and guide, trained side by side by a single SVI.

The networks are so small that Python's overhead dominates a step. So each copy's weights are a
row of one matrix, and one traced run under ``vmap`` serves all the copies.
"""

from collections.abc import Sequence
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer import SVI
from pyro.optim import PyroOptim
from torch import Tensor, nn

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.batches import Stacked
from pyro_cocoiv.training.elbo import Batch, Objective, Terms, values_of

_MAX_GRADIENT_NORM = 10.0


class Pair(nn.Module):
    """A model and its guide."""

    def __init__(self, model: Model, guide: Guide) -> None:
        super().__init__()
        self.model, self.guide = model, guide

    def forward(self, objective: Objective, batch: Batch) -> Terms:
        return objective(self.model, self.guide, batch)

    def draw(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """One posterior draw of (z, c) for each row."""
        values = values_of(poutine.trace(self.guide.forward).get_trace(d))
        return values["z"], values["c"]


class Ensemble:
    """The weights of some pairs as one matrix (pairs, weights), which the pairs view."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        flat = [nn.utils.parameters_to_vector(_trainable(pair).values()) for pair in pairs]
        self.weights = torch.stack(flat).detach().requires_grad_()
        for row, pair in zip(self.weights.detach(), pairs, strict=True):
            nn.utils.vector_to_parameters(row, _trainable(pair).values())
        self._shapes = {name: value.shape for name, value in _trainable(pairs[0]).items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self.vectorized = False

    def try_vectorizing(self, objective: Objective, batch: Stacked) -> None:
        """Use ``vmap`` if the pairs differ in their weights alone and the model allows it."""
        first, *others = (_fixed(pair) for pair in self.pairs)
        self.vectorized = bool(others) and all(
            torch.equal(*tensors) for fixed in others for tensors in zip(first, fixed, strict=True)
        )
        try:
            if self.vectorized:
                self.terms(objective, batch)
        except RuntimeError:
            # vmap refuses branches on data and running statistics. The loop takes anything.
            self.vectorized = False

    def terms(self, objective: Objective, batch: Stacked) -> Terms:
        """Each pair's loss terms."""

        def one(pair: Pair, weights: Tensor, d: Tensor, x: Tensor, y: Tensor) -> Terms:
            pieces = zip(self._shapes.items(), weights.split(self._sizes), strict=True)
            named = {name: piece.view(shape) for (name, shape), piece in pieces}
            return torch.func.functional_call(pair, named, (objective, Batch(d, x, y, batch.total)))

        if self.vectorized:
            # The pairs share their noise. They see different rows, so that costs nothing.
            mapped = torch.vmap(one, (None, 0, 0, 0, 0), randomness="same")
            return mapped(self.pairs[0], self.weights, *batch[:3])
        each = [one(*parts) for parts in zip(self.pairs, self.weights, *batch[:3], strict=True)]
        return {name: torch.stack([terms[name] for terms in each]) for name in each[0]}

    def release(self) -> None:
        """Give each pair its own copy of its weights."""
        for parameter in (p for pair in self.pairs for p in pair.parameters()):
            parameter.data = parameter.data.clone()


def _trainable(pair: Pair) -> dict[str, nn.Parameter]:
    return {name: value for name, value in pair.named_parameters() if value.requires_grad}


def _fixed(pair: Pair) -> list[Tensor]:
    return [*pair.buffers(), *(value for value in pair.parameters() if not value.requires_grad)]


class Optimizer(PyroOptim):
    """One fused Adam for an ensemble. Pyro's own makes an optimiser for every tensor."""

    def __init__(self, weights: Tensor, weight_decay: float, published: bool) -> None:
        kind = torch.optim.Adam if published else torch.optim.AdamW
        self.inner = kind([weights], weight_decay=weight_decay, fused=True)
        self.clip = not published

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for weights in params if self.clip else ():
            # Row by row, so that one fold's gradient never changes another's step.
            norms = weights.grad.norm(dim=1, keepdim=True)
            weights.grad.mul_((_MAX_GRADIENT_NORM / norms).clamp(max=1.0))
        self.inner.step()


class Stepper:
    """Takes SVI steps on an ensemble, and adds up the terms that it has seen."""

    def __init__(self, ensemble: Ensemble, optimizer: Optimizer, objective: Objective) -> None:
        self.ensemble, self.optimizer, self.objective = ensemble, optimizer, objective
        pair = ensemble.pairs[0]
        self.svi = SVI(pair.model, pair.guide, optimizer, self._loss, self._loss_and_grads)
        self._seen: list[Terms] = []

    def step(self, batch: Stacked, learning_rate: float) -> None:
        """One step for every pair."""
        self.optimizer.inner.param_groups[0]["lr"] = learning_rate
        self.svi.step(batch)

    def mean_terms(self) -> Terms:
        """Each pair's mean terms since the last call."""
        seen, self._seen = self._seen, []
        return {name: torch.stack([terms[name] for terms in seen]).mean(0) for name in seen[0]}

    def _loss(self, model: Model, guide: Guide, batch: Stacked) -> Tensor:
        # SVI optimises the parameters that it sees declared during a step.
        pyro.param("weights", self.ensemble.weights)
        terms = self.ensemble.terms(self.objective, batch)
        self._seen.append({name: term.detach() for name, term in terms.items()})
        return torch.stack(list(terms.values())).sum()

    def _loss_and_grads(self, model: Model, guide: Guide, batch: Stacked) -> float:
        self._loss(model, guide, batch).backward()
        # Reading the loss would make the host wait for the device; it is read once an epoch.
        return 0.0
