"""Fit the networks: once on every row as the paper does, or once for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.linalg import Array, Indices
from pyro_cocoiv.model import Model
from pyro_cocoiv.sample import Sample
from pyro_cocoiv.spec import Spec
from pyro_cocoiv.storage.files import FilePath
from pyro_cocoiv.training.batches import Rows
from pyro_cocoiv.training.checkpoint import Checkpoint
from pyro_cocoiv.training.ensemble import Pair
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.loop import Training

_STOPPING_SHARE = 8
_MAX_STOPPING_ROWS = 2000


@dataclass(frozen=True)
class Networks:
    """Trained models and guides.

    Attributes
    ----------
    fold
        For each row of the study, the pair that serves it. Under cross-fitting that pair
        neither trained on the row nor used it to decide when to stop.
    """

    spec: Spec
    pairs: Sequence[Pair]
    fold: Indices
    history: pd.DataFrame
    seed: int
    trained_on: str

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.pairs[0].parameters()).device

    def training_rows(self, number: int) -> Indices:
        """The rows of the study that one pair was allowed to see."""
        return _seen_by(self.fold, number, len(self.pairs))

    def tensor(self, values: Array) -> Tensor:
        """An array as the networks take it."""
        return as_tensor(values, self.device)


def as_tensor(values: Array, device: torch.device) -> Tensor:
    """A copy in torch's default precision. Standardising has already been done in float64."""
    return torch.tensor(values, dtype=torch.get_default_dtype(), device=device)


def fit_networks(
    study: Study,
    spec: Spec,
    classes: tuple[type[Model], type[Guide]],
    seed: int,
    device: torch.device,
    progress: bool,
    checkpoint: FilePath | None = None,
) -> Networks:
    """Build and train a model and guide for each fold."""
    if spec.settings.published:
        fold, rows = (
            np.zeros(study.rows, dtype=np.intp),
            Rows([np.arange(study.rows)], None, study.sample.weights),
        )
    else:
        fold = study.sample.folds(spec.settings.folds, seed)
        rows = _rows_outside(study, fold, spec.settings.folds, seed)
    data = [as_tensor(v, device) for v in (study.d, *_targets(study, fold, len(rows.training)))]
    model, guide = classes
    sample, names = study.sample, [cls.qualified_name() for cls in classes]
    identity = study.d, study.x, study.y, fold, sample.weights, sample.absorbed, spec, names, seed
    saved = None if checkpoint is None else Checkpoint(checkpoint, identity, device)
    with isolated(seed, device), torch.enable_grad():
        pairs = [Pair(model(spec), guide(spec)).to(device) for _ in rows.training]
        history = Training(pairs, data, rows).run(progress, saved)
    return Networks(spec, pairs, fold, history, seed, device.type)


def _seen_by(fold: Indices, number: int, pairs: int) -> Indices:
    return np.flatnonzero(fold != number) if pairs > 1 else np.arange(len(fold))


def _rows_outside(study: Study, fold: Indices, folds: int, seed: int) -> Rows:
    if fold.max() + 1 < folds:
        raise InputError(f"folds={folds} is more than the {fold.max() + 1} rows or clusters.")
    rng = np.random.default_rng(seed)
    training, stopping = [], []
    for number in range(folds):
        outside = rng.permutation(np.flatnonzero(fold != number))
        parts = max(_STOPPING_SHARE, len(outside) // _MAX_STOPPING_ROWS)
        held_out = study.sample.subset(outside).folds(parts, seed) == 0
        training.append(outside[~held_out])
        stopping.append(_by_weight(outside[held_out], study.sample.weights, rng))
    return Rows(training, stopping, study.sample.weights)


def _by_weight(rows: Indices, weights: Array | None, rng: np.random.Generator) -> Indices:
    if weights is None:
        return rows
    return rng.choice(rows, len(rows), p=weights[rows] / weights[rows].sum())


def _targets(study: Study, fold: Indices, pairs: int) -> list[Array]:
    """The treatment and outcome (pairs, rows), net of effects absorbed without the pair's fold."""
    targets = []
    for column, values in ((study.schema.treatment, study.x), (study.schema.outcome, study.y)):
        copies = np.tile(values, (pairs, 1))
        for number in range(pairs) if study.sample.absorbed is not None else ():
            seen = _seen_by(fold, number, pairs)
            copies[number, seen] -= fixed_effects(column, values[seen], study.sample.subset(seen))
        targets.append(copies)
    return targets


def fixed_effects(column: Column, values: Array, sample: Sample) -> Array:
    """What the networks are spared predicting. A binary column has to stay binary."""
    if sample.absorbed is None or column.kind == "binary":
        return np.zeros(len(values))
    return values - sample.mean(values) - sample.demeaned(values)
