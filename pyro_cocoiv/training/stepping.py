"""SVI steps on an ensemble. Nothing in a step makes the host wait for the device."""

from functools import partial
from typing import Any

import pyro
import torch
from pyro.infer import SVI
from torch import Tensor

from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.training.batches import Stacked
from pyro_cocoiv.training.elbo import Losses, Objective
from pyro_cocoiv.training.ensemble import Ensemble
from pyro_cocoiv.training.optimizers import Optimizer
from pyro_cocoiv.training.recording import Recording

_STEPS_BEFORE_CAPTURE = 3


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

    def close(self) -> None:
        """Free what is kept between steps. SVI refers back to this, so it would linger."""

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


class RecordedStepper(Stepper):
    """Records the loss and its gradient for each batch shape, and then repeats the kernels.

    It is for the stock programs. A subclass may keep state in Python, which would be frozen.
    """

    def __init__(self, ensemble: Ensemble, optimizer: Optimizer, objective: Objective) -> None:
        super().__init__(ensemble, optimizer, objective)
        self._recordings: dict[torch.Size, tuple[Recording, Stacked]] = {}

    def close(self) -> None:
        self._recordings.clear()

    def _loss_and_grads(self, model: Model, guide: Guide, batch: Stacked) -> float:
        weights = self.ensemble.weights
        if batch.d.shape in self._recordings:
            recording, inputs = self._recordings[batch.d.shape]
            inputs.overwrite(batch)
            pyro.param("weights", weights)
            self._latest, weights.grad = recording.repeat()
        else:
            inputs = batch.copy()
            step = partial(self._differentiate, model, guide, inputs)
            self._recordings[batch.d.shape] = Recording(step, [weights, *inputs[:3]]), inputs
        return 0.0

    def _differentiate(self, *arguments: Any) -> tuple[Losses, Tensor | None]:
        super()._loss_and_grads(*arguments)
        return self._latest, self.ensemble.weights.grad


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
            graph, inputs = torch.cuda.CUDAGraph(), batch.copy()
            with torch.cuda.graph(graph, stream=self._stream):
                outputs = super()._advance(inputs)
            self._graphs[batch.d.shape] = graph, inputs, outputs
        graph, inputs, outputs = self._graphs[batch.d.shape]
        inputs.overwrite(batch)
        graph.replay()
        return outputs
