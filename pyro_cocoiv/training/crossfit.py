"""Fit the networks: once on every row as the paper does, or once for each fold."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.folds import assign_folds
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.linalg import Array, Indices
from pyro_cocoiv.model import Model
from pyro_cocoiv.spec import Spec
from pyro_cocoiv.training.ensemble import Pair
from pyro_cocoiv.training.isolation import isolated
from pyro_cocoiv.training.loop import Rows, train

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

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.pairs[0].parameters()).device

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
) -> Networks:
    """Build and train a model and guide for each fold."""
    if spec.settings.published:
        fold, rows = np.zeros(study.rows, dtype=np.intp), Rows([np.arange(study.rows)])
    else:
        fold = assign_folds(study.rows, study.clusters, spec.settings.folds, seed)
        rows = _rows_outside(study, fold, spec.settings.folds, seed)
    data = [as_tensor(values, device) for values in (study.d, study.x, study.y)]
    model, guide = classes
    with isolated(seed, device), torch.enable_grad():
        pairs = [Pair(model(spec), guide(spec)).to(device) for _ in rows.training]
        history = train(pairs, data, rows, progress)
    return Networks(spec, pairs, fold, history, seed)


def _rows_outside(study: Study, fold: Indices, folds: int, seed: int) -> Rows:
    if fold.max() + 1 < folds:
        raise InputError(f"folds={folds} is more than the {fold.max() + 1} rows or clusters.")
    rng = np.random.default_rng(seed)
    training, stopping = [], []
    for number in range(folds):
        outside = rng.permutation(np.flatnonzero(fold != number))
        clusters = None if study.clusters is None else study.clusters[outside]
        parts = max(_STOPPING_SHARE, len(outside) // _MAX_STOPPING_ROWS)
        held_out = assign_folds(len(outside), clusters, parts, seed) == 0
        training.append(outside[~held_out])
        stopping.append(outside[held_out])
    return Rows(training, stopping)
