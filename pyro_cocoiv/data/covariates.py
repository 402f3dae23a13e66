"""Choose the covariates that carry information, and put them in a canonical order."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from pandas.api import types

from pyro_cocoiv.data.columns import Column, tidy_values
from pyro_cocoiv.data.limits import refuse_size
from pyro_cocoiv.data.redundancy import redundant_columns
from pyro_cocoiv.data.schema import Schema
from pyro_cocoiv.errors import InputError
from pyro_cocoiv.regression.design import SamplingDesign
from pyro_cocoiv.regression.linalg import Array, side_by_side, standardized

Unused = dict[Hashable, str]

_IDENTIFIER_SHARE = 0.9


def describe_covariates(
    rows: pd.DataFrame, names: Sequence[Hashable], declared: Sequence[Hashable]
) -> tuple[list[Column], Unused]:
    """Each covariate's encoding. Undeclared columns that only name the rows are set aside."""
    unused = {
        name: "a row identifier"
        for name in names
        if name not in declared and _identifies_rows(name, rows[name])
    }
    columns = [Column.describe(name, rows[name]) for name in names if name not in unused]
    features = sum(column.width for column in columns)
    refuse_size(len(rows), features)
    if len(rows) < 2 * features:
        raise InputError(
            f"Too few rows: {len(rows):,} for {features:,} covariate features, and at least "
            "twice as many rows as features are needed."
        )
    return columns, unused


def informative(
    columns: Sequence[Column],
    targets: tuple[Column, Column],
    rows: pd.DataFrame,
    x: Array,
    design: SamplingDesign,
    preferred: Sequence[Sequence[Hashable]],
) -> tuple[Schema, Array, Unused]:
    """The schema and ``d`` without constant or redundant columns.

    Of several redundant columns, those in the ``preferred`` lists are kept first.
    """
    features = {column.name: column.encode(rows[column.name]) for column in columns}
    unused = {name: "constant" for name, block in features.items() if not np.ptp(block, 0).any()}
    scaled_x = standardized(x) / len(x)

    def strength(column: Column) -> tuple[float, str]:
        correlations = standardized(features[column.name]).T @ scaled_x
        return -round(float(np.abs(correlations).max()), 8), str(column.name)

    def encoded(candidates: Sequence[Column]) -> tuple[Schema, Array]:
        chosen = [column for column in candidates if column.name not in unused]
        if not chosen:
            within = "" if design.absorbed is None else " within the absorbed groups"
            raise InputError(f"Every covariate is constant{within}.")
        d = side_by_side([features[column.name] for column in chosen], len(rows))
        return Schema(tuple(chosen), *targets), d

    # Ordering by content makes the result independent of the table's column order.
    schema, d = encoded(sorted(columns, key=strength))
    rank = {name: place for place, names in enumerate(preferred) for name in names}
    names = schema.names
    order = sorted(range(len(names)), key=lambda j: rank.get(names[j], len(preferred)))
    others = "other columns" if design.absorbed is None else "other columns and absorbed effects"
    redundant = redundant_columns(schema, d, design, order)
    unused |= {names[position]: f"a linear combination of {others}" for position in redundant}
    return *(encoded(schema.covariates) if redundant else (schema, d)), unused


def _identifies_rows(name: Hashable, values: pd.Series) -> bool:
    """Labels that hardly repeat, or the row numbers themselves.

    Tables are often sorted by treatment, which would make a row number look like an instrument.
    """
    tidy = tidy_values(name, values)
    if types.is_float_dtype(tidy) and not isinstance(values.dtype, pd.CategoricalDtype):
        steps = np.diff(tidy.to_numpy())
        return bool((steps >= 1).all() and (steps % 1 == 0).all() and np.mean(steps == 1) > 0.5)
    return bool(tidy.nunique() > _IDENTIFIER_SHARE * len(tidy))
