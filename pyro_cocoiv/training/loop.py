"""Pretraining, mixture initialisation and SVI, with a schedule and early stopping."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyro
import torch
from torch import Tensor
from tqdm.auto import tqdm

from pyro_cocoiv.errors import TrainingError
from pyro_cocoiv.training.batches import Batches, Rows
from pyro_cocoiv.training.checkpoint import Checkpoint
from pyro_cocoiv.training.choices import Choices
from pyro_cocoiv.training.elbo import AtMeans, Losses, Objective, negative_elbo, reconstruction
from pyro_cocoiv.training.ensemble import Ensemble, Pair
from pyro_cocoiv.training.optimizers import Optimizer
from pyro_cocoiv.training.recording import Recording
from pyro_cocoiv.training.sites import choose_objective
from pyro_cocoiv.training.stepping import GraphedStepper, RecordedStepper, Stepper
from pyro_cocoiv.training.validity import require_no_leak, require_supports

_INITIALISATION_ROWS = 5000


class Training:
    """Trains some pairs in place. Use it inside :func:`isolated`.

    ``data`` is d (rows, features), then the treatment and the outcome (pairs, rows). With rows
    held out for stopping, each pair ends at its best epoch; without, at the one where it stopped.
    """

    def __init__(
        self,
        pairs: Sequence[Pair],
        data: Sequence[Tensor],
        rows: Rows,
        graphed: bool,
        choices: Choices,
    ) -> None:
        spec = pairs[0].model.spec
        self.pairs, self.settings, self.recipe = pairs, spec.settings, spec.recipe
        self.batches = Batches(data, rows, spec)
        self.held_out = None if rows.stopping is None else self.batches.take(rows.stopping)
        example = self.batches.take([own[: self.batches.size] for own in rows.training])
        self.example, self.callback, self.stopped = example.of_pair(0), choices.callback, False
        usual = choose_objective(pairs[0].model, pairs[0].guide, self.example)
        self.objective = choices.objective(usual)
        self._require_valid(pairs[:1])
        self.ensemble = Ensemble(pairs)
        self.ensemble.try_vectorizing(self.objective, example)
        self.weights = self.ensemble.weights.detach()
        self.graphed = graphed
        self.stepper = self._stepper(self.ensemble, self.objective, self.settings.weight_decay)
        self.peak_rate = self.settings.learning_rate
        if choices.optimizer is not None:
            inner = choices.build_optimizer(self.ensemble.weights, self.peak_rate)
            self.stepper.optimizer.inner, self.peak_rate = inner, inner.param_groups[0]["lr"]
        self.kept = self.weights.clone()
        self.best = torch.full_like(self.weights[:, 0], math.inf)
        self.waited = torch.zeros_like(self.best)
        self.records: list[dict[str, list[float]]] = []
        self._scoring: Recording[Tensor] | None = None

    def run(self, progress: bool, checkpoint: Checkpoint | None) -> list[pd.DataFrame]:
        """Train to the end, from any saved state, and return each pair's history."""
        settings, saved = self.settings, checkpoint.restore() if checkpoint else None
        total = settings.pretrain_epochs + settings.epochs
        with tqdm(total=total, desc="Training", unit="epoch", disable=not progress) as bar:
            if saved is None:
                self._pretrain(bar)
            else:
                self._resume(saved)
                bar.update(settings.pretrain_epochs + len(self.records))
            while not self._finished():
                self._epoch()
                if self.callback:
                    terms = pd.DataFrame(self.records[-1]).rename_axis("fold")
                    self.stopped = bool(self.callback(len(self.records), terms))
                if checkpoint:
                    checkpoint.save(self._state, last=self._finished())
                bar.set_postfix(loss=f"{np.nanmean(self.records[-1]['loss']):.3f}", refresh=False)
                bar.update()
        self.stepper.close()
        self.weights.copy_(self.kept)
        self.ensemble.release()
        # A path that starts at zero shows only once it has been trained.
        self._require_valid(self.pairs)
        self._set_training(False)
        return [self._history(number) for number in range(len(self.pairs))]

    def _require_valid(self, pairs: Sequence[Pair]) -> None:
        self._set_training(False)
        for pair in pairs:
            require_supports(pair, self.example)
            if len(pair.model.spec.z_features) < pair.model.spec.features:
                require_no_leak(pair, self.example)
        self._set_training(True)

    def _pretrain(self, bar: tqdm) -> None:
        settings = self.settings
        rate = settings.learning_rate * self.recipe.pretraining_rate
        # These weights get their own store, or SVI would go on finding them under the same name.
        with pyro.get_param_store().scope(), self.ensemble.pretraining() as autoencoders:
            stepper = self._stepper(autoencoders, reconstruction, weight_decay=0.0)
            for _ in range(settings.pretrain_epochs):
                for batch in self.batches.epoch():
                    stepper.step(batch, rate)
                require_finite(stepper.mean_terms(), "pretraining")
                bar.update()
            stepper.close()
            self._initialize_priors()

    def _initialize_priors(self) -> None:
        for pair, rows in zip(self.pairs, self.batches.rows.training, strict=True):
            with torch.no_grad():
                with AtMeans():
                    z, c = pair.draw(self.batches.d[rows[:_INITIALISATION_ROWS]])
                require_finite({"z": z, "c": c}, "pretraining")
                pair.model.initialize(z, c)

    def _epoch(self) -> None:
        epoch, stepper = len(self.records), self.stepper
        for step, batch in enumerate(self.batches.epoch()):
            share = self.recipe.schedule(epoch + step / self.batches.steps, self.settings.epochs)
            stepper.step(batch, share * self.peak_rate)
        terms = stepper.mean_terms()
        score = terms["loss"] = torch.stack(list(terms.values())).sum(0)
        if self.held_out is not None:
            score = terms["held_out"] = self._held_out_score()
        require_finite({**terms, "weights": self.weights}, f"epoch {epoch + 1}")
        # A pair that has run out of patience stays stopped, whatever the others do.
        running = self.waited < self.settings.patience
        improved = running & (score < self.best)
        self.records.append({k: v.where(running, math.nan).tolist() for k, v in terms.items()})
        self.best = torch.where(improved, score, self.best)
        self.waited = torch.where(improved, 0, self.waited + 1)
        keep = running if self.held_out is None else improved
        self.kept[keep] = self.weights[keep]

    def _history(self, number: int) -> pd.DataFrame:
        rows = [{name: values[number] for name, values in terms.items()} for terms in self.records]
        return pd.DataFrame(rows, pd.RangeIndex(1, len(rows) + 1, name="epoch")).dropna()

    def _held_out_score(self) -> Tensor:
        if self._scoring is not None:
            return self._scoring.repeat()
        if not isinstance(self.stepper, RecordedStepper):
            return self._held_out_loss()
        self._scoring = Recording(self._held_out_loss, [self.weights])
        return self._scoring.result

    @torch.no_grad()
    def _held_out_loss(self) -> Tensor:
        """The treatment terms at the posterior means, since those networks make the instruments."""
        assert self.held_out is not None
        self._set_training(False)
        with AtMeans():
            terms = self.ensemble.losses(self.objective, self.held_out)
        self._set_training(True)
        chosen = [term for name, term in terms.items() if name.startswith("treatment_from")]
        if not chosen or not self.settings.prediction_weight:
            chosen = list(terms.values())
        return torch.stack(chosen).sum(0)

    def _finished(self) -> bool:
        out_of_patience = bool((self.waited >= self.settings.patience).all())
        return self.stopped or out_of_patience or len(self.records) == self.settings.epochs

    def _stepper(self, ensemble: Ensemble, objective: Objective, weight_decay: float) -> Stepper:
        optimizer = Optimizer.of(ensemble.weights, weight_decay, self.recipe, self.graphed)
        stock = self.pairs[0].stock and objective in (reconstruction, negative_elbo)
        usual = RecordedStepper if stock and self.weights.is_cpu else Stepper
        return (GraphedStepper if self.graphed else usual)(ensemble, optimizer, objective)

    def _set_training(self, mode: bool) -> None:
        for pair in self.pairs:
            pair.train(mode)

    def _state(self) -> dict[str, Any]:
        return {
            "pairs": [pair.state_dict() for pair in self.pairs],
            "optimizer": self.stepper.optimizer.inner.state_dict(),
            "stopping": [self.kept, self.best, self.waited],
            "records": self.records,
            "pending": [chunk.clone() for chunk in self.batches.pending],
        }

    def _resume(self, state: dict[str, Any]) -> None:
        device = self.weights.device
        for pair, weights in zip(self.pairs, state["pairs"], strict=True):
            pair.load_state_dict(weights)
        self.stepper.optimizer.inner.load_state_dict(state["optimizer"])
        self.kept, self.best, self.waited = (t.to(device) for t in state["stopping"])
        self.records = state["records"]
        self.batches.pending.extend(chunk.to(device) for chunk in state["pending"])


def require_finite(values: Losses, when: str) -> None:
    """Stop with an error that names the values that overflowed."""
    if broken := [name for name, value in values.items() if not value.isfinite().all()]:
        raise TrainingError(
            f"The loss became non-finite in {when} (in {', '.join(broken)}), so there is no "
            "estimate. Lower learning_rate, or set standardize=True if the columns are large."
        )
