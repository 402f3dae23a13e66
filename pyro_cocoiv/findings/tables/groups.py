"""Sort a study's rows into groups, by a covariate or by another column of its table."""

from collections.abc import Hashable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.frames import Table
from pyro_cocoiv.data.image_columns import check_images
from pyro_cocoiv.data.preparation import prepare_again
from pyro_cocoiv.data.rarity import is_common, pooled_mean
from pyro_cocoiv.data.schema import require_columns
from pyro_cocoiv.data.study import Study
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.linalg import Array, Indices
from pyro_cocoiv.support.numerals import number, telling_digits

MISSING = "(missing)"
MAX_GROUPS = 50
# Without bins=, a column of numbers is cut into quantiles if it has more values than this.
_FEW_VALUES = 10
_BINS = 3


def require_bins(bins: int | None) -> None:
    """Refuse a number of bins that is not one."""
    if bins is not None and not (isinstance(bins, int | np.integer) and 2 <= bins <= MAX_GROUPS):
        raise InputError(f"bins must be a whole number from 2 to {MAX_GROUPS}, not {bins!r}.")


class Groups(NamedTuple):
    """Each row's group, and the groups' labels in sorted order. Gaps are a last group.

    A bin's ends are somebody's values, so its label among the ``pooled`` ones gives its mean.
    """

    members: Indices
    labels: pd.Index
    pooled: pd.Index


def groups_of(study: Study, name: Hashable, bins: int | None, table: Table | None) -> Groups:
    """The groups of a covariate or, given the fitted ``table``, of any of its columns."""
    require_bins(bins)
    column, values = _column(study, name, table)
    recorded = ~np.isnan(values)
    distinct, codes = np.unique(values[recorded], return_inverse=True)
    labels: list[Hashable]
    pooled = None
    if column.kind == "continuous" and (bins or len(distinct) > _FEW_VALUES):
        codes, labels = _quantiles(
            values[recorded], study.design.root[recorded] ** 2, bins or _BINS
        )
        pooled = _means(values[recorded], codes)
    elif column.has_labels:
        labels = [column.levels[int(code)] for code in distinct]
    else:
        labels = [int(value) if value.is_integer() else value for value in distinct.tolist()]
    groups = np.full(study.rows, len(labels))
    groups[recorded] = codes
    gaps: list[Hashable] = [MISSING] * (not recorded.all())
    labels, pooled = labels + gaps, (pooled or labels) + gaps
    if not 2 <= len(labels) <= MAX_GROUPS:
        raise InputError(
            f"Effects are compared in 2 to {MAX_GROUPS} groups, and {name!r} has {len(labels)}."
        )
    return Groups(groups, pd.Index(labels, name=name), pd.Index(pooled, name=name))


def _column(study: Study, name: Hashable, table: Table | None) -> tuple[Column, Array]:
    schema = study.schema
    if name in schema.names:
        column = schema.covariates[position := schema.names.index(name)]
        values = column.decode(study.d[:, schema.features([position])])
        # Decoding leaves rounding error, which would show in the labels.
        return column, values.round(11 - int(np.ceil(np.log10(np.nanmax(np.abs(values)) or 1))))
    if table is None:
        raise InputError(
            f"{name!r} is not among this fit's covariates. To group by another column of its "
            "table, pass frame=."
        )
    frame = schema.cleaned(table).reset_index(drop=True)
    require_columns(frame, [name])
    check_images(frame, (), [name])
    again = prepare_again(study, frame)
    if again.rows != study.rows or not np.allclose([again.x, again.y], [study.x, study.y]):
        raise InputError(
            "frame must be the table that was fitted, with its rows in the same order."
        )
    cells = frame[name].iloc[again.index]
    column = Column.describe(name, cells)
    if column.kind == "continuous":
        return column, tidy_values(name, cells).to_numpy()
    return column, column.decode(column.encode(cells))


def _means(values: Array, codes: Indices) -> list[Hashable]:
    common = is_common(values)
    means = np.array(
        [pooled_mean(values[codes == k], common[codes == k]) for k in np.unique(codes)]
    )
    digits = telling_digits(means, 3)
    return [f"about {number(mean, digits)}" for mean in means]


def _quantiles(values: Array, weights: Array, bins: int) -> tuple[Indices, list[Hashable]]:
    """Bins of equal weight, as far as ties allow, each labelled by the values that it holds."""
    order = np.argsort(values)
    shares = np.cumsum(weights[order]) / weights.sum()
    edges = values[order][np.searchsorted(shares, np.arange(1, bins) / bins - 1e-12)]
    codes = np.unique(np.searchsorted(edges, values), return_inverse=True)[1]
    ends = pd.Series(values).groupby(codes).agg(["min", "max"]).to_numpy()
    digits = telling_digits(ends.ravel(), 4)
    return codes, [" to ".join(dict.fromkeys(number(v, digits) for v in pair)) for pair in ends]
