"""SVI steps on an ensemble. Nothing in a step makes the host wait for the device."""

import torch
from pyro.infer import SVI

from pyro_cocoiv.training.batches import Batch
from pyro_cocoiv.training.elbo import Terms, stack_terms
from pyro_cocoiv.training.ensemble import Ensemble, EnsembleELBO
from pyro_cocoiv.training.optimizers import EnsembleOptimizer

_STEPS_BEFORE_CAPTURE = 3


class Stepper:
    """Takes SVI steps, and keeps their loss terms on the device until they are asked for."""

    def __init__(
        self, model: Ensemble, guide: Ensemble, optimizer: EnsembleOptimizer, elbo: EnsembleELBO
    ) -> None:
        self.optimizer, self.elbo = optimizer, elbo
        self.svi = SVI(model, guide, optimizer, loss=elbo)
        self._terms: list[Terms] = []

    def step(self, batch: Batch, learning_rate: float) -> None:
        """One step for every copy."""
        self.optimizer.set_learning_rate(learning_rate)
        self._terms.append(self._advance(batch))

    def mean_terms(self) -> Terms:
        """Each term's mean (copies,) over the steps since the last call."""
        steps, self._terms = stack_terms(self._terms), []
        return dict(zip(steps, torch.stack(list(steps.values()), dim=1).mean(0), strict=True))

    def _advance(self, batch: Batch) -> Terms:
        self.svi.step(*batch)
        return self.elbo.latest_terms


class GraphedStepper(Stepper):
    """Captures the step as a CUDA graph for each batch shape, after a few ordinary steps."""

    def __init__(
        self, model: Ensemble, guide: Ensemble, optimizer: EnsembleOptimizer, elbo: EnsembleELBO
    ) -> None:
        super().__init__(model, guide, optimizer, elbo)
        self._stream = torch.cuda.Stream(model.weights.device)
        self._uncaptured_steps = 0
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Batch, Terms]] = {}

    def _advance(self, batch: Batch) -> Terms:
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
            graph, (d, treatment, outcome, total) = torch.cuda.CUDAGraph(), batch
            inputs = Batch(d.clone(), treatment.clone(), outcome.clone(), total)
            with torch.cuda.graph(graph, stream=self._stream):
                outputs = super()._advance(inputs)
            self._graphs[batch.d.shape] = graph, inputs, outputs
        graph, inputs, outputs = self._graphs[batch.d.shape]
        for target, values in zip(inputs[:3], batch[:3], strict=True):
            target.copy_(values)
        graph.replay()
        # The next replay overwrites the outputs.
        return {name: term.clone() for name, term in outputs.items()}
