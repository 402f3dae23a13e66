"""Fit the networks: once on every row as the paper does, or once for each fold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pyro_cocoiv.data.columns import Column
from pyro_cocoiv.data.limits import MAX_LEVELS
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.guide import Guide
from pyro_cocoiv.model import Model
from pyro_cocoiv.nn.layers import GaussianNetwork, Network
from pyro_cocoiv.nn.mixture import GaussianMixture
from pyro_cocoiv.nn.recipes import Recipe
from pyro_cocoiv.nn.spec import Spec
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.support.writing import FilePath
from pyro_cocoiv.training.batches import Batches, Rows
from pyro_cocoiv.training.checkpoint import Checkpoint
from pyro_cocoiv.training.choices import Choices
from pyro_cocoiv.training.isolation import default_dtype, isolated
from pyro_cocoiv.training.loop import Training
from pyro_cocoiv.training.pair import Pair

_MAX_STOPPING_ROWS = 2000
_STORY = (
    *("forward", "sample_globals", "component_dist", "c_dist", "z_dist", "d_dist"),
    *("covariates", "continuous_dist", "count_dist"),
)
_PARTS = {"mixture": GaussianMixture, "z_prior": GaussianNetwork, "decoder": Network}

UNLEARNABLE = (
    "too few rows or clusters to learn from (with time=, runs of periods are the clusters), or an "
    f"instrument with over {MAX_LEVELS} levels"
)


@dataclass(frozen=True)
class Networks:
    """Trained models and guides. There are none if the table was too small to learn from.

    Attributes
    ----------
    fold
        For each row of the study, the pair that serves it. Under cross-fitting that pair
        neither trained on the row nor used it to decide when to stop. Empty without the rows.
    model
        The user's class, which also names the model of whole tables.
    options
        As code, the user's choices about the run that nothing else here records.
    """

    spec: Spec
    pairs: Sequence[Pair]
    fold: Indices
    history: pd.DataFrame
    seed: int
    trained_on: str
    model: type[Model]
    options: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def untrained(cls, spec: Spec, rows: int, seed: int, model: type[Model]) -> "Networks":
        """No pairs, and a history with no epochs."""
        epochs = pd.MultiIndex.from_arrays([[], []], names=["fold", "epoch"])
        history = pd.DataFrame({"loss": np.empty(0)}, epochs)
        return cls(spec, (), np.zeros(rows, np.intp), history, seed, "cpu", model)

    def require_trained(self) -> None:
        """Refuse a request that needs networks, if there are none."""
        if not self.pairs:
            raise InputError(
                f"This fit has no networks: it had {UNLEARNABLE}, or no independent latent to "
                "start from."
            )

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.pairs[0].parameters()).device if self.pairs else torch.device("cpu")

    @property
    def has_own_story(self) -> bool:
        """Whether the user's model changes a prior or the decoder, and so how covariates arise."""
        if not self.pairs:
            return False
        parts = dict(self.pairs[0].model.named_children())
        overridden = (getattr(self.model, hook) is not getattr(Model, hook) for hook in _STORY)
        return any(overridden) or any(type(parts.get(k)) is not cls for k, cls in _PARTS.items())

    def training_rows(self, number: int) -> Indices:
        """The rows of the study that one pair was allowed to see."""
        return _seen_by(self.fold, number, len(self.pairs))

    def tensor(self, values: Array) -> Tensor:
        """An array as the networks take it."""
        return as_tensor(values, self.device)


@dataclass(frozen=True)
class Run:
    """What to train, and where."""

    model: type[Model]
    guide: type[Guide]
    device: torch.device
    progress: bool = False
    checkpoint: FilePath | None = None
    cuda_graph: bool = False
    choices: Choices = field(default_factory=Choices)


def learnable(study: Study, recipe: Recipe) -> bool:
    """Whether the study is one that networks are trained on."""
    # A level's code is no quantity, and thousands of levels have no shape for a network to learn.
    return study.schema.coded is None and recipe.trains(study.rows, study.design.units)


