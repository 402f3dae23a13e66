"""SVI steps on an ensemble. Nothing in a step makes the host wait for the device."""

from typing import Any

import pyro
import torch
from pyro.infer import SVI
from pyro.optim import PyroOptim
from torch import Tensor

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.recipes import Recipe
from pyro_cocoiv.training.batches import Stacked
from pyro_cocoiv.training.elbo import Losses, Objective
from pyro_cocoiv.training.ensemble import Ensemble

_STEPS_BEFORE_CAPTURE = 3


class Optimizer(PyroOptim):
    """One optimiser for an ensemble. Pyro's own makes one for every tensor."""

    def __init__(self, inner: torch.optim.Optimizer, max_norm: float | None) -> None:
        self.inner, self.max_norm = inner, max_norm

    @classmethod
    def of(cls, weights: Tensor, weight_decay: float, recipe: Recipe, graphed: bool) -> "Optimizer":
        """The recipe's own."""
        # A captured step reads its learning rate from the device.
        rate = weights.new_zeros(()) if graphed else 0.0
        inner = recipe.optimizer(
            [weights], rate, weight_decay=weight_decay, fused=True, capturable=graphed
        )
        return cls(inner, recipe.max_gradient_norm)

    def set_learning_rate(self, rate: float) -> None:
        """Use this rate from the next step on."""
        (group,) = self.inner.param_groups
        if isinstance(group["lr"], Tensor):
            group["lr"] = group["lr"].to(group["params"][0].device).fill_(rate)
        else:
            group["lr"] = rate

    def __call__(self, params: Any, *args: Any, **kwargs: Any) -> None:
        for weights in params if self.max_norm else ():
            # Row by row, so that one fold's gradient never changes another's step.
            norms = weights.grad.norm(dim=1, keepdim=True)
            weights.grad.mul_((self.max_norm / norms).clamp(max=1.0))
        self.inner.step()
        # Cheaper than the zeros that SVI would otherwise fill it with.
        self.inner.zero_grad()


class Stepper:
    """Takes SVI steps, and adds up the terms that it has seen."""

    def __init__(self, ensemble: Ensemble, optimizer: Optimizer, objective: Objective) -> None:
        self.ensemble, self.optimizer, self.objective = ensemble, optimizer, objective
        pair = ensemble.pairs[0]
        self.svi = SVI(pair.model, pair.guide, optimizer, self._loss, self._loss_and_grads)
        self._latest: Losses = {}
        self._seen: list[Tensor] = []

    def step(self, batch: Stacked, learning_rate: float) -> None:
        """One step for every pair."""
        self.optimizer.set_learning_rate(learning_rate)
        self._seen.append(torch.stack(list(self._advance(batch).values())))

    def mean_terms(self) -> Losses:
        """Each pair's mean terms since the last call."""
        seen, self._seen = self._seen, []
        return dict(zip(self._latest, torch.stack(seen).mean(0), strict=True))

    def _advance(self, batch: Stacked) -> Losses:
        self.svi.step(batch)
        return self._latest

    def _loss(self, model: Model, guide: Guide, batch: Stacked) -> Tensor:
        # SVI optimises the parameters that it sees declared during a step.
        pyro.param("weights", self.ensemble.weights)
        terms = self.ensemble.losses(self.objective, batch)
        self._latest = {name: term.detach() for name, term in terms.items()}
        return torch.stack(list(terms.values())).sum()

    def _loss_and_grads(self, model: Model, guide: Guide, batch: Stacked) -> float:
        self.ensemble.differentiate(self._loss(model, guide, batch))
        # Reading the loss would make the host wait for the device; it is read once an epoch.
        return 0.0


class GraphedStepper(Stepper):
    """Captures the step as a CUDA graph for each batch shape, after a few ordinary steps."""

    def __init__(self, ensemble: Ensemble, optimizer: Optimizer, objective: Objective) -> None:
        super().__init__(ensemble, optimizer, objective)
        self._stream = torch.cuda.Stream(ensemble.weights.device)
        self._uncaptured_steps = 0
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Stacked, Losses]] = {}

    def _advance(self, batch: Stacked) -> Losses:
        if self._uncaptured_steps < _STEPS_BEFORE_CAPTURE:
            # Libraries set themselves up on first use, which must be on a side stream.
            self._uncaptured_steps += 1
            main = torch.cuda.current_stream(batch.d.device)
            self._stream.wait_stream(main)
            with torch.cuda.stream(self._stream):
                terms = super()._advance(batch)
            main.wait_stream(self._stream)
            return terms
        if batch.d.shape not in self._graphs:
            graph = torch.cuda.CUDAGraph()
            inputs = Stacked(
                batch.d.clone(), batch.treatment.clone(), batch.outcome.clone(), batch.total
            )
            with torch.cuda.graph(graph, stream=self._stream):
                outputs = super()._advance(inputs)
            self._graphs[batch.d.shape] = graph, inputs, outputs
        graph, inputs, outputs = self._graphs[batch.d.shape]
        for target, values in zip(inputs[:3], batch[:3], strict=True):
            target.copy_(values)
        graph.replay()
        return outputs
