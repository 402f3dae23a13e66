"""Pretraining, and then epochs of SVI with a schedule and early stopping."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyro_cocoiv.errors import TrainingError
from pyro_cocoiv.training.batches import Batch, Batches
from pyro_cocoiv.training.checkpoint import Checkpoint
from pyro_cocoiv.training.choices import Choices
from pyro_cocoiv.training.elbo import ReconstructionLoss, SiteELBO, Terms
from pyro_cocoiv.training.ensemble import Ensemble, EnsembleELBO, can_vectorize
from pyro_cocoiv.training.optimizers import EnsembleOptimizer, FusedAdam
from pyro_cocoiv.training.pair import Pair
from pyro_cocoiv.training.sites import AtMeans
from pyro_cocoiv.training.stepping import GraphedStepper, Stepper
from pyro_cocoiv.training.validity import matched_sites, require_valid

_INITIALISATION_ROWS = 5000


class Training:
    """Trains some pairs in place. Use it inside :func:`isolated`.

    With rows held out for stopping, each pair ends at its best epoch; without, at the one where it
    stopped. Raises ``InputError`` if the model or guide is invalid, and ``TrainingError`` if the
    loss overflows.
    """

    def __init__(
        self, pairs: Sequence[Pair], batches: Batches, graphed: bool, choices: Choices
    ) -> None:
        spec, rows = pairs[0].model.spec, batches.rows
        self.pairs, self.settings, self.recipe = pairs, spec.settings, spec.recipe
        self.batches, self.graphed, self.choices = batches, graphed, choices
        self.held_out = None if rows.stopping is None else batches.take(rows.stopping)
        examples = batches.take([indices[: batches.size] for indices in rows.training])
        self.example = Batch(
            examples.d[0], examples.treatment[0], examples.outcome[0], batches.total
        )
        self.elbo = choices.build_elbo(*matched_sites(pairs[0], self.example))
        require_valid(pairs[0], self.example)
        self._stack()
        self.vectorize = can_vectorize(self.elbo, self.model, self.guide, *examples)
        self.best_score = torch.full_like(self.weights[0][:, 0], math.inf)
        self.epochs_waited = torch.zeros_like(self.best_score)
        self.records: list[dict[str, list[float]]] = []

    def run(self, progress: bool, checkpoint: Checkpoint | None) -> list[pd.DataFrame]:
        """Train to the end, from any saved state, and return each pair's terms by epoch."""
        settings, saved = self.settings, checkpoint.restore() if checkpoint else None
        total, stopped = settings.pretrain_epochs + settings.epochs, False
        with tqdm(total=total, desc="Training", unit="epoch", disable=not progress) as bar:
            if saved is None:
                self._pretrain(bar)
            self.stepper = self._stepper(self.elbo, settings.weight_decay)
            self.peak_rate = settings.learning_rate
            if self.choices.optimizer is not None:
                inner = self.choices.build_optimizer(self.stepper.optimizer.weights, self.peak_rate)
                self.stepper.optimizer.inner, self.peak_rate = inner, inner.param_groups[0]["lr"]
            self.kept_weights = [matrix.clone() for matrix in self.weights]
            if saved is not None:
                self._resume(saved)
                bar.update(settings.pretrain_epochs + len(self.records))
            while not (stopped or self._finished()):
                self._epoch()
                if callback := self.choices.callback:
                    terms = pd.DataFrame(self.records[-1]).rename_axis("fold")
                    stopped = bool(callback(len(self.records), terms))
                if checkpoint:
                    checkpoint.save(self._state, last=stopped or self._finished())
                bar.set_postfix(loss=f"{np.nanmean(self.records[-1]['loss']):.3f}", refresh=False)
                bar.update()
        for matrix, kept in zip(self.weights, self.kept_weights, strict=True):
            matrix.copy_(kept)
        self.model.release()
        self.guide.release()
        for pair in self.pairs:
            # A path that starts at zero shows only once it has been trained.
            require_valid(pair.eval(), self.example)
        return [self._history(number) for number in range(len(self.pairs))]

    def _stack(self) -> None:
        """Gather the pairs' parameters, as they are now, into the two ensembles."""
        self.model = Ensemble(pair.model for pair in self.pairs)
        self.guide = Ensemble(pair.guide for pair in self.pairs)
        self.weights = [self.model.weights.detach(), self.guide.weights.detach()]

    def _stepper(self, elbo: SiteELBO, weight_decay: float) -> Stepper:
        weights = [matrix for matrix in (self.model.weights, self.guide.weights) if matrix.numel()]
        adam = FusedAdam(self.recipe.decoupled_decay, weights, weight_decay, self.graphed)
        optimizer = EnsembleOptimizer(adam, weights, self.recipe.max_gradient_norm)
        loss = EnsembleELBO(elbo, self.batches.total, self.vectorize)
        return (GraphedStepper if self.graphed else Stepper)(
            self.model, self.guide, optimizer, loss
        )

    def _pretrain(self, bar: tqdm) -> None:
        """Train an autoencoder, and start the priors from its codes."""
        rate = self.settings.learning_rate * self.recipe.pretraining_rate
        # These weights get their own store, or SVI would go on finding them under the same names.
        with pyro.get_param_store().scope(), ExitStack() as contexts:
            for pair in self.pairs:
                contexts.enter_context(pair.guide.pretraining())
            self._stack()  # A guide may have other parameters while it is pretrained.
            stepper = self._stepper(ReconstructionLoss(), weight_decay=0.0)
            for _ in range(self.settings.pretrain_epochs):
                for batch in self.batches.epoch():
                    stepper.step(batch, rate)
                require_finite(stepper.mean_terms(), "pretraining")
                bar.update()
            for pair, rows in zip(self.pairs, self.batches.rows.training, strict=True):
                with torch.no_grad():
                    z, c = AtMeans()(pair.draw)(self.batches.d[rows[:_INITIALISATION_ROWS]])
                    require_finite({"z": z, "c": c}, "pretraining")
                    pair.model.initialize(z, c)
        self._stack()

    def _epoch(self) -> None:
        epoch = len(self.records)
        for step, batch in enumerate(self.batches.epoch()):
            share = self.recipe.schedule(epoch + step / self.batches.steps, self.settings.epochs)
            self.stepper.step(batch, share * self.peak_rate)
        terms = self.stepper.mean_terms()
        score = terms["loss"] = torch.stack(list(terms.values())).sum(0)
        if self.held_out is not None:
            score = terms["held_out"] = self._held_out_loss(self.held_out)
        require_finite({**terms, "weights": torch.cat(self.weights, dim=1)}, f"epoch {epoch + 1}")
        # A pair that has run out of patience stays stopped, whatever the others do.
        running = self.epochs_waited < self.settings.patience
        improved = running & (score < self.best_score)
        self.records.append({k: v.where(running, math.nan).tolist() for k, v in terms.items()})
        self.best_score = torch.where(improved, score, self.best_score)
        self.epochs_waited = torch.where(improved, 0, self.epochs_waited + 1)
        keep = running if self.held_out is None else improved
        for matrix, kept in zip(self.weights, self.kept_weights, strict=True):
            kept[keep] = matrix[keep]

    @torch.no_grad()
    def _held_out_loss(self, batch: Batch) -> Tensor:
        """The treatment terms at the posterior means, since those networks make the instruments."""
        with AtMeans():
            terms = self.stepper.elbo.terms(self.model.eval(), self.guide.eval(), *batch)
        self.model.train()
        self.guide.train()
        chosen = [term for name, term in terms.items() if name.startswith("treatment_from")]
        if not chosen or not self.settings.prediction_weight:
            chosen = list(terms.values())
        return torch.stack(chosen).sum(0)

    def _finished(self) -> bool:
        out_of_patience = bool((self.epochs_waited >= self.settings.patience).all())
        return out_of_patience or len(self.records) == self.settings.epochs

    def _history(self, number: int) -> pd.DataFrame:
        rows = [{name: values[number] for name, values in terms.items()} for terms in self.records]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="epoch")).dropna()

    def _state(self) -> dict[str, Any]:
        return {
            "pairs": [pair.state_dict() for pair in self.pairs],
            "optimizer": self.stepper.optimizer.inner.state_dict(),
            "stopping": [self.best_score, self.epochs_waited, *self.kept_weights],
            "records": self.records,
            "pending": [chunk.clone() for chunk in self.batches.pending],
        }

    def _resume(self, state: dict[str, Any]) -> None:
        device = self.best_score.device
        for pair, weights in zip(self.pairs, state["pairs"], strict=True):
            pair.load_state_dict(weights)
        self.stepper.optimizer.inner.load_state_dict(state["optimizer"])
        stopping = [tensor.to(device) for tensor in state["stopping"]]
        self.best_score, self.epochs_waited, *self.kept_weights = stopping
        self.records = state["records"]
        self.batches.pending.extend(chunk.to(device) for chunk in state["pending"])


def require_finite(values: Terms, when: str) -> None:
    """Raise a ``TrainingError`` that names the values that overflowed, if any did."""
    if broken := [name for name, value in values.items() if not value.isfinite().all()]:
        raise TrainingError(
            f"The loss became non-finite in {when} (in {', '.join(broken)}), so there is no "
            "estimate. Lower learning_rate, or set standardize=True if the columns are large."
        )