def learn(study: Study, spec: Spec, run: Run, seeds: Sequence[int]) -> list[Networks]:
    """Train every fold of every seed as one ensemble, and return the networks of each seed.

    Raises ``InputError`` if there are more folds than rows or clusters, or if the model or guide
    is invalid, and ``TrainingError`` if the loss overflows.
    """
    if not spec.z_dim or not learnable(study, spec.recipe):
        return [Networks.untrained(spec, study.rows, seed, run.model) for seed in seeds]
    count = spec.recipe.folds(spec.settings)
    if study.design.units < count:
        raise InputError(f"folds={count} is more than the {study.design.units} rows or clusters.")
    folds = [study.design.folds(count, seed) for seed in seeds]
    seen = [_seen_by(fold, number, count) for fold in folds for number in range(count)]
    rows = Rows(seen, None, study.design.weights)
    if parts := spec.recipe.stopping_parts:
        rows = _hold_out_for_stopping(study.design, seen, seeds, parts)
    data = [as_tensor(values, run.device) for values in (study.d, *_targets(study, seen))]
    with isolated(seeds[0], run.device), torch.enable_grad():
        pairs = [Pair(run.model(spec), run.guide(spec)).to(run.device) for _ in seen]
        training = Training(pairs, Batches(data, rows, spec), run.cuda_graph, run.choices)
        histories = training.run(run.progress, _checkpoint(study, spec, run, seeds))
    networks = []
    for position, (seed, fold) in enumerate(zip(seeds, folds, strict=True)):
        folds_of_seed = slice(position * count, (position + 1) * count)
        history = pd.concat(histories[folds_of_seed], keys=range(count), names=["fold"])
        own = pairs[folds_of_seed]
        networks.append(Networks(spec, own, fold, history, seed, run.device.type, run.model))
    return networks


def fixed_effects(column: Column, values: Array, design: SamplingDesign) -> Array:
    """What the networks are spared predicting. A binary column has to stay binary."""
    if design.absorbed is None or column.kind == "binary":
        return np.zeros(len(values))
    return values - design.mean(values) - design.demeaned(values)


def as_tensor(values: Array, device: torch.device) -> Tensor:
    """A copy in torch's default precision. Standardising has already been done in float64."""
    return torch.tensor(values, dtype=default_dtype(), device=device).contiguous()


def _seen_by(fold: Indices, number: int, pairs: int) -> Indices:
    return np.flatnonzero(fold != number) if pairs > 1 else np.arange(len(fold))


def _hold_out_for_stopping(
    design: SamplingDesign, seen: Sequence[Indices], seeds: Sequence[int], fewest_parts: int
) -> Rows:
    training, stopping, count = [], [], len(seen) // len(seeds)
    for position, seed in enumerate(seeds):
        rng = np.random.default_rng(seed)
        for rows in map(rng.permutation, seen[position * count : (position + 1) * count]):
            parts = max(fewest_parts, len(rows) // _MAX_STOPPING_ROWS)
            held_out = design.subset(rows).folds(parts, seed) == 0
            training.append(rows[~held_out])
            chosen = rows[held_out]
            if design.weights is not None:
                weights = design.weights[chosen]
                chosen = rng.choice(chosen, len(chosen), p=weights / weights.sum())
            stopping.append(chosen)
    return Rows(training, stopping, design.weights)


def _targets(study: Study, seen: Sequence[Indices]) -> list[Array]:
    """The treatment and outcome (pairs, rows), net of effects absorbed on each pair's own rows."""
    targets = []
    for column, values in ((study.schema.treatment, study.x), (study.schema.outcome, study.y)):
        copies = np.tile(values, (len(seen), 1))
        for copy, rows in zip(copies, seen, strict=True):
            copy[rows] -= fixed_effects(column, values[rows], study.design.subset(rows))
        targets.append(copies)
    return targets


def _checkpoint(study: Study, spec: Spec, run: Run, seeds: Sequence[int]) -> Checkpoint | None:
    if run.checkpoint is None:
        return None
    design = study.design
    data = study.d, study.x, study.y, design.clusters, design.weights, design.absorbed
    recipe = spec, run.model.qualified_name(), run.guide.qualified_name(), seeds, run.cuda_graph
    counted = [column.name for column in study.schema.covariates if column.counted]
    return Checkpoint(run.checkpoint, (*data, *recipe, *counted, *run.choices.identity), run.device)
