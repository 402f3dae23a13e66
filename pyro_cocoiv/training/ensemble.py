"""Train several copies of a model and its guide side by side, in one SVI.

The networks are so small that Python's overhead dominates a step. So each copy's weights are a
row of one matrix, and one traced run under ``vmap`` serves all the copies.
"""

import math
import re
from collections.abc import Callable, Iterable
from functools import partial
from itertools import chain
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor, nn

from pyro_cocoiv.training.elbo import SiteELBO, Terms, stack_terms

# vmap refuses branches on data, running statistics and NumPy, with no error type of its own.
VMAP_REFUSAL = re.compile(r"vmap|functorch|batch(ing rule|ed ?tensor)|have storage", re.IGNORECASE)


class Ensemble(nn.Module):
    """Copies of one program, whose trainable parameters become views of ``weights``.

    ``weights`` has shape (copies, parameters). Gradients are shared in the same way, so they
    reach ``weights.grad`` whether the copies run under ``vmap`` or one by one.
    """

    def __init__(self, programs: Iterable[nn.Module]) -> None:
        super().__init__()
        self.copies = nn.ModuleList(programs)
        positions = {value: k for k, value in enumerate(_trainable(self.copies[0]))}
        self._shapes = [value.shape for value in positions]
        self._sizes = [value.numel() for value in positions]
        # A parameter that several modules hold has a name in each.
        self._positions = {
            name: positions[value]
            for prefix, module in self.copies[0].named_modules(prefix="copies.0")
            for name, value in module.named_parameters(prefix, False, remove_duplicate=False)
            if value.requires_grad
        }
        device = next(chain(self.parameters(), self.buffers())).device
        self.weights = torch.empty(len(self.copies), sum(self._sizes), device=device)
        self._gradient = torch.zeros_like(self.weights)
        for program, *rows in zip(self.copies, self.weights, self._gradient, strict=True):
            for value, view, grad in zip(_trainable(program), *map(self._split, rows), strict=True):
                value.data, value.grad = view.copy_(value.detach()), grad
        self.weights.requires_grad_()

    def forward(self, function: Callable[[Any], Terms]) -> Terms:
        return function(self.copies[0].forward)

    def call_with(self, weights: Tensor, function: Callable[[Any], Terms]) -> Terms:
        """``function(program)``, where the program is the first copy with this row of weights."""
        views = self._split(weights)
        named = {name: views[position] for name, position in self._positions.items()}
        # Left to find tied weights itself, torch would walk every module at every step.
        return torch.func.functional_call(self, named, function, tie_weights=False)

    def differ_only_in_weights(self) -> bool:
        """Whether the copies have equal buffers and frozen parameters."""
        first, *others = (
            [*program.buffers(), *(p for p in program.parameters() if not p.requires_grad)]
            for program in self.copies
        )
        return all(all(map(torch.equal, first, other)) for other in others)

    def reset_gradient(self) -> None:
        """Zero the gradient in place, so that the copies go on sharing it."""
        self.weights.grad = self._gradient.zero_()

    def release(self) -> None:
        """Give each copy's parameters their own memory again."""
        for parameter in self.parameters():
            parameter.data, parameter.grad = parameter.data.clone(), None

    def _split(self, row: Tensor) -> list[Tensor]:
        pieces = row.split_with_sizes(self._sizes) if self._sizes else ()
        return [piece.view(shape) for piece, shape in zip(pieces, self._shapes, strict=True)]


class EnsembleELBO(SiteELBO):
    """Σₖ elbo(model k, guide k) / ``rows``, for a model and a guide that are :class:`Ensemble`.

    Tensor arguments have a leading axis with an entry for each copy, and so has each of the
    :meth:`terms`. The copies run under ``vmap`` if ``vectorize`` is set, or else one by one.
    """

    def __init__(self, elbo: SiteELBO, rows: int, vectorize: bool) -> None:
        super().__init__()
        self.elbo, self.rows, self.vectorize = elbo, rows, vectorize
        self.latest_terms: Terms = {}

    def terms(self, model: Ensemble, guide: Ensemble, *args: Any, **kwargs: Any) -> Terms:
        """Each copy's loss per row, by site."""

        def of_programs(args: Iterable[Any], model: Any, guide: Any) -> Terms:
            with poutine.scale(scale=1 / self.rows):
                return self.elbo.terms(model, guide, *args, **kwargs)

        def of_weights(model_weights: Tensor, guide_weights: Tensor, *args: Any) -> Terms:
            return model.call_with(
                model_weights,
                lambda program: guide.call_with(guide_weights, partial(of_programs, args, program)),
            )

        if self.vectorize:
            axes = (0, 0, *(0 if isinstance(arg, Tensor) else None for arg in args))
            # The copies share their noise. They see different rows, so that costs nothing.
            mapped = torch.vmap(of_weights, axes, randomness="same")
            return mapped(model.weights, guide.weights, *args)
        runs = []
        for k, programs in enumerate(zip(model.copies, guide.copies, strict=True)):
            copy_args = [arg[k] if isinstance(arg, Tensor) else arg for arg in args]
            runs.append(of_programs(copy_args, *(program.forward for program in programs)))
        return stack_terms(runs)

    def loss_and_grads(self, model: Ensemble, guide: Ensemble, *args: Any, **kwargs: Any) -> float:
        """Set both gradients and ``latest_terms``, and return NaN in place of the loss.

        A Python number would make the host wait for the device at every step.
        """
        for name, ensemble in (("model", model), ("guide", guide)):
            pyro.param(name, ensemble.weights)
            ensemble.reset_gradient()
        terms = self.terms(model, guide, *args, **kwargs)
        torch.stack(list(terms.values())).sum().backward()
        self.latest_terms = {name: term.detach() for name, term in terms.items()}
        return math.nan


def can_vectorize(elbo: SiteELBO, model: Ensemble, guide: Ensemble, *args: Any) -> bool:
    """Whether there are several copies, and a trial shows that ``vmap`` can run them as one."""
    alike = model.differ_only_in_weights() and guide.differ_only_in_weights()
    if len(model.copies) == 1 or not alike:
        return False
    try:
        EnsembleELBO(elbo, rows=1, vectorize=True).terms(model, guide, *args)
    except RuntimeError as error:
        if not VMAP_REFUSAL.search(str(error)):
            raise
        return False
    return True


def _trainable(program: nn.Module) -> list[nn.Parameter]:
    return [value for value in program.parameters() if value.requires_grad]
