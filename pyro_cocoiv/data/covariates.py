"""Choose the covariates that carry information, and put them in a canonical order."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Column, label, tidy_values
from pyro_cocoiv.data.limits import MAX_CELLS, MAX_FEATURES, MAX_LEVELS, refuse_size
from pyro_cocoiv.data.redundancy import added_ranks
from pyro_cocoiv.data.schema import Schema, listed
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, side_by_side, standardized

Unused = dict[Hashable, str]

IDENTIFIER = "a row identifier"
_IDENTIFIER_SHARE = 0.9
_FEWEST_IDS = 21
_ROWS_PER_ID = 5


def describe_covariates(
    rows: pd.DataFrame,
    names: Sequence[Hashable],
    declared: Sequence[Hashable],
    instruments: Sequence[Hashable],
    images: Sequence[Hashable],
) -> tuple[list[Column], Unused]:
    """Each covariate's encoding. Undeclared columns that only name the rows are set aside.

    The ``images`` have none yet, and count as one feature each.
    """
    names = [name for name in names if name not in images]
    unused = {
        name: IDENTIFIER
        for name in names
        if name not in declared and _identifies_rows(name, rows[name])
    }
    columns = [
        Column.describe(name, rows[name], instrument=name in instruments)
        for name in names
        if name not in unused
    ]
    columns = _within_limits(columns, instruments, len(rows), len(images))
    features = sum(column.width for column in columns) + len(images)
    if not instruments and len(rows) < 2 * features:
        raise InputError(
            f"Too few rows: {len(rows):,} for {features:,} covariate features, and at least "
            "twice as many rows as features are needed."
        )
    return columns, unused


def _within_limits(
    columns: Sequence[Column], instruments: Sequence[Hashable], rows: int, images: int
) -> list[Column]:
    """The columns, with an instrument coded if it is too wide to be one-hot."""
    features, coded = sum(column.width for column in columns) + images, []
    for column in sorted(columns, key=lambda column: (-column.width, str(column.name))):
        too_wide = len(column.levels) > MAX_LEVELS or features > min(MAX_FEATURES, MAX_CELLS / rows)
        if too_wide and column.name in instruments and len(column.levels) > 2:
            coded.append(column.name)
            features -= column.width - 1
    refuse_size(rows, features)
    if len(coded) > 1:
        raise InputError(
            f"The instruments {listed(coded)} each have too many levels for a feature each, and "
            "only one such can be declared. Keep one, or join them into one column of labels."
        )
    return [replace(column, kind="coded") if column.name in coded else column for column in columns]


def refuse_blank(columns: Sequence[Column], parts: Mapping[str, Sequence[Hashable]]) -> None:
    """Refuse a column that has one of these ``parts`` but is empty or constant.

    The user meant it to do something, so it was probably saved or read wrongly.
    """
    for part, names in parts.items():
        for column in (own for own in columns if own.name in names and not own.is_quantity):
            if not column.levels:
                raise InputError(
                    f"The {part} {column.name!r} is empty in the rows that can be used. Fill it "
                    "in, or leave it out."
                )
            # The flag of a gap is a control, so a control of one value and gaps is still used.
            if len(column.levels) == 1 and not (column.has_gaps and part == "control"):
                raise InputError(
                    f"The {part} {column.name!r} is constant: it is {label(column.levels[0])} "
                    "in all the usable rows that have a value. Correct it, or leave it out, since "
                    "there is always an intercept."
                )


def may_be_ids(column: Column, values: pd.Series) -> bool:
    """Whether a quantity is many whole numbers that each repeat, as judges' ids would be."""
    if column.kind != "continuous" or column.counted or values.dtype.kind in "mM":
        return False
    numbers = tidy_values(column.name, values).to_numpy()
    numbers = numbers[~np.isnan(numbers)]
    whole = bool((numbers == numbers.round()).all())
    return whole and _FEWEST_IDS <= len(np.unique(numbers)) <= len(numbers) / _ROWS_PER_ID


def informative(
    described: Schema,
    rows: pd.DataFrame,
    targets: Array,
    design: SamplingDesign,
    preferred: Sequence[Sequence[Hashable]],
    learned: Mapping[Hashable, Array],
) -> tuple[Schema, Array, dict[Hashable, int], Unused]:
    """The schema and ``d`` without constant or redundant columns, and the rank that each adds.

    ``targets`` are the encoded treatments and then the outcome. Of several redundant columns, those
    in the ``preferred`` lists are kept first. The image columns' features are those in ``learned``.
    """
    columns = described.covariates
    features = {c.name: c.encode(rows[c.name]) for c in columns if c.name not in learned}
    features |= learned
    unused = {name: "constant" for name, block in features.items() if not np.ptp(block, 0).any()}
    scaled_x = standardized(targets[:, :-1]) / len(targets)

    def strength(column: Column) -> tuple[float, str]:
        correlations = standardized(features[column.name]).T @ scaled_x
        return -round(float(np.abs(correlations).max()), 8), str(column.name)

    def encoded(candidates: Sequence[Column]) -> tuple[Schema, Array]:
        chosen = [column for column in candidates if column.name not in unused]
        if not chosen:
            within = "" if design.absorbed is None else " within the absorbed groups"
            raise InputError(f"Every covariate is constant{within}.")
        d = side_by_side([features[column.name] for column in chosen], len(rows))
        return replace(described, covariates=tuple(chosen)), d

    # Ordering by content makes the result independent of the table's column order.
    schema, d = encoded(sorted(columns, key=strength))
    rank = {name: place for place, names in enumerate(preferred) for name in names}
    names = schema.names
    order = sorted(range(len(names)), key=lambda j: rank.get(names[j], len(preferred)))
    others = "other columns" if design.absorbed is None else "other columns and absorbed effects"
    ranks = added_ranks(schema, d, design, order, targets, rank)
    redundant = {name: f"a linear combination of {others}" for name in ranks if not ranks[name]}
    unused |= redundant
    return *(encoded(schema.covariates) if redundant else (schema, d)), ranks, unused


def _identifies_rows(name: Hashable, values: pd.Series) -> bool:
    """Labels that hardly repeat, or the row numbers themselves.

    Tables are often sorted by treatment, which would make a row number look like an instrument.
    """
    tidy = tidy_values(name, values)
    if types.is_float_dtype(tidy) and not isinstance(values.dtype, pd.CategoricalDtype):
        steps = np.diff(tidy.to_numpy())
        return bool((steps >= 1).all() and (steps % 1 == 0).all() and np.mean(steps == 1) > 0.5)
    return bool(tidy.nunique() > _IDENTIFIER_SHARE * len(tidy))
