"""Several copies of one model and guide, trained side by side by a single SVI.

The networks are so small that Python's overhead dominates a step. So each copy's weights are a
row of one matrix, and one traced run under ``vmap`` serves all the copies.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.batches import Stacked
from pyro_cocoiv.training.elbo import Batch, Losses, Objective, values_of
from pyro_cocoiv.training.sites import serve_globals

# vmap refuses branches on data, running statistics and NumPy, with no error type of its own.
VMAP_REFUSAL = re.compile(r"vmap|functorch|batch(ing rule|ed ?tensor)|have storage", re.IGNORECASE)


class Pair(nn.Module):
    """A model and its guide."""

    def __init__(self, model: Model, guide: Guide) -> None:
        super().__init__()
        self.model, self.guide = model, guide
        if type(model) is not Model:
            serve_globals(model, guide)

    @property
    def stock(self) -> bool:
        """Whether neither is a subclass."""
        return type(self.model) is Model and type(self.guide) is Guide

    def forward(self, objective: Objective, batch: Batch) -> Losses:
        return objective(self.model, self.guide, batch)

    def draw(self, d: Tensor) -> tuple[Tensor, Tensor]:
        """One posterior draw of (z, c) for each row."""
        values = values_of(poutine.trace(self.guide.forward).get_trace(d))
        self.model.random_attributes.pin(values)
        return values["z"], values["c"]


class Ensemble:
    """The weights of some pairs as one matrix (pairs, weights), which the pairs view."""

    def __init__(self, pairs: Sequence[Pair]) -> None:
        self.pairs = pairs
        self.weights = self._flattened().requires_grad_()
        self._attach()
        self._shapes = {name: value.shape for name, value in _trainable(pairs[0]).items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self._parameters = [value for pair in pairs for value in _trainable(pair).values()]
        self._aliases = _aliases(pairs[0])
        self.vectorized = False

    def try_vectorizing(self, objective: Objective, batch: Stacked) -> None:
        """Use ``vmap`` if the pairs differ in their weights alone and the model allows it."""
        first, *others = (_fixed(pair) for pair in self.pairs)
        self.vectorized = bool(others) and all(
            torch.equal(*tensors) for fixed in others for tensors in zip(first, fixed, strict=True)
        )
        try:
            if self.vectorized:
                self.losses(objective, batch)
        except RuntimeError as error:
            if not VMAP_REFUSAL.search(str(error)):
                raise
            self.vectorized = False

    @contextmanager
    def pretraining(self) -> Iterator["Ensemble"]:
        """The same pairs in their pretraining form, which may have other weights."""
        with ExitStack() as stack:
            for pair in self.pairs:
                stack.enter_context(pair.guide.pretraining())
            reshaped = Ensemble(self.pairs)
            reshaped.vectorized = self.vectorized
            yield reshaped
        self.weights.detach().copy_(self._flattened())
        self._attach()

    def losses(self, objective: Objective, batch: Stacked) -> Losses:
        """Each pair's loss terms."""
        if not self.vectorized:
            each = [pair(objective, batch.of_pair(k)) for k, pair in enumerate(self.pairs)]
            return {name: torch.stack([terms[name] for terms in each]) for name in each[0]}

        def one(weights: Tensor, d: Tensor, x: Tensor, y: Tensor) -> Losses:
            pieces = zip(self._shapes.items(), weights.split(self._sizes), strict=True)
            named = {name: piece.view(shape) for (name, shape), piece in pieces}
            arguments = objective, Batch(d, x, y, batch.total)
            named |= {alias: named[name] for alias, name in self._aliases.items()}
            # Left to find tied weights itself, torch would walk every module at every step.
            return torch.func.functional_call(self.pairs[0], named, arguments, tie_weights=False)

        # The pairs share their noise. They see different rows, so that costs nothing.
        return torch.vmap(one, randomness="same")(self.weights, *batch[:3])

    def differentiate(self, loss: Tensor) -> None:
        """Set the gradient of ``weights``."""
        if self.vectorized:
            (self.weights.grad,) = torch.autograd.grad(loss, self.weights)
            return
        parts = torch.autograd.grad(loss, self._parameters, materialize_grads=True)
        self.weights.grad = torch.cat([part.flatten() for part in parts]).view_as(self.weights)

    def release(self) -> None:
        """Give each pair its own copy of its weights."""
        for parameter in (p for pair in self.pairs for p in pair.parameters()):
            parameter.data = parameter.data.clone()

    def _flattened(self) -> Tensor:
        rows = [nn.utils.parameters_to_vector(_trainable(pair).values()) for pair in self.pairs]
        return torch.stack(rows).detach()

    def _attach(self) -> None:
        for row, pair in zip(self.weights.detach(), self.pairs, strict=True):
            nn.utils.vector_to_parameters(row, _trainable(pair).values())


def _trainable(pair: Pair) -> dict[str, nn.Parameter]:
    return {name: value for name, value in pair.named_parameters() if value.requires_grad}


def _aliases(pair: Pair) -> dict[str, str]:
    """The other names of weights that several modules share, each with the first name."""
    first = {value: name for name, value in _trainable(pair).items()}
    return {
        name: first[value]
        for prefix, module in pair.named_modules()
        for name, value in module.named_parameters(prefix, recurse=False, remove_duplicate=False)
        if first.get(value, name) != name
    }


def _fixed(pair: Pair) -> list[Tensor]:
    return [*pair.buffers(), *(value for value in pair.parameters() if not value.requires_grad)]
