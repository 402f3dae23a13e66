"""Give a study's image columns their features. The networks for that come from a later stage."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Coder, Column
from pyro_cocoiv.data.images import Pictures, holds_arrays, read_pictures
from pyro_cocoiv.data.limits import MAX_IMAGE_COLUMNS, MIN_PICTURES
from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, Indices, side_by_side


@dataclass(frozen=True)
class ImageTask:
    """One image column, and the encoded rest of its rows, each as (rows, any).

    ``instruments`` are the other declared ones, and ``controls`` all the remaining covariates.
    """

    name: Hashable
    pictures: Pictures
    is_instrument: bool
    treatments: Array
    outcome: Array
    instruments: Array
    controls: Array
    design: SamplingDesign
    fold: Indices


class Learner(Protocol):
    """What trains the networks of an image column."""

    @property
    def resolution(self) -> int:
        """The most pixels a side that they read."""

    @property
    def folds(self) -> int:
        """The number of folds."""

    @property
    def seed(self) -> int:
        """The seed of the folds."""

    def __call__(self, task: ImageTask) -> Coder: ...


def check_images(frame: pd.DataFrame, images: Sequence[Hashable], used: Sequence[Hashable]) -> None:
    """Refuse too many image columns, and arrays in any other of the ``used`` columns."""
    if len(images) > MAX_IMAGE_COLUMNS:
        raise InputError(
            f"images= names {len(images)} columns, and the limit is {MAX_IMAGE_COLUMNS}."
        )
    for name in (name for name in used if name not in images and holds_arrays(frame[name])):
        raise InputError(
            f"Column {name!r} holds arrays. If they are pictures, make it a covariate with "
            f"CoCoIV().fit(..., images=[{name!r}]). Otherwise leave it out."
        )


def read_images(
    frame: pd.DataFrame, images: Sequence[Hashable], learner: Learner | None
) -> dict[Hashable, Pictures]:
    """Every picture of every image column, so that a bad one is found before any training."""
    if learner is None:
        if images:
            raise InputError(f"Only CoCoIV().fit and replicate take images ({listed(images)}).")
        return {}
    return {name: read_pictures(frame[name], learner.resolution) for name in images}


def numbered(frame: pd.DataFrame, images: Sequence[Hashable]) -> pd.DataFrame:
    """The frame with row numbers in place of pictures, which follow as rows are dropped."""
    frame = frame.copy(deep=False)
    for name in images:
        frame[name] = np.arange(len(frame))
    return frame


def image_folds(numbers: Indices, design: SamplingDesign, count: int, seed: int) -> Indices:
    """Each row's fold. The copies that a frequency makes stay together, as clusters do."""
    _, first, copy_of = np.unique(numbers, return_index=True, return_inverse=True)
    return design.subset(first).folds(count, seed)[copy_of]


def learn_images(
    pictures: Mapping[Hashable, Pictures],
    rows: pd.DataFrame,
    columns: Sequence[Column],
    instruments: Sequence[Hashable],
    targets: Array,
    design: SamplingDesign,
    learner: Learner | None,
) -> tuple[list[Column], dict[Hashable, Array]]:
    """The image columns' encodings, and their out-of-fold features (rows, width) by name.

    ``rows`` are :func:`numbered`, ``columns`` are the other covariates, and ``targets`` are the
    encoded treatments and outcome. Each image is learned given those before it, instruments first.
    """
    if learner is None or not pictures:
        return [], {}
    numbers, x = rows[next(iter(pictures))].to_numpy(), targets[:, :-1]
    _require_learnable(pictures, numbers, design, learner.folds)
    fold = image_folds(numbers, design, learner.folds, learner.seed)
    blocks = {column.name: _quantities(column, rows[column.name], x) for column in columns}
    learned = []
    for name in sorted(pictures, key=lambda name: (name not in instruments, str(name))):
        z, w = (
            side_by_side(
                [blocks[own] for own in sorted(blocks, key=str) if (own in instruments) == side],
                len(rows),
            )
            for side in (True, False)
        )
        own, is_instrument = pictures[name][numbers], name in instruments
        coder = learner(ImageTask(name, own, is_instrument, x, targets[:, -1:], z, w, design, fold))
        learned.append(Column(name, "image", coder=coder))
        blocks[name] = coder.features(own, fold)
    return learned, {name: blocks[name] for name in pictures}


def encoded_again(
    schema: Schema,
    pictures: Mapping[Hashable, Pictures],
    rows: pd.DataFrame,
    design: SamplingDesign,
) -> Array:
    """``d`` for the fit's own :func:`numbered` rows, whose pictures are read out of fold."""
    d = schema.encode(rows, schema.positions.difference(schema.images))
    for position, (name, coder) in zip(schema.images, schema.coders.items(), strict=True):
        numbers = rows[name].to_numpy()
        fold = image_folds(numbers, design, coder.folds, coder.seed)
        d[:, schema.features([position])] = coder.features(pictures[name][numbers], fold)
    return d


def fingerprints_of(
    schema: Schema, pictures: Mapping[Hashable, Pictures], rows: pd.DataFrame
) -> Array | None:
    """:meth:`Schema.fingerprints` for :func:`numbered` rows."""
    hashes = [pictures[name].fingerprints[rows[name].to_numpy()] for name in schema.coders]
    return np.column_stack(hashes) if hashes else None


def _quantities(column: Column, values: pd.Series, treatments: Array) -> Array:
    """A column's features. A level's code is no quantity, so it gives way to its mean treatment."""
    features = column.encode(values)
    if column.kind != "coded":
        return features
    return pd.DataFrame(treatments).groupby(features[:, 0]).transform("mean").to_numpy()


def _require_learnable(
    pictures: Mapping[Hashable, Pictures], numbers: Indices, design: SamplingDesign, folds: int
) -> None:
    if (count := len(np.unique(numbers))) < MIN_PICTURES:
        raise InputError(
            f"Too few rows to learn from the images in {listed(pictures)}: {count} can be used, "
            f"and at least {MIN_PICTURES} are needed."
        )
    if (units := min(design.units, count)) < folds:
        raise InputError(f"folds={folds} is more than the {units} rows or clusters.")
    for name in (name for name in pictures if not np.ptp(pictures[name].fingerprints[numbers])):
        raise InputError(f"Every picture in column {name!r} is the same. Leave it out.")
