"""Pretraining, mixture initialisation and SVI, with a schedule and early stopping."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd
import torch
from pyro import poutine
from torch import Tensor
from tqdm.auto import tqdm

from pyro_cocoiv.errors import TrainingError
from pyro_cocoiv.linalg import Indices
from pyro_cocoiv.settings import Settings
from pyro_cocoiv.training.elbo import AtMeans, Batch, Objective, Terms, reconstruction
from pyro_cocoiv.training.ensemble import Ensemble, Optimizer, Pair, Stepper
from pyro_cocoiv.training.sites import choose_objective

_WARM_UP = 0.15
_INITIALISATION_ROWS = 5000


@dataclass(frozen=True)
class Rows:
    """The rows that each pair trains on, and those that it holds out to decide when to stop."""

    training: Sequence[Indices]
    stopping: Sequence[Indices] | None = None


def train(
    pairs: Sequence[Pair], data: Sequence[Tensor], rows: Rows, progress: bool
) -> pd.DataFrame:
    """Train the pairs in place on (d, treatment, outcome), and return the history.

    Call it inside :func:`isolated`. With held-out rows, each pair ends at its best epoch.
    """
    settings = pairs[0].model.spec.settings
    batches = _Batches(data, rows.training, settings)
    example = batches.take([own[: batches.size] for own in rows.training])
    objective = choose_objective(
        pairs[0].model, pairs[0].guide, Batch(*(t[0] for t in example[:3]))
    )
    ensemble = Ensemble(pairs)
    ensemble.try_vectorizing(objective, example)
    epochs = settings.pretrain_epochs + settings.epochs
    with tqdm(total=epochs, desc="Training", unit="epoch", disable=not progress) as bar:
        _pretrain(ensemble, batches, settings, bar)
        for pair, own in zip(pairs, rows.training, strict=True):
            _initialize(pair, data[0][own[:_INITIALISATION_ROWS]])
        held_out = None if rows.stopping is None else batches.take(rows.stopping)
        history = _optimize(ensemble, objective, batches, held_out, bar)
    ensemble.release()
    for pair in pairs:
        pair.eval()
    return history


def learning_rate(settings: Settings, epoch: float) -> float:
    """The paper's steps of 0.9 every ten epochs, or one cycle: a ramp up and a cosine down."""
    if settings.published:
        return settings.learning_rate * 0.9 ** (epoch // 10)
    done = epoch / settings.epochs
    if done < _WARM_UP:
        return settings.learning_rate * (0.1 + 0.9 * done / _WARM_UP)
    return settings.learning_rate * (1 + math.cos(math.pi * (done - _WARM_UP) / (1 - _WARM_UP))) / 2


class _Batches:
    """Shuffled minibatches of equal size for every pair, stacked on a leading axis."""

    def __init__(self, data: Sequence[Tensor], rows: Sequence[Indices], settings: Settings) -> None:
        self.data = data
        self.rows = [torch.as_tensor(own, device=data[0].device) for own in rows]
        self.total = min(map(len, rows))
        self.size = min(settings.batch_size, self.total)
        self.steps = settings.epoch_steps or math.ceil(self.total / self.size)
        # A correlation over a few leftover rows is noise, so only the paper's epochs keep them.
        self._smallest = 1 if settings.epoch_steps is None else self.size
        self._stream = self._shuffled()

    def take(self, rows: Sequence[Indices]) -> Batch:
        size = min(map(len, rows))
        index = torch.stack([torch.as_tensor(own[:size]) for own in rows])
        return self._gather(index.to(self.data[0].device))

    def epoch(self) -> Iterator[Batch]:
        return (self._gather(next(self._stream)) for _ in range(self.steps))

    def _gather(self, index: Tensor) -> Batch:
        d, treatment, outcome = (values[index] for values in self.data)
        return Batch(d, treatment, outcome, self.total)

    def _shuffled(self) -> Iterator[Tensor]:
        while True:
            orders = [own[torch.randperm(len(own))[: self.total]] for own in self.rows]
            chunks = torch.stack(orders).split(self.size, dim=1)
            yield from (chunk for chunk in chunks if chunk.shape[1] >= self._smallest)


def _pretrain(ensemble: Ensemble, batches: _Batches, settings: Settings, bar: tqdm) -> None:
    stepper = Stepper(
        ensemble, Optimizer(ensemble.weights, 0.0, settings.published), reconstruction
    )
    rate = 2 * settings.learning_rate if settings.published else settings.learning_rate / 4
    for _ in range(settings.pretrain_epochs):
        for batch in batches.epoch():
            stepper.step(batch, rate)
        _require_finite(stepper.mean_terms(), "pretraining")
        bar.update()


@torch.no_grad()
def _initialize(pair: Pair, d: Tensor) -> None:
    with AtMeans():
        sites = poutine.trace(pair.guide.forward).get_trace(d).nodes
    codes = {name: sites[name]["value"] for name in ("z", "c")}
    _require_finite(codes, "pretraining")
    pair.model.initialize(**codes)


def _optimize(
    ensemble: Ensemble, objective: Objective, batches: _Batches, held_out: Batch | None, bar: tqdm
) -> pd.DataFrame:
    settings = ensemble.pairs[0].model.spec.settings
    optimizer = Optimizer(ensemble.weights, settings.weight_decay, settings.published)
    stepper = Stepper(ensemble, optimizer, objective)
    weights = ensemble.weights.detach()
    best_weights, best = weights.clone(), torch.full_like(weights[:, 0], math.inf)
    waited = torch.zeros_like(best)
    records = []
    for epoch in range(settings.epochs):
        for step, batch in enumerate(batches.epoch()):
            stepper.step(batch, learning_rate(settings, epoch + step / batches.steps))
        terms = stepper.mean_terms()
        score = terms["loss"] = torch.stack(list(terms.values())).sum(0)
        if held_out is not None:
            score = terms["held_out"] = _held_out_loss(ensemble, objective, held_out)
        _require_finite({**terms, "weights": weights}, f"epoch {epoch + 1}")
        records.append(pd.DataFrame({name: values.tolist() for name, values in terms.items()}))
        # A pair that has run out of patience stays stopped, whatever the others do.
        improved = (score < best) & (waited < settings.patience)
        best, waited = torch.where(improved, score, best), torch.where(improved, 0, waited + 1)
        best_weights[improved] = weights[improved]
        bar.update()
        bar.set_postfix(loss=f"{terms['loss'].mean():.3f}", refresh=False)
        if (waited >= settings.patience).all():
            break
    if held_out is not None:
        weights.copy_(best_weights)
    history = pd.concat(records, keys=range(1, len(records) + 1), names=["epoch", "fold"])
    return history.swaplevel().sort_index()


@torch.no_grad()
def _held_out_loss(ensemble: Ensemble, objective: Objective, batch: Batch) -> Tensor:
    """The treatment terms at the posterior means, since those networks make the instruments."""
    for pair in ensemble.pairs:
        pair.eval()
    with AtMeans():
        terms = ensemble.terms(objective, batch)
    for pair in ensemble.pairs:
        pair.train()
    chosen = [term for name, term in terms.items() if name.startswith("treatment_from")]
    if not chosen or not ensemble.pairs[0].model.spec.settings.prediction_weight:
        chosen = list(terms.values())
    return torch.stack(chosen).sum(0)


def _require_finite(values: Terms, when: str) -> None:
    if broken := [name for name, value in values.items() if not value.isfinite().all()]:
        raise TrainingError(
            f"The loss became non-finite in {when} (in {', '.join(broken)}), so there is no "
            "estimate. Lower learning_rate, or set standardize=True if the columns are large."
        )
