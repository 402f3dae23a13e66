"""Covariates as labelled regressors in the user's units."""

from collections.abc import Hashable, Iterable

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column, label
from pyro_cocoiv.data.rarity import hardly_varies, pool_of
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.regression.linalg import Array, Indices, Mask, side_by_side

POOL = "(other levels)"


def regressors(
    study: Study, columns: Iterable[int], every_level: bool = False, pooled: bool = False
) -> pd.DataFrame:
    """The columns in the user's order. A category has an indicator for each level but its first.

    An image has its standardised features, numbered from 1. A gap is NaN. With ``pooled``, rare
    levels share a last indicator, and a column that hardly varies is left out.
    """
    schema, labels, blocks = study.schema, list[Hashable](), []
    position = {name: j for j, name in enumerate(schema.names)}
    for name in study.names(columns):
        column, features = schema.covariates[position[name]], schema.features([position[name]])
        if column.kind == "image":
            labels += [f"{name}, feature {k + 1}" for k in range(column.width)]
            blocks += list(study.d[:, features].T)
            continue
        values = column.decode(study.d[:, features])
        if pooled and hardly_varies(values):
            continue
        if column.kind == "continuous" or column.levels == (0, 1):
            labels.append(name)
            blocks.append(values)
            continue
        gaps = 0 * values
        for level, codes in _levels(column, values, pooled)[0 if every_level else 1 :]:
            labels.append(f"{name} = {level}")
            blocks.append(np.isin(values, codes) + gaps)
    index = pd.Index(labels, name="regressor", tupleize_cols=False)
    return pd.DataFrame(side_by_side(blocks, study.rows), columns=index, copy=False)


def by_gaps(values: Array) -> list[tuple[Mask, Indices]]:
    """Each set of recorded rows in ``values`` (rows, any), and the columns that have it."""
    recorded, alike = ~np.isnan(values).T, dict[bytes, list[int]]()
    for position, rows in enumerate(recorded):
        alike.setdefault(np.packbits(rows).tobytes(), []).append(position)
    return [(recorded[columns[0]], np.array(columns)) for columns in alike.values()]


def _levels(column: Column, values: Array, pooled: bool) -> list[tuple[str, Array]]:
    """The name and the codes of each level, or of the pool in place of those that are in it."""
    codes = np.array(list(column.codes.values()))
    counts = pd.Series(values).value_counts().reindex(codes, fill_value=0).to_numpy()
    pool = pool_of(counts) & pooled
    levels = [(label(column.levels[k]), codes[[k]]) for k in np.flatnonzero(~pool)]
    return levels + [(POOL, codes[pool])] * bool(counts[pool].any())


def in_units(column: Column, values: Array) -> Array:
    """The treatment or the outcome, as the effect is stated. A binary one stays 0 or 1."""
    return values * column.scale + column.center
